#include "trainer/comm/links.h"

#include <errno.h>
#include <sys/socket.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/protocol/handshake.h"

/* A rank that is still in another generation hangs up, and the caller tries again; so no rank
 * stores connections for generations that it has not heard of, and a reused port is never taken for
 * a peer.
 */
enum { CALL_COUNT = 2, REDIAL_MS = 2, REDIAL_LIMIT_MS = 100 };

typedef struct {
    el_links *links;
    const el_generation *generation;
    const el_secret *secret;
    el_handshake calls[CALL_COUNT];
    uint64_t redial_ms[CALL_COUNT];
    el_pending_handshakes pending;
    uint64_t started_ms;
} setup;

/* The rank at the other end, or `world` if there is none. */
static size_t neighbour(const el_links *links, el_link link)
{
    size_t rank = links->rank;
    size_t world = links->world;
    if (world == 1) return world;
    switch (link) {
    case EL_LINK_NEXT: return (rank + 1) % world;
    case EL_LINK_PREVIOUS: return (rank + world - 1) % world;
    case EL_LINK_PARENT: return rank == 0 ? world : el_parent_rank(rank);
    case EL_LINK_LEFT_CHILD: return EL_MIN(2 * rank + 1, world);
    case EL_LINK_RIGHT_CHILD: return EL_MIN(2 * rank + 2, world);
    case EL_LINK_COUNT: break;
    }
    return world;
}

static bool is_missing(const el_links *links, el_link link)
{
    return links->connections[link].fd < 0 && neighbour(links, link) < links->world;
}

static el_hello hello(const setup *s, size_t from, size_t to, el_link callers_link)
{
    const uint64_t magic = 0x6c6b6e696c6c65U; /* "ellinkl" */
    return (el_hello){{magic | (uint64_t)EL_PROTOCOL_VERSION << 56, (uint64_t)s->generation->token,
                       (uint64_t)from << 32 | to, callers_link}};
}

el_status el_links_lost(const el_links *links, el_link link, el_error *err)
{
    if (errno == EBADMSG) {
        el_error_set(err, EL_PEER_LOST, "data between ranks %zu and %zu was altered on the way",
                     links->rank, neighbour(links, link));
        /* The job goes on, and the next generation may give another rank's report as its reason. */
        el_warn("%s", err->message);
        return EL_PEER_LOST;
    }
    return el_fail_errno(err, EL_PEER_LOST, "rank %zu lost its connection to rank %zu", links->rank,
                         neighbour(links, link));
}

el_status el_links_out_of_step(el_links *links, el_link link, const el_wait *wait, el_error *err)
{
    links->out_of_step = true;
    return el_fail(err, EL_PEER_LOST,
                   "rank %zu is out of step with rank %zu: it waits for %s, and got something else",
                   links->rank, neighbour(links, link), wait->what);
}

size_t el_links_suspect(const el_links *links)
{
    for (el_link link = 0; link < EL_LINK_COUNT; link++) {
        int fd = links->connections[link].fd;
        if (fd >= 0 ? el_is_retransmitting(fd) : link <= EL_LINK_PARENT && is_missing(links, link))
            return neighbour(links, link);
    }
    return links->world;
}

el_status el_links_watch(const el_links *links, el_wait *wait, el_error *err)
{
    struct pollfd fds[EL_LINK_COUNT + 1];
    for (el_link link = 0; link < EL_LINK_COUNT; link++)
        fds[link] = (struct pollfd){.fd = links->connections[link].fd, .events = POLLRDHUP};
    EL_TRY(el_wait_poll(wait, fds, EL_LINK_COUNT, 0, err));
    errno = ECONNRESET;
    for (el_link link = 0; link < EL_LINK_COUNT; link++)
        if (fds[link].revents) return el_links_lost(links, link, err);
    return EL_OK;
}

static el_status advance_call(setup *s, el_link link, el_error *err)
{
    el_handshake *call = &s->calls[link];
    uint64_t now_ms = el_now_ms();
    if (!is_missing(s->links, link) || now_ms < s->redial_ms[link]) return EL_OK;
    size_t peer = neighbour(s->links, link);
    const el_address *address = &s->generation->seats[peer].address;
    if (call->connection.fd < 0) {
        *call = el_handshake_call(-1, hello(s, s->links->rank, peer, link));
        call->connection.fd = el_connect(address);
    }
    el_handshake_state state =
        call->connection.fd < 0 ? EL_HANDSHAKE_LOST : el_handshake_advance(call, s->secret);
    if (state == EL_HANDSHAKE_DONE) {
        s->links->connections[link] = call->connection;
        call->connection = (el_connection){.fd = -1};
    }
    if (state == EL_HANDSHAKE_WRONG_SECRET)
        errno = EACCES;
    else if (state != EL_HANDSHAKE_LOST)
        return EL_OK;
    if (errno != ECONNRESET && errno != EPIPE) {
        s->links->call_failed = errno != EACCES;
        s->links->callee = peer;
        return el_fail_errno(err, EL_PEER_LOST, "rank %zu cannot reach rank %zu at %s port %d",
                             s->links->rank, peer, address->host, address->port);
    }
    el_connection_close(&call->connection);
    s->redial_ms[link] = now_ms + EL_MIN(REDIAL_MS + (now_ms - s->started_ms) / 8, REDIAL_LIMIT_MS);
    return EL_OK;
}

/* The missing link that the caller has come for, or EL_LINK_COUNT. */
static el_link link_for(const setup *s, const el_handshake *caller)
{
    el_link link = EL_LINK_PREVIOUS;
    for (; link < EL_LINK_COUNT; link++) {
        el_link theirs = link == EL_LINK_PREVIOUS ? EL_LINK_NEXT : EL_LINK_PARENT;
        if (is_missing(s->links, link) &&
            el_handshake_has_hello(caller,
                                   hello(s, neighbour(s->links, link), s->links->rank, theirs)))
            break;
    }
    return link;
}

static bool expects(void *user, const el_handshake *caller)
{
    return link_for(user, caller) < EL_LINK_COUNT;
}

static void admit(void *user, const el_handshake *caller)
{
    setup *s = user;
    el_link link = link_for(s, caller);
    el_connection connection = caller->connection;
    if (link < EL_LINK_COUNT)
        s->links->connections[link] = connection;
    else
        el_connection_close(&connection);
}

static struct pollfd poll_for(const el_handshake *handshake)
{
    return (struct pollfd){.fd = handshake->connection.fd,
                           .events = el_handshake_events(handshake)};
}

static el_status await_activity(const setup *s, int listener, el_wait *wait, el_error *err)
{
    struct pollfd fds[CALL_COUNT + EL_PENDING_HANDSHAKES_LIMIT + 2] = {
        {.fd = listener, .events = POLLIN}};
    size_t count = 1;
    uint64_t limit_ms = EL_NEVER;
    for (el_link link = EL_LINK_NEXT; link <= EL_LINK_PARENT; link++) {
        fds[count++] = poll_for(&s->calls[link]);
        if (s->calls[link].connection.fd < 0 && is_missing(s->links, link)) limit_ms = REDIAL_MS;
    }
    for (size_t i = 0; i < s->pending.count; i++)
        fds[count++] = poll_for(&s->pending.callers[i]);
    return el_wait_poll_peers(wait, fds, count, limit_ms, err);
}

static el_status shake_hands(setup *s, int listener, el_wait *wait, el_error *err)
{
    for (;;) {
        EL_TRY(advance_call(s, EL_LINK_NEXT, err));
        EL_TRY(advance_call(s, EL_LINK_PARENT, err));
        el_pending_handshakes_serve(&s->pending, listener,
                                    &(el_accept_policy){s->secret, expects, admit, s}, el_now_ms());
        bool missing = false;
        for (el_link link = 0; link < EL_LINK_COUNT; link++)
            missing |= is_missing(s->links, link);
        if (!missing) return EL_OK;
        EL_TRY(await_activity(s, listener, wait, err));
    }
}

el_links el_links_init(size_t rank, size_t world)
{
    el_links links = {.rank = rank, .world = world};
    for (size_t i = 0; i < EL_LINK_COUNT; i++)
        links.connections[i].fd = -1;
    return links;
}

el_status el_links_connect(el_links *links, const el_generation *generation, size_t rank,
                           int listener, const el_secret *secret, el_wait *wait, el_error *err)
{
    EL_ASSERT(rank < generation->world);
    *links = el_links_init(rank, generation->world);
    if (links->world == 1) return EL_OK;

    setup s = {
        .links = links, .generation = generation, .secret = secret, .started_ms = el_now_ms()};
    for (size_t i = 0; i < CALL_COUNT; i++)
        s.calls[i].connection.fd = -1;
    el_status status = shake_hands(&s, listener, wait, err);
    for (size_t i = 0; i < CALL_COUNT; i++)
        el_connection_close(&s.calls[i].connection);
    el_pending_handshakes_clear(&s.pending);
    if (status != EL_OK) el_links_close(links);
    return status;
}

void el_links_shut_down(const el_links *links)
{
    /* It fails only for a connection that is already lost. */
    for (size_t i = 0; i < EL_LINK_COUNT; i++)
        if (links->connections[i].fd >= 0) (void)shutdown(links->connections[i].fd, SHUT_WR);
}

void el_links_close(el_links *links)
{
    for (size_t i = 0; i < EL_LINK_COUNT; i++)
        el_connection_close(&links->connections[i]);
}

#include "trainer/comm/tree.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/fault_point.h"

/* Values travel in blocks, each behind a tag that exposes ranks which disagree about the call:
 * its number, length, operation or purpose. */
enum { BLOCK_VALUES = 1024, TEXT_LIMIT_BYTES = 64 << 20 };

typedef struct {
    el_links *links;
    uint64_t tag;
    el_wait *wait;
    el_error *err;
    bool rising; /* this rank has yet to pass its part up, so no neighbour can have finished */
} call;

/* While rising it also watches the other neighbours. Otherwise a rank that is waiting for a silent
 * child would hide a failure from all that are below it. And it always looks for a reset of the
 * ring, as the next rank may have lost the end of the handshake and still be waiting for it. */
static el_status await_link(const call *c, el_link link, short direction)
{
    static const el_link watched[] = {EL_LINK_PARENT, EL_LINK_LEFT_CHILD, EL_LINK_RIGHT_CHILD};
    struct pollfd fds[EL_COUNT(watched) + 3] = {
        {.fd = c->links->connections[link].fd, .events = direction}};
    size_t others = c->rising ? EL_COUNT(watched) : 0;
    for (size_t i = 0; i < others; i++)
        fds[1 + i] =
            (struct pollfd){.fd = c->links->connections[watched[i]].fd, .events = POLLRDHUP};
    struct pollfd *ring = &fds[1 + others];
    *ring = (struct pollfd){.fd = c->links->connections[EL_LINK_NEXT].fd};
    EL_TRY(el_wait_poll_peers(c->wait, fds, 2 + others, EL_NEVER, c->err));
    errno = ECONNRESET;
    if (ring->revents && !fds[0].revents) return el_links_lost(c->links, EL_LINK_NEXT, c->err);
    for (size_t i = 0; i < others && !fds[0].revents; i++)
        if (fds[1 + i].revents) return el_links_lost(c->links, watched[i], c->err);
    return EL_OK;
}

static el_status transfer(const call *c, el_link link, short direction, uint8_t *bytes,
                          size_t count)
{
    el_connection *connection = &c->links->connections[link];
    size_t done = 0;
    for (;;) {
        if (!(direction == POLLOUT ? el_connection_send(connection, bytes, count, &done)
                                   : el_connection_receive(connection, bytes, count, &done)))
            return el_links_lost(c->links, link, c->err);
        if (done == count) return EL_OK;
        EL_TRY(await_link(c, link, direction));
    }
}

static el_status send_block(const call *c, el_link link, const uint64_t *values, size_t count)
{
    if (c->links->connections[link].fd < 0) return EL_OK;
    uint8_t bytes[8 * (BLOCK_VALUES + 1)];
    el_put_u64(bytes, c->tag);
    for (size_t i = 0; i < count; i++)
        el_put_u64(bytes + 8 * (i + 1), values[i]);
    return transfer(c, link, POLLOUT, bytes, 8 * (count + 1));
}

/* How many of the first values of the block that begins at `at` are summed. */
static size_t sums_in(el_tree_op op, size_t at)
{
    if (op == EL_TREE_VOTE) return at == 0 ? EL_TREE_VOTE_SUMS : 0;
    return op == EL_TREE_SUM ? BLOCK_VALUES : 0;
}

static el_status merge_block(const call *c, el_link link, size_t sums, uint64_t *values,
                             size_t count)
{
    if (c->links->connections[link].fd < 0) return EL_OK;
    uint8_t bytes[8 * BLOCK_VALUES];
    EL_TRY(transfer(c, link, POLLIN, bytes, 8));
    if (el_get_u64(bytes) != c->tag) return el_links_out_of_step(c->links, link, c->wait, c->err);
    EL_TRY(transfer(c, link, POLLIN, bytes, 8 * count));
    for (size_t i = 0; i < count; i++) {
        uint64_t theirs = el_get_u64(bytes + 8 * i);
        if (link == EL_LINK_PARENT)
            values[i] = theirs;
        else
            values[i] = i < sums ? values[i] + theirs : EL_MAX(values[i], theirs);
    }
    return EL_OK;
}

el_status el_tree_reduce(el_links *links, el_tree_op op, uint64_t *values, size_t count,
                         el_wait *wait, el_error *err)
{
    uint64_t tag = el_random_named(el_random(++links->tree_calls, 3 * count + op), wait->what);
    call c = {links, tag, wait, err, .rising = true};
    for (size_t at = 0; at < count; at += BLOCK_VALUES) {
        size_t block = EL_MIN(count - at, BLOCK_VALUES);
        EL_TRY(merge_block(&c, EL_LINK_LEFT_CHILD, sums_in(op, at), values + at, block));
        EL_TRY(merge_block(&c, EL_LINK_RIGHT_CHILD, sums_in(op, at), values + at, block));
        EL_TRY(send_block(&c, EL_LINK_PARENT, values + at, block));
    }
    c.rising = false;
    for (size_t at = 0; at < count; at += BLOCK_VALUES) {
        size_t block = EL_MIN(count - at, BLOCK_VALUES);
        EL_TRY(merge_block(&c, EL_LINK_PARENT, 0, values + at, block));
        EL_TRY(send_block(&c, EL_LINK_LEFT_CHILD, values + at, block));
        (void)el_fault_point(EL_POINT_VOTE_HALF_TOLD);
        EL_TRY(send_block(&c, EL_LINK_RIGHT_CHILD, values + at, block));
    }
    return EL_OK;
}

el_status el_tree_share_text(el_links *links, const char *text, char **out, el_wait *wait,
                             el_error *err)
{
    uint64_t length = text ? strlen(text) : 0;
    EL_TRY(el_tree_reduce(links, EL_TREE_MAX, &length, 1, wait, err));
    if (length > TEXT_LIMIT_BYTES)
        return el_fail(err, EL_INVALID, "the description of %s is larger than %d bytes", wait->what,
                       TEXT_LIMIT_BYTES);
    /* Everybody else adds zeros. */
    size_t count = length / 8 + 1;
    uint64_t *words = calloc(count, sizeof *words);
    if (!words) return el_fail_nomem(err, "sharing a message");
    if (text) memcpy(words, text, strlen(text) + 1);
    el_status status = el_tree_reduce(links, EL_TREE_SUM, words, count, wait, err);
    if (status != EL_OK) {
        free(words);
        return status;
    }
    *out = (char *)words;
    (*out)[length] = '\0';
    return EL_OK;
}

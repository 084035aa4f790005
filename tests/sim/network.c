/* Byte streams, listeners and event descriptors. A stream loses and repeats nothing: across a cut
 * it stalls, and goes on when that mends. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/base/text.h"
#include "sim.h"

enum { FIRST_FD = 1000, PORT_LIMIT = 4096, POLLS_IN_A_MS = 1000 };
#define RETRANSMIT_US (200 * MS)

typedef struct endpoint {
    enum { STREAM, PAIR, LISTENER, FLAG } kind;
    int fd;
    const sim_process *owner;
    sim_fiber *waiter;
    struct endpoint *peer;    /* NULL until it is connected */
    struct endpoint *backlog; /* of a listener, or the next in one */
    uint8_t *bytes;           /* on their way here */
    size_t taken, arrived, sent, capacity;
    bool in_flight; /* an event will bring what has been sent */
    bool closed;
    bool silent; /* it has been closed, or shut down for writing */
    bool ended;  /* that news of the peer has arrived */
    bool raised;
    int error;
} endpoint;

static struct {
    endpoint **all;
    size_t count, capacity;
    endpoint *listeners[PORT_LIMIT];
    size_t last_port;
    uint64_t polls;
} net;

bool sim_is_cut(size_t from, size_t to)
{
    return sim.now_us < sim.cut_until_us[from][to] || (sim.cut_for_good[from][to] && !sim.finished);
}

uint64_t sim_latency(void)
{
    return sim_between(sim.latency_us / 8, sim.latency_us);
}

static endpoint *create(const sim_process *owner)
{
    if (net.count == net.capacity) {
        net.capacity = 2 * net.capacity + 64;
        endpoint **grown = realloc(net.all, net.capacity * sizeof *grown);
        EL_ASSERT(grown);
        net.all = grown;
    }
    endpoint *added = sim_allocate(sizeof *added);
    *added = (endpoint){.fd = FIRST_FD + (int)net.count, .owner = owner, .waiter = owner->main};
    return net.all[net.count++] = added;
}

static endpoint *find(int fd)
{
    if (fd < FIRST_FD || (size_t)(fd - FIRST_FD) >= net.count || net.all[fd - FIRST_FD]->closed)
        sim_fail("descriptor %d was used, but is not open", fd);
    return net.all[fd - FIRST_FD];
}

static void arrive(void *subject, uint64_t detail)
{
    endpoint *to = subject;
    if (to->closed) return;
    if (sim_is_cut(to->peer->owner->node->index, to->owner->node->index)) {
        sim_after(RETRANSMIT_US, arrive, to, 0);
        return;
    }
    /* To save time, a heartbeat waits for the agent's next tick. */
    bool is_beat = to->owner->is_agent && to->sent - to->arrived == 1 && !to->peer->closed;
    to->in_flight = false;
    to->arrived = to->sent;
    to->ended |= to->peer->silent;
    if (!is_beat) sim_fiber_wake(to->waiter);
}

static void dispatch(endpoint *to)
{
    if (to->in_flight || to->closed) return;
    to->in_flight = true;
    /* A worker's last words are there by the time that it can be reaped. */
    if (to->kind == PAIR && to->owner->is_agent) {
        arrive(to, 0);
        return;
    }
    bool late = !to->owner->is_agent && sim_strikes(FAULT_BYTES_LATE, to->owner->node->index);
    sim_after(late ? sim_below(SECOND) : sim_latency(), arrive, to, 0);
}

static void shut(endpoint *self)
{
    self->closed = self->silent = true;
    if (self->peer) dispatch(self->peer);
}

static void shut_with_backlog(endpoint *self)
{
    shut(self);
    for (endpoint *next = self->backlog; next && self->kind == LISTENER; next = next->backlog)
        shut(next);
}

void sim_network_close_all(const sim_process *process)
{
    for (size_t i = 0; i < net.count; i++)
        if (net.all[i]->owner == process && !net.all[i]->closed) shut(net.all[i]);
}

void sim_network_hand_over(int fd, sim_process *process)
{
    find(fd)->owner = process;
    find(fd)->waiter = NULL;
}

static bool is_connection_of(const endpoint *e, const sim_process *process)
{
    return e->owner == process && e->kind == STREAM && e->peer && !e->closed;
}

static void reset(endpoint *e)
{
    e->error = e->peer->error = ECONNRESET;
    e->owner->node->disturbed |= e->owner->is_agent;
    e->peer->owner->node->disturbed |= e->owner->is_agent;
    sim_fiber_wake(e->waiter);
    sim_fiber_wake(e->peer->waiter);
}

void sim_network_reset_all(const sim_process *process)
{
    for (size_t i = 0; i < net.count; i++)
        if (is_connection_of(net.all[i], process)) reset(net.all[i]);
}

bool sim_network_reset_one(const sim_process *process)
{
    endpoint *chosen = NULL;
    for (size_t i = 0, seen = 0; i < net.count; i++)
        if (is_connection_of(net.all[i], process) && sim_one_in(++seen)) chosen = net.all[i];
    if (chosen) reset(chosen);
    return chosen != NULL;
}

void sim_network_reset(void)
{
    for (size_t i = 0; i < net.count; i++)
        free(net.all[i]->bytes);
    net.count = net.last_port = net.polls = 0;
}

FAKE(int, close, (int fd))
{
    /* An agent closes its copy of the descriptor that it has passed to a worker. */
    if (find(fd)->owner == sim.self) shut_with_backlog(find(fd));
    return 0;
}

FAKE(el_status, el_listen, (const char *host, int *out_fd, el_address *out_address, el_error *err))
{
    endpoint *listener = create(sim.self);
    listener->kind = LISTENER;
    EL_ASSERT(++net.last_port < PORT_LIMIT);
    net.listeners[net.last_port] = listener;
    el_copy(out_address->host, sizeof out_address->host, host);
    out_address->port = (int)net.last_port;
    *out_fd = listener->fd;
    return EL_OK;
}

FAKE(int, el_accept, (int fd))
{
    endpoint *listener = find(fd);
    endpoint *first = listener->backlog;
    if (!first) return -1;
    listener->backlog = first->backlog;
    return first->fd;
}

static void knock(void *subject, uint64_t port)
{
    endpoint *caller = subject;
    endpoint *listener = net.listeners[port];
    size_t from = caller->owner->node->index;
    size_t to = listener->owner->node->index;
    if (caller->closed) return;
    if (sim_is_cut(from, to) || sim_is_cut(to, from)) {
        sim_after(SECOND, knock, caller, port);
        return;
    }
    sim_fiber_wake(caller->waiter);
    if (listener->closed) {
        caller->error = ECONNREFUSED;
        return;
    }
    caller->peer = create(listener->owner);
    caller->peer->peer = caller;
    endpoint *last = listener;
    while (last->backlog)
        last = last->backlog;
    last->backlog = caller->peer;
}

FAKE(int, el_connect, (const el_address *address))
{
    EL_ASSERT(address->port > 0 && (size_t)address->port <= net.last_port);
    endpoint *caller = create(sim.self);
    sim_after(sim_latency(), knock, caller, (uint64_t)address->port);
    return caller->fd;
}

/* TLS would take most of the time, and draws random numbers that no seed decides. */
FAKE(bool, el_is_loopback, (int fd))
{
    return true;
}

FAKE(int, socketpair, (int domain, int type, int protocol, int fds[2]))
{
    endpoint *ends[2];
    for (size_t i = 0; i < 2; i++)
        ends[i] = create(sim.self);
    for (size_t i = 0; i < 2; i++) {
        ends[i]->kind = PAIR;
        ends[i]->peer = ends[1 - i];
        fds[i] = ends[i]->fd;
    }
    return 0;
}

FAKE(int, shutdown, (int fd, int how))
{
    endpoint *self = find(fd);
    self->silent |= how == SHUT_WR;
    self->ended |= how != SHUT_WR;
    if (how == SHUT_WR && self->peer) dispatch(self->peer);
    sim_fiber_wake(self->waiter);
    return 0;
}

static ssize_t refuse(int error)
{
    errno = error;
    return -1;
}

FAKE(ssize_t, send, (int fd, const void *bytes, size_t count, int flags))
{
    endpoint *self = find(fd);
    endpoint *to = self->peer;
    if (self->error) return refuse(self->error);
    if (self->silent) return refuse(EPIPE);
    if (!to) return refuse(EAGAIN);
    /* The first write to a peer that has closed succeeds, and draws the reset. */
    if (self->ended && to->closed) self->error = EPIPE;
    if (to->closed) return (ssize_t)count;
    if (to->taken == to->sent) to->taken = to->arrived = to->sent = 0;
    if (to->sent + count > to->capacity) {
        to->capacity = 2 * (to->sent + count) + 128;
        uint8_t *grown = realloc(to->bytes, to->capacity);
        EL_ASSERT(grown);
        to->bytes = grown;
    }
    memcpy(to->bytes + to->sent, bytes, count);
    to->sent += count;
    dispatch(to);
    return (ssize_t)count;
}

FAKE(ssize_t, recv, (int fd, void *bytes, size_t count, int flags))
{
    endpoint *self = find(fd);
    count = EL_MIN(count, self->arrived - self->taken);
    if (count == 0) return self->ended ? 0 : refuse(self->error ? self->error : EAGAIN);
    memcpy(bytes, self->bytes + self->taken, count);
    self->taken += count;
    return (ssize_t)count;
}

FAKE(ssize_t, read, (int fd, void *bytes, size_t count))
{
    return fake_recv(fd, bytes, count, 0);
}

FAKE(int, eventfd, (unsigned count, int flags))
{
    endpoint *flag = create(sim.self);
    flag->kind = FLAG;
    return flag->fd;
}

FAKE(int, eventfd_write, (int fd, eventfd_t value))
{
    find(fd)->raised = true;
    sim_fiber_wake(find(fd)->waiter);
    return 0;
}

FAKE(int, eventfd_read, (int fd, eventfd_t *value))
{
    *value = find(fd)->raised;
    find(fd)->raised = false;
    return 0;
}

static short readiness(const endpoint *e, int wanted)
{
    bool over = e->ended || e->error;
    bool readable = e->kind == LISTENER ? e->backlog != NULL : e->raised || e->arrived > e->taken;
    int ready = (readable || over ? POLLIN : 0) | (e->peer ? POLLOUT : 0) | (over ? POLLRDHUP : 0);
    return (short)((ready & wanted) | (e->error ? POLLERR : 0));
}

FAKE(int, poll, (struct pollfd * fds, nfds_t count, int timeout_ms))
{
    /* Even a loop that never has to wait takes time. */
    if (++net.polls % POLLS_IN_A_MS == 0) sim_sleep(MS);
    uint64_t deadline_us = timeout_ms < 0 ? NEVER : sim.now_us + (uint64_t)timeout_ms * MS;
    for (;;) {
        int ready = 0;
        for (size_t i = 0; i < count; i++) {
            fds[i].revents = 0;
            if (fds[i].fd < 0) continue;
            endpoint *e = find(fds[i].fd);
            /* A look at a link that another thread is waiting for must not take its wake-up. */
            if (timeout_ms != 0 || sim.self->is_agent) e->waiter = sim_fiber_self();
            fds[i].revents = readiness(e, fds[i].events);
            ready += fds[i].revents != 0;
        }
        if (ready > 0 || sim.now_us >= deadline_us) return ready;
        sim_block(deadline_us);
    }
}

/* The ring communicator. A collective is a series of hops; in each, a rank sends one buffer to the
 * next rank while it receives another from the previous one. It has no thread, so to abort is
 * simply to stop. */
#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/machine.h"
#include "trainer/comm/comm.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors travel as they lie in memory");

/* Small enough that what was received is still in the cache when it is added to. */
enum { SEGMENT_BYTES = 256 << 10 };

typedef enum { REDUCE_SCATTER, ALL_GATHER, BROADCAST, REDUCE } collective;

typedef struct {
    const uint8_t *from;
    size_t send_bytes, sent;
    uint8_t *to;
    size_t receive_bytes, received;
    const uint8_t *addend; /* if set, added to the values as they arrive */
    size_t added;          /* bytes */
    bool relay;            /* sends only what has been received, and added to */
} hop;

typedef struct {
    el_comm base;
    el_links *links;
    uint8_t *spare; /* partial sums alternate between this and the output */
    size_t max_chunk_bytes;
    uint64_t calls;

    collective kind;
    const uint8_t *in;
    size_t width;
    uint8_t *out;
    size_t chunk_bytes;
    size_t root;
    size_t hops_begun, hop_count;
    uint8_t tag[8], previous_tag[8];
    size_t tag_sent, tag_received;
    hop hop;
} ring;

EL_VECTOR_LOOP static void add_narrow(uint32_t *restrict sums, const uint32_t *restrict values,
                                      size_t count)
{
    for (size_t i = 0; i < count; i++)
        sums[i] += values[i];
}

EL_VECTOR_LOOP static void add_wide(uint64_t *restrict sums, const uint64_t *restrict values,
                                    size_t count)
{
    for (size_t i = 0; i < count; i++)
        sums[i] += values[i];
}

/* The offset in bytes of the chunk of the rank that is `back` places before this one. */
static size_t chunk_offset(const ring *r, size_t back)
{
    size_t world = r->links->world;
    return (r->links->rank + world - back % world) % world * r->chunk_bytes;
}

/* A chunk starts at the rank after its owner and gains an addend at each hop. */
static hop reduce_scatter_hop(const ring *r, size_t index)
{
    bool ends_in_out = (r->hop_count - 1 - index) % 2 == 0;
    const uint8_t *partial = ends_in_out ? r->spare : r->out;
    return (hop){.from = index == 0 ? r->in + chunk_offset(r, 1) : partial,
                 .send_bytes = r->chunk_bytes,
                 .to = ends_in_out ? r->out : r->spare,
                 .receive_bytes = r->chunk_bytes,
                 .addend = r->in + chunk_offset(r, index + 2)};
}

/* The values stream from rank 1 round to rank 0. Links straight to rank 0 would be no faster, and
 * the agents, which watch only the ring and the tree, would not notice if one were cut. */
static hop reduce_hop(const ring *r)
{
    bool first = r->links->rank == 1;
    return (hop){.from = first ? r->in : r->out,
                 .send_bytes = r->links->rank == 0 ? 0 : r->chunk_bytes,
                 .to = r->out,
                 .receive_bytes = first ? 0 : r->chunk_bytes,
                 .addend = r->in,
                 .relay = !first};
}

static hop plan_hop(const ring *r, size_t index)
{
    if (r->kind == REDUCE) return reduce_hop(r);
    if (r->kind == REDUCE_SCATTER) return reduce_scatter_hop(r, index);
    if (r->kind == ALL_GATHER)
        return (hop){.from = r->out + chunk_offset(r, index),
                     .send_bytes = r->chunk_bytes,
                     .to = r->out + chunk_offset(r, index + 1),
                     .receive_bytes = r->chunk_bytes};
    bool first = r->links->rank == r->root;
    bool last = (r->links->rank + 1) % r->links->world == r->root;
    return (hop){.from = r->out,
                 .send_bytes = last ? 0 : r->chunk_bytes,
                 .to = r->out,
                 .receive_bytes = first ? 0 : r->chunk_bytes,
                 .relay = !first};
}

/* A tag goes ahead of the data, and exposes neighbours that disagree about the call. */
static el_status start(ring *r, collective kind, void *out, size_t chunk_bytes, size_t width,
                       size_t root)
{
    r->width = width;
    r->kind = kind;
    r->out = out;
    r->chunk_bytes = chunk_bytes;
    r->root = root;
    r->hops_begun = 1;
    r->hop_count = kind == BROADCAST || kind == REDUCE ? 1 : r->links->world - 1;
    el_put_u64(r->tag, el_random(el_random(++r->calls, chunk_bytes), 64 * root + 4 * width + kind));
    r->tag_sent = r->tag_received = 0;
    r->hop = plan_hop(r, 0);
    return EL_OK;
}

static el_status reduce_scatter_start(el_comm *comm, const void *in, void *out, size_t chunk,
                                      size_t width, el_error *err)
{
    (void)err;
    ring *r = (ring *)comm;
    EL_ASSERT(chunk * width <= r->max_chunk_bytes);
    r->in = in;
    return start(r, REDUCE_SCATTER, out, chunk * width, width, 0);
}

static el_status all_gather_start(el_comm *comm, void *buffer, size_t chunk_bytes, el_error *err)
{
    (void)err;
    return start((ring *)comm, ALL_GATHER, buffer, chunk_bytes, 1, 0);
}

static el_status reduce_start(el_comm *comm, const void *in, void *out, size_t count, size_t width,
                              el_error *err)
{
    (void)err;
    ring *r = (ring *)comm;
    r->in = in;
    return start(r, REDUCE, out, count * width, width, 0);
}

static el_status broadcast_start(el_comm *comm, void *buffer, size_t bytes, size_t root,
                                 el_error *err)
{
    (void)err;
    return start((ring *)comm, BROADCAST, buffer, bytes, 1, root);
}

static size_t sendable(const hop *h)
{
    size_t ready = h->addend ? h->added : h->received;
    return h->relay ? EL_MIN(ready, h->send_bytes) : h->send_bytes;
}

static el_status send_segment(ring *r, el_error *err)
{
    hop *h = &r->hop;
    el_connection *next = &r->links->connections[EL_LINK_NEXT];
    size_t end = EL_MIN(sendable(h), h->sent + SEGMENT_BYTES);
    if (el_connection_send(next, r->tag, sizeof r->tag, &r->tag_sent) &&
        (r->tag_sent < sizeof r->tag || el_connection_send(next, h->from, end, &h->sent)))
        return EL_OK;
    return el_links_lost(r->links, EL_LINK_NEXT, err);
}

static void add_arrived(hop *h, size_t width)
{
    size_t count = (h->received - h->added) / width;
    void *sums = h->to + h->added;
    const void *values = h->addend + h->added;
    if (width == sizeof(uint32_t))
        add_narrow(sums, values, count);
    else
        add_wide(sums, values, count);
    h->added += count * width;
}

static el_status receive_segment(ring *r, const el_wait *wait, el_error *err)
{
    hop *h = &r->hop;
    el_connection *previous = &r->links->connections[EL_LINK_PREVIOUS];
    if (!el_connection_receive(previous, r->previous_tag, sizeof r->tag, &r->tag_received))
        return el_links_lost(r->links, EL_LINK_PREVIOUS, err);
    if (r->tag_received < sizeof r->tag) return EL_OK;
    if (memcmp(r->tag, r->previous_tag, sizeof r->tag) != 0)
        return el_links_out_of_step(r->links, EL_LINK_PREVIOUS, wait, err);
    size_t end = EL_MIN(h->receive_bytes, h->received + SEGMENT_BYTES);
    if (!el_connection_receive(previous, h->to, end, &h->received))
        return el_links_lost(r->links, EL_LINK_PREVIOUS, err);
    if (h->addend) add_arrived(h, r->width);
    return EL_OK;
}

static el_status ring_poll(el_comm *comm, el_wait *wait, bool *done, el_error *err)
{
    ring *r = (ring *)comm;
    hop *h = &r->hop;
    size_t before = h->sent + h->received;
    EL_TRY(send_segment(r, err));
    EL_TRY(receive_segment(r, wait, err));
    bool may_send = r->tag_sent < sizeof r->tag || h->sent < sendable(h);
    bool may_receive = r->tag_received < sizeof r->tag || h->received < h->receive_bytes;
    *done = !may_send && !may_receive && r->hops_begun == r->hop_count;
    if (!may_send && !may_receive) {
        if (!*done) *h = plan_hop(r, r->hops_begun++);
        return EL_OK;
    }
    if (h->sent + h->received > before) return EL_OK;
    const el_connection *connections = r->links->connections;
    struct pollfd fds[3] = {
        {.fd = may_send ? connections[EL_LINK_NEXT].fd : -1, .events = POLLOUT},
        {.fd = may_receive ? connections[EL_LINK_PREVIOUS].fd : -1, .events = POLLIN}};
    return el_wait_poll_peers(wait, fds, 2, EL_NEVER, err);
}

static void ring_abort(el_comm *comm)
{
    free(((ring *)comm)->spare);
    free(comm);
}

el_status el_comm_create_tcp(el_links *links, size_t max_chunk_bytes, el_wait *wait, el_comm **out,
                             el_error *err)
{
    static const el_comm_ops ops = {reduce_scatter_start, all_gather_start, reduce_start,
                                    broadcast_start,      ring_poll,        ring_abort};
    (void)wait;
    EL_ASSERT(links->world > 1);
    ring *r = malloc(sizeof *r);
    uint8_t *spare = malloc(max_chunk_bytes + 1);
    if (!r || !spare) {
        free(r);
        free(spare);
        return el_fail_nomem(err, "building the ring");
    }
    *r = (ring){.base = {&ops}, .links = links, .spare = spare, .max_chunk_bytes = max_chunk_bytes};
    el_tune_for_bulk(links->connections[EL_LINK_NEXT].fd);
    *out = &r->base;
    return EL_OK;
}

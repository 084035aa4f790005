/* The ring communicator. A collective is a series of hops; in each, a rank sends one buffer to the
 * next rank while it receives another from the previous one. There are no threads, so to abort is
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
    const int64_t *addend; /* if set, added to the values as they arrive */
    size_t added;
    bool relay; /* sends only what has been received, and added to */
} hop;

typedef struct {
    el_comm base;
    el_links *links;
    int64_t *spare; /* partial sums alternate between this and the output */
    size_t max_chunk;
    uint64_t calls;

    collective kind;
    const int64_t *in;
    uint8_t *out;
    size_t chunk_bytes;
    size_t root;
    size_t hops_begun, hop_count;
    uint8_t tag[8], previous_tag[8];
    hop hop;
} ring;

EL_VECTOR_LOOP static void add_values(uint64_t *restrict sums, const uint64_t *restrict values,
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
    uint8_t *spare = (uint8_t *)r->spare;
    const uint8_t *partial = ends_in_out ? spare : r->out;
    return (hop){.from = index == 0 ? (const uint8_t *)r->in + chunk_offset(r, 1) : partial,
                 .send_bytes = r->chunk_bytes,
                 .to = ends_in_out ? r->out : spare,
                 .receive_bytes = r->chunk_bytes,
                 .addend = r->in + chunk_offset(r, index + 2) / sizeof(int64_t)};
}

/* The values stream from rank 1 round to rank 0. Links straight to rank 0 would be no faster, and
 * the agents, which watch only the ring and the tree, would not notice if one were cut. */
static hop reduce_hop(const ring *r)
{
    bool first = r->links->rank == 1;
    return (hop){.from = first ? (const uint8_t *)r->in : r->out,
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

/* Before any data, neighbours compare tags, which exposes ranks that disagree about the call. */
static el_status start(ring *r, collective kind, void *out, size_t chunk_bytes, size_t root)
{
    r->kind = kind;
    r->out = out;
    r->chunk_bytes = chunk_bytes;
    r->root = root;
    r->hops_begun = 0;
    r->hop_count = kind == BROADCAST || kind == REDUCE ? 1 : r->links->world - 1;
    el_put_u64(r->tag, el_random(el_random(++r->calls, chunk_bytes), 4 * root + kind));
    r->hop = (hop){.from = r->tag,
                   .send_bytes = sizeof r->tag,
                   .to = r->previous_tag,
                   .receive_bytes = sizeof r->tag};
    return EL_OK;
}

static el_status reduce_scatter_start(el_comm *comm, const int64_t *in, int64_t *out, size_t chunk,
                                      el_error *err)
{
    (void)err;
    ring *r = (ring *)comm;
    EL_ASSERT(chunk <= r->max_chunk);
    r->in = in;
    return start(r, REDUCE_SCATTER, out, chunk * sizeof *in, 0);
}

static el_status all_gather_start(el_comm *comm, void *buffer, size_t chunk_bytes, el_error *err)
{
    (void)err;
    return start((ring *)comm, ALL_GATHER, buffer, chunk_bytes, 0);
}

static el_status reduce_start(el_comm *comm, const int64_t *in, int64_t *out, size_t count,
                              el_error *err)
{
    (void)err;
    ring *r = (ring *)comm;
    r->in = in;
    return start(r, REDUCE, out, count * sizeof *in, 0);
}

static el_status broadcast_start(el_comm *comm, void *buffer, size_t bytes, size_t root,
                                 el_error *err)
{
    (void)err;
    return start((ring *)comm, BROADCAST, buffer, bytes, root);
}

static size_t sendable(const hop *h)
{
    size_t ready = h->addend ? h->added * sizeof(int64_t) : h->received;
    return h->relay ? EL_MIN(ready, h->send_bytes) : h->send_bytes;
}

static el_status move_segment(ring *r, el_error *err)
{
    hop *h = &r->hop;
    size_t send_end = EL_MIN(sendable(h), h->sent + SEGMENT_BYTES);
    if (!el_connection_send(&r->links->connections[EL_LINK_NEXT], h->from, send_end, &h->sent))
        return el_links_lost(r->links, EL_LINK_NEXT, err);
    size_t receive_end = EL_MIN(h->receive_bytes, h->received + SEGMENT_BYTES);
    if (!el_connection_receive(&r->links->connections[EL_LINK_PREVIOUS], h->to, receive_end,
                               &h->received))
        return el_links_lost(r->links, EL_LINK_PREVIOUS, err);
    if (h->addend) {
        size_t whole = h->received / sizeof(int64_t);
        add_values((uint64_t *)h->to + h->added, (const uint64_t *)h->addend + h->added,
                   whole - h->added);
        h->added = whole;
    }
    return EL_OK;
}

static el_status ring_poll(el_comm *comm, el_wait *wait, bool *done, el_error *err)
{
    ring *r = (ring *)comm;
    hop *h = &r->hop;
    size_t before = h->sent + h->received;
    EL_TRY(move_segment(r, err));
    *done = false;
    if (h->sent == h->send_bytes && h->received == h->receive_bytes) {
        if (memcmp(r->tag, r->previous_tag, sizeof r->tag) != 0)
            return el_links_out_of_step(r->links, EL_LINK_PREVIOUS, wait, err);
        *done = r->hops_begun == r->hop_count;
        if (!*done) *h = plan_hop(r, r->hops_begun++);
        return EL_OK;
    }
    if (h->sent + h->received > before) return EL_OK;
    struct pollfd fds[3] = {
        {.fd = h->sent < sendable(h) ? r->links->connections[EL_LINK_NEXT].fd : -1,
         .events = POLLOUT},
        {.fd = h->received < h->receive_bytes ? r->links->connections[EL_LINK_PREVIOUS].fd : -1,
         .events = POLLIN}};
    return el_wait_poll_peers(wait, fds, 2, EL_NEVER, err);
}

static void ring_abort(el_comm *comm)
{
    free(((ring *)comm)->spare);
    free(comm);
}

el_status el_comm_create_tcp(el_links *links, size_t max_chunk, el_wait *wait, el_comm **out,
                             el_error *err)
{
    static const el_comm_ops ops = {reduce_scatter_start, all_gather_start, reduce_start,
                                    broadcast_start,      ring_poll,        ring_abort};
    (void)wait;
    EL_ASSERT(links->world > 1);
    ring *r = malloc(sizeof *r);
    int64_t *spare = malloc((max_chunk + 1) * sizeof *spare);
    if (!r || !spare) {
        free(r);
        free(spare);
        return el_fail_nomem(err, "building the ring");
    }
    *r = (ring){
        .base = {&ops, EL_RING_SLICE}, .links = links, .spare = spare, .max_chunk = max_chunk};
    el_tune_for_bulk(links->connections[EL_LINK_NEXT].fd);
    *out = &r->base;
    return EL_OK;
}

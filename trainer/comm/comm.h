/* Bulk collectives, behind one table. A communicator serves one generation and runs one collective
 * at a time, on buffers in its device's memory.
 *
 * Any thread may call it, one at a time. A start waits for no peer. It sees the work that was given
 * to its queue before it, and nothing may be queued there after it, nor its buffers touched, until
 * poll reports done or abort returns. Output is untrusted until the group has voted, since an
 * aborted collective can look finished. */
#ifndef EL_COMM_COMM_H
#define EL_COMM_COMM_H

#include "trainer/comm/links.h"

typedef struct el_comm el_comm;

typedef struct {
    /* `in` holds world x `chunk` integers of `width` bytes, 4 or 8, and is left as it is. `out`
     * gets the wrapping sum over all ranks of chunk number `rank`. */
    el_status (*reduce_scatter_start)(el_comm *, const void *in, void *out, size_t chunk,
                                      size_t width, el_error *);
    /* `buffer` holds world x `chunk_bytes`. Each rank brings chunk number `rank` and gets all. */
    el_status (*all_gather_start)(el_comm *, void *buffer, size_t chunk_bytes, el_error *);
    /* `in` holds `count` such integers and is left as it is. On rank 0, `out` gets their wrapping
     * sum over all ranks. The others need an `out` of that size too, and find rubbish in it. */
    el_status (*reduce_start)(el_comm *, const void *in, void *out, size_t count, size_t width,
                              el_error *);
    el_status (*broadcast_start)(el_comm *, void *buffer, size_t bytes, size_t root, el_error *);
    /* Makes progress, sleeping in `wait` if there is none to make. After a failure, abort. */
    el_status (*poll)(el_comm *, el_wait *wait, bool *done, el_error *);
    /* Gives up whatever is under way without waiting for any peer, and frees the communicator. */
    void (*abort)(el_comm *);
} el_comm_ops;

/* The first member of every implementation. */
struct el_comm {
    const el_comm_ops *ops;
};

/* A ring over the links' own sockets, for host memory. Borrows `links`, which have a world of at
 * least 2. No reduce-scatter will have a chunk of more than `max_chunk_bytes`. */
el_status el_comm_create_tcp(el_links *links, size_t max_chunk_bytes, el_wait *wait, el_comm **out,
                             el_error *err);

el_status el_comm_poll(el_comm *comm, el_wait *wait, bool *done, el_error *err);
/* Polls until the collective that was started is done. */
el_status el_comm_finish(el_comm *comm, el_wait *wait, el_error *err);
/* Closes the links, and then aborts `comm` unless it is NULL. In that order, because an abort can
 * be slow and may need the peers to abort too, and the closed links are what tells them. */
void el_comm_give_up(el_comm *comm, el_links *links);

#endif

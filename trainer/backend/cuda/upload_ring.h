/* Brings host data to the GPU while it computes.
 *
 * Data goes through a ring of slots: into a slot's pinned half, from there to its device half on a
 * stream of its own, and last to where it belongs, in the compute stream's order. So the slow leg
 * never waits for the buffer that the batch before is still using. */
#ifndef EL_BACKEND_CUDA_UPLOAD_RING_H
#define EL_BACKEND_CUDA_UPLOAD_RING_H

#include <stdint.h>

#include "trainer/cuda/queue.h"

typedef struct {
    el_cuda_queue compute; /* borrowed */
    el_cu_stream stream;
    el_cu_event arrived;
    void *pinned, *staged; /* every slot's two halves */
    el_cu_event *emptied;  /* for each slot */
    size_t slot_count, next_slot;
} el_upload_ring;

/* Makes room for two batches of `batch_bytes`. el_upload_ring_deinit must follow even if it fails.
 */
el_status el_upload_ring_init(el_upload_ring *ring, el_cuda_queue compute, size_t batch_bytes,
                              el_error *err);
void el_upload_ring_deinit(el_upload_ring *ring);

/* Waits only if the ring is full, which also keeps the host from running far ahead of the GPU. */
el_status el_upload_ring_upload(el_upload_ring *ring, void *to, const void *host, size_t bytes,
                                el_error *err);

#endif

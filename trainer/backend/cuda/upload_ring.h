/* Copies any host memory to the GPU in the compute stream's order, through a ring of pinned slots,
 * so that the host need not wait for what is queued there. */
#ifndef EL_BACKEND_CUDA_UPLOAD_RING_H
#define EL_BACKEND_CUDA_UPLOAD_RING_H

#include "trainer/cuda/queue.h"

enum { EL_UPLOAD_SLOTS = 8 };

typedef struct {
    el_cuda_queue compute; /* borrowed */
    void *pinned;
    el_cu_event emptied[EL_UPLOAD_SLOTS];
    size_t pieces;
} el_upload_ring;

/* el_upload_ring_deinit must follow even if this fails. */
el_status el_upload_ring_init(el_upload_ring *ring, el_cuda_queue compute, el_error *err);
void el_upload_ring_deinit(el_upload_ring *ring);

/* Waits only if the ring is full. */
el_status el_upload_ring_upload(el_upload_ring *ring, void *to, const void *host, size_t bytes,
                                el_error *err);

#endif

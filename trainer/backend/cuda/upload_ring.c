#include "trainer/backend/cuda/upload_ring.h"

#include <stdint.h>
#include <string.h>

enum { SLOT_BYTES = 1 << 19 };

el_status el_upload_ring_init(el_upload_ring *ring, el_cuda_queue compute, el_error *err)
{
    *ring = (el_upload_ring){.compute = compute};
    for (size_t i = 0; i < EL_UPLOAD_SLOTS; i++)
        EL_TRY(el_cuda_event_create(&ring->emptied[i], err));
    return el_cuda_allocate_pinned(&compute, (size_t)EL_UPLOAD_SLOTS * SLOT_BYTES, &ring->pinned,
                                   err);
}

void el_upload_ring_deinit(el_upload_ring *ring)
{
    el_cuda_release_pinned(&ring->compute, ring->pinned);
    for (size_t i = 0; i < EL_UPLOAD_SLOTS; i++)
        el_cuda_event_destroy(ring->emptied[i]);
}

static el_status upload_piece(el_upload_ring *ring, void *to, const void *host, size_t bytes,
                              el_error *err)
{
    const char *doing = "uploading";
    size_t slot = ring->pieces++ % EL_UPLOAD_SLOTS;
    uint8_t *pinned = (uint8_t *)ring->pinned + slot * SLOT_BYTES;
    EL_CUDA_TRY(cuEventSynchronize(ring->emptied[slot]), doing);
    memcpy(pinned, host, bytes);
    EL_CUDA_TRY(el_cuda_copy(ring->compute.stream, to, pinned, bytes), doing);
    return el_cuda_check(cuEventRecord(ring->emptied[slot], ring->compute.stream), doing, err);
}

el_status el_upload_ring_upload(el_upload_ring *ring, void *to, const void *host, size_t bytes,
                                el_error *err)
{
    for (size_t at = 0; at < bytes; at += SLOT_BYTES)
        EL_TRY(upload_piece(ring, (uint8_t *)to + at, (const uint8_t *)host + at,
                            EL_MIN(bytes - at, SLOT_BYTES), err));
    return EL_OK;
}

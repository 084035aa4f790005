#include "trainer/backend/cuda/upload_ring.h"

#include <stdlib.h>
#include <string.h>

enum { SLOT_BYTES = 1 << 20 };

el_status el_upload_ring_init(el_upload_ring *ring, el_cuda_queue compute, size_t batch_bytes,
                              el_error *err)
{
    /* Images and labels each leave their last slot partly empty. */
    size_t slot_count = 2 * (batch_bytes / SLOT_BYTES + 2);
    *ring =
        (el_upload_ring){.compute = compute, .emptied = calloc(slot_count, sizeof(el_cu_event))};
    if (!ring->emptied) return el_fail_nomem(err, "making room for the input");
    ring->slot_count = slot_count;
    EL_TRY(el_cuda_stream_create(&ring->stream, err));
    EL_TRY(el_cuda_event_create(&ring->arrived, err));
    for (size_t i = 0; i < slot_count; i++)
        EL_TRY(el_cuda_event_create(&ring->emptied[i], err));
    EL_TRY(el_cuda_allocate(&compute, slot_count * SLOT_BYTES, &ring->staged, err));
    EL_TRY(el_cuda_allocate_pinned(&compute, slot_count * SLOT_BYTES, &ring->pinned, err));
    /* Or the zeroing of the slots could land on top of the first upload. */
    return el_cuda_wait(&compute, err);
}

void el_upload_ring_deinit(el_upload_ring *ring)
{
    el_cuda_stream_destroy(ring->stream);
    el_cuda_release(&ring->compute, ring->staged);
    el_cuda_release_pinned(&ring->compute, ring->pinned);
    el_cuda_event_destroy(ring->arrived);
    for (size_t i = 0; i < ring->slot_count; i++)
        el_cuda_event_destroy(ring->emptied[i]);
    free(ring->emptied);
}

static el_status upload_piece(el_upload_ring *ring, void *to, const void *host, size_t bytes,
                              el_error *err)
{
    const char *doing = "uploading";
    size_t slot = ring->next_slot++ % ring->slot_count;
    uint8_t *pinned = (uint8_t *)ring->pinned + slot * SLOT_BYTES;
    uint8_t *staged = (uint8_t *)ring->staged + slot * SLOT_BYTES;
    el_cu_stream compute = ring->compute.stream;
    EL_CUDA_TRY(cuEventSynchronize(ring->emptied[slot]), doing);
    memcpy(pinned, host, bytes);
    EL_CUDA_TRY(el_cuda_copy(ring->stream, staged, pinned, bytes), doing);
    EL_CUDA_TRY(el_cuda_order(ring->stream, compute, ring->arrived), doing);
    EL_CUDA_TRY(el_cuda_copy(compute, to, staged, bytes), doing);
    return el_cuda_check(cuEventRecord(ring->emptied[slot], compute), doing, err);
}

el_status el_upload_ring_upload(el_upload_ring *ring, void *to, const void *host, size_t bytes,
                                el_error *err)
{
    for (size_t at = 0; at < bytes; at += SLOT_BYTES)
        EL_TRY(upload_piece(ring, (uint8_t *)to + at, (const uint8_t *)host + at,
                            EL_MIN(bytes - at, SLOT_BYTES), err));
    return EL_OK;
}

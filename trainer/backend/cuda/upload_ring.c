#include "trainer/backend/cuda/upload_ring.h"

#include <stdlib.h>
#include <string.h>

enum { SLOT_BYTES = 1 << 20 };

el_status el_cuda_inbox_init(el_cuda_inbox *inbox, el_cuda_queue compute, size_t batch_bytes,
                             el_error *err)
{
    /* Images and labels each leave their last slot partly empty. */
    size_t slot_count = 2 * (batch_bytes / SLOT_BYTES + 2);
    *inbox =
        (el_cuda_inbox){.compute = compute, .emptied = calloc(slot_count, sizeof(cudaEvent_t))};
    if (!inbox->emptied) return el_fail_nomem(err, "making room for the input");
    inbox->slot_count = slot_count;
    EL_TRY(el_cuda_stream_create(&inbox->stream, err));
    EL_TRY(el_cuda_event_create(&inbox->arrived, err));
    for (size_t i = 0; i < slot_count; i++)
        EL_TRY(el_cuda_event_create(&inbox->emptied[i], err));
    EL_TRY(el_cuda_allocate(&compute, slot_count * SLOT_BYTES, &inbox->staged, err));
    EL_TRY(el_cuda_allocate_pinned(&compute, slot_count * SLOT_BYTES, &inbox->pinned, err));
    /* Or the zeroing of the slots could land on top of the first upload. */
    return el_cuda_wait(&compute, err);
}

void el_cuda_inbox_deinit(el_cuda_inbox *inbox)
{
    el_cuda_stream_destroy(inbox->stream);
    el_cuda_release(&inbox->compute, inbox->staged);
    el_cuda_release_pinned(&inbox->compute, inbox->pinned);
    el_cuda_event_destroy(inbox->arrived);
    for (size_t i = 0; i < inbox->slot_count; i++)
        el_cuda_event_destroy(inbox->emptied[i]);
    free(inbox->emptied);
}

static el_status upload_piece(el_cuda_inbox *inbox, void *to, const void *host, size_t bytes,
                              el_error *err)
{
    const char *doing = "uploading";
    size_t slot = inbox->next_slot++ % inbox->slot_count;
    uint8_t *pinned = (uint8_t *)inbox->pinned + slot * SLOT_BYTES;
    uint8_t *staged = (uint8_t *)inbox->staged + slot * SLOT_BYTES;
    cudaStream_t compute = inbox->compute.stream;
    EL_CUDA_TRY(cudaEventSynchronize(inbox->emptied[slot]), doing);
    memcpy(pinned, host, bytes);
    EL_CUDA_TRY(cudaMemcpyAsync(staged, pinned, bytes, cudaMemcpyHostToDevice, inbox->stream),
                doing);
    EL_CUDA_TRY(el_cuda_order(inbox->stream, compute, inbox->arrived), doing);
    EL_CUDA_TRY(cudaMemcpyAsync(to, staged, bytes, cudaMemcpyDeviceToDevice, compute), doing);
    return el_cuda_check(cudaEventRecord(inbox->emptied[slot], compute), doing, err);
}

el_status el_cuda_inbox_upload(el_cuda_inbox *inbox, void *to, const void *host, size_t bytes,
                               el_error *err)
{
    for (size_t at = 0; at < bytes; at += SLOT_BYTES)
        EL_TRY(upload_piece(inbox, (uint8_t *)to + at, (const uint8_t *)host + at,
                            EL_MIN(bytes - at, SLOT_BYTES), err));
    return EL_OK;
}

#include "trainer/backend/cuda/lane.h"

#include <stdlib.h>

el_status el_blas_check(cublasStatus_t result, const char *doing, el_error *err)
{
    if (result == CUBLAS_STATUS_SUCCESS) return EL_OK;
    if (result == CUBLAS_STATUS_ALLOC_FAILED)
        return el_fail(err, EL_NOMEM, "out of GPU memory while %s", doing);
    return el_fail(err, EL_DEVICE_LOST, "cuBLAS failed while %s: %s", doing,
                   cublasGetStatusString(result));
}

el_status el_cuda_lane_use_stream(el_lane *lane, el_cu_stream stream, el_error *err)
{
    const char *doing = "choosing a stream";
    lane->queue.stream = stream;
    EL_DNN_TRY(cudnnSetStream(lane->dnn, stream), doing);
    /* In this order: setting the stream discards the workspace. */
    EL_BLAS_TRY(cublasSetStream(lane->blas, stream), doing);
    return el_blas_check(
        cublasSetWorkspace(lane->blas, lane->blas_workspace, EL_BLAS_WORKSPACE_BYTES), doing, err);
}

static el_status open_libraries(el_lane *lane, el_error *err)
{
    const char *doing = "starting cuBLAS";
    cudnnHandle_t dnn;
    EL_DNN_TRY(cudnnCreate(&dnn), "starting cuDNN");
    lane->dnn = dnn;
    cublasHandle_t blas;
    EL_BLAS_TRY(cublasCreate(&blas), doing);
    lane->blas = blas;
    EL_TRY(el_cuda_allocate(&lane->queue, EL_BLAS_WORKSPACE_BYTES, &lane->blas_workspace, err));
    EL_BLAS_TRY(cublasSetAtomicsMode(blas, CUBLAS_ATOMICS_NOT_ALLOWED), doing);
    /* Otherwise the parts of a long sum may be added in bf16. */
    EL_BLAS_TRY(cublasSetMathMode(blas, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION), doing);
    return el_cuda_lane_use_stream(lane, lane->queue.stream, err);
}

static el_status init(el_lane *lane, size_t batch_bytes, el_error *err)
{
    EL_TRY(el_cuda_enter(&lane->queue, err));
    EL_TRY(el_upload_ring_init(&lane->ring, lane->queue, err));
    EL_TRY(el_image_feed_init(&lane->feed, lane->queue, batch_bytes, err));
    EL_TRY(el_cuda_stream_create(&lane->capturing, err));
    return open_libraries(lane, err);
}

el_status el_cuda_lane_create(el_cuda_queue queue, el_precision precision, size_t batch_bytes,
                              el_lane **out, el_error *err)
{
    el_lane *lane = malloc(sizeof *lane);
    if (!lane) return el_fail_nomem(err, "creating a lane");
    *lane = (el_lane){.queue = queue, .precision = precision};
    el_status status = init(lane, batch_bytes, err);
    if (status != EL_OK) {
        el_cuda_lane_destroy(lane);
        return status;
    }
    *out = lane;
    return EL_OK;
}

/* Only a lost device makes these fail, and then there is nothing left to give back. */
void el_cuda_lane_destroy(el_lane *lane)
{
    if (!lane) return;
    el_error ignored;
    (void)el_cuda_wait(&lane->queue, &ignored);
    if (lane->dnn) (void)cudnnDestroy(lane->dnn);
    if (lane->blas) (void)cublasDestroy(lane->blas);
    el_cuda_release(&lane->queue, lane->blas_workspace);
    el_cuda_release(&lane->queue, lane->scratch);
    el_cuda_stream_destroy(lane->capturing);
    el_image_feed_deinit(&lane->feed);
    el_upload_ring_deinit(&lane->ring);
    free(lane);
}

el_status el_cuda_lane_reserve(el_lane *lane, size_t scratch_bytes, el_error *err)
{
    if (scratch_bytes <= lane->scratch_bytes) return EL_OK;
    /* The old one goes last, so that existing operations still have theirs after a failure. */
    void *larger;
    EL_TRY(el_cuda_allocate(&lane->queue, scratch_bytes, &larger, err));
    el_cuda_release(&lane->queue, lane->scratch);
    lane->scratch = larger;
    lane->scratch_bytes = scratch_bytes;
    return EL_OK;
}

el_status el_cuda_lane_share_weights(el_lane *lane, const void *owner, size_t bytes,
                                     el_weight_copy **out, el_error *err)
{
    el_weight_copy *copy = owner ? lane->weight_copies : NULL;
    while (copy && copy->owner != owner)
        copy = copy->next;
    if (!copy) {
        copy = malloc(sizeof *copy);
        if (!copy) return el_fail_nomem(err, "creating an operation");
        *copy = (el_weight_copy){.owner = owner, .next = lane->weight_copies};
        lane->weight_copies = copy;
    }
    copy->users++;
    *out = copy;
    return copy->values ? EL_OK : el_cuda_allocate(&lane->queue, bytes, &copy->values, err);
}

void el_cuda_lane_release_weights(el_lane *lane, el_weight_copy *copy)
{
    if (!copy || --copy->users > 0) return;
    el_weight_copy **link = &lane->weight_copies;
    while (*link != copy)
        link = &(*link)->next;
    *link = copy->next;
    el_cuda_release(&lane->queue, copy->values);
    free(copy);
}

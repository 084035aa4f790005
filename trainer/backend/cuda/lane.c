#include "trainer/backend/cuda/lane.h"

#include <stdlib.h>

/* What NVIDIA advises for its largest GPUs. It steers cuBLAS's choice of kernels, so it is fixed.
 */
enum { BLAS_WORKSPACE_BYTES = 32 << 20 };

el_status el_dnn_check(cudnnStatus_t result, const char *doing, el_error *err)
{
    if (result == CUDNN_STATUS_SUCCESS) return EL_OK;
    if (result == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED)
        return el_fail(err, EL_NOMEM, "out of GPU memory while %s", doing);
    if (result == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED)
        return el_fail_nomem(err, doing);
    char detail[512] = "";
    cudnnGetLastErrorString(detail, sizeof detail);
    return el_fail(err, EL_DEVICE_LOST, "cuDNN failed while %s: %s%s%s", doing,
                   cudnnGetErrorString(result), *detail ? "; " : "", detail);
}

el_status el_blas_check(cublasStatus_t result, const char *doing, el_error *err)
{
    if (result == CUBLAS_STATUS_SUCCESS) return EL_OK;
    if (result == CUBLAS_STATUS_ALLOC_FAILED)
        return el_fail(err, EL_NOMEM, "out of GPU memory while %s", doing);
    return el_fail(err, EL_DEVICE_LOST, "cuBLAS failed while %s: %s", doing,
                   cublasGetStatusString(result));
}

static el_status open_dnn(el_lane *lane, el_error *err)
{
    const char *doing = "starting cuDNN";
    cudnnHandle_t dnn;
    EL_DNN_TRY(cudnnCreate(&dnn), doing);
    lane->dnn = dnn;
    return el_dnn_check(cudnnSetStream(dnn, lane->queue.stream), doing, err);
}

static el_status open_blas(el_lane *lane, el_error *err)
{
    const char *doing = "starting cuBLAS";
    cublasHandle_t blas;
    EL_BLAS_TRY(cublasCreate(&blas), doing);
    lane->blas = blas;
    EL_TRY(el_cuda_allocate(&lane->queue, BLAS_WORKSPACE_BYTES, &lane->blas_workspace, err));
    /* In this order: setting the stream discards the workspace. */
    EL_BLAS_TRY(cublasSetStream(blas, lane->queue.stream), doing);
    EL_BLAS_TRY(cublasSetWorkspace(blas, lane->blas_workspace, BLAS_WORKSPACE_BYTES), doing);
    EL_BLAS_TRY(cublasSetAtomicsMode(blas, CUBLAS_ATOMICS_NOT_ALLOWED), doing);
    cublasMath_t math =
        lane->precision == EL_TF32 ? CUBLAS_TF32_TENSOR_OP_MATH : CUBLAS_DEFAULT_MATH;
    return el_blas_check(cublasSetMathMode(blas, math), doing, err);
}

static el_status init(el_lane *lane, size_t batch_bytes, el_error *err)
{
    EL_TRY(el_cuda_enter(&lane->queue, err));
    EL_TRY(el_upload_ring_init(&lane->ring, lane->queue, batch_bytes, err));
    EL_TRY(open_dnn(lane, err));
    return open_blas(lane, err);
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

el_status el_cuda_lane_copy(el_lane *lane, void *to, const void *from, size_t bytes, el_error *err)
{
    EL_TRY(el_cuda_enter(&lane->queue, err));
    return el_cuda_check(el_cuda_copy(lane->queue.stream, to, from, bytes), "copying", err);
}

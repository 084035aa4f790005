/* A CUDA lane: handles of cuDNN and cuBLAS on the back end's stream, and their scratch memory. */
#ifndef EL_BACKEND_CUDA_LANE_H
#define EL_BACKEND_CUDA_LANE_H

#include <cublas_v2.h>
#include <cudnn.h>

#include "trainer/backend/backend.h"
#include "trainer/backend/cuda/upload_ring.h"

typedef struct el_rounded_weights el_rounded_weights;

struct el_lane {
    el_cuda_queue queue; /* borrowed */
    el_precision precision;
    el_upload_ring ring;
    cudnnHandle_t dnn;
    cublasHandle_t blas;
    void *blas_workspace;
    /* Grows as operations are created, and holds nothing from one call to the next. */
    void *scratch;
    size_t scratch_bytes;
    el_rounded_weights *rounded_weights; /* a list, which its operations keep */
};

/* These turn a library's status into ours. `doing` completes "while ...". */
el_status el_dnn_check(cudnnStatus_t result, const char *doing, el_error *err);
el_status el_blas_check(cublasStatus_t result, const char *doing, el_error *err);
/* They return on failure, and need an `err` in scope. */
#define EL_DNN_TRY(call, doing) EL_TRY(el_dnn_check(call, doing, err))
#define EL_BLAS_TRY(call, doing) EL_TRY(el_blas_check(call, doing, err))

el_status el_cuda_lane_create(el_cuda_queue queue, el_precision precision, size_t batch_bytes,
                              el_lane **out, el_error *err);
void el_cuda_lane_destroy(el_lane *lane);
el_status el_cuda_lane_reserve(el_lane *lane, size_t scratch_bytes, el_error *err);
el_status el_cuda_lane_copy(el_lane *lane, void *to, const void *from, size_t bytes, el_error *err);

#endif

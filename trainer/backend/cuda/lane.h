/* A CUDA lane: handles of cuDNN and cuBLAS on the back end's stream, and their scratch memory. */
#ifndef EL_BACKEND_CUDA_LANE_H
#define EL_BACKEND_CUDA_LANE_H

#include <cublas_v2.h>

#include "trainer/backend/cuda/engines.h"
#include "trainer/backend/cuda/image_feed.h"
#include "trainer/backend/cuda/upload_ring.h"

/* What NVIDIA advises for its largest GPUs. It steers cuBLAS's choice of kernels, so it is fixed.
 */
enum { EL_BLAS_WORKSPACE_BYTES = 32 << 20 };

/* Memory that the operations with one owner share for their form of its weights. */
typedef struct el_weight_copy {
    const void *owner;
    size_t users;
    void *values;
    struct el_weight_copy *next;
} el_weight_copy;

struct el_lane {
    el_cuda_queue queue; /* borrowed */
    el_precision precision;
    el_upload_ring ring;
    el_image_feed feed;
    el_cu_stream capturing;
    cudnnHandle_t dnn;
    cublasHandle_t blas;
    void *blas_workspace;
    /* Grows as operations are created, and holds nothing from one call to the next. */
    void *scratch;
    size_t scratch_bytes;
    el_weight_copy *weight_copies;
};

extern const el_recorder el_cuda_recorder;

/* As el_dnn_check and EL_DNN_TRY. */
el_status el_blas_check(cublasStatus_t result, const char *doing, el_error *err);
#define EL_BLAS_TRY(call, doing) EL_TRY(el_blas_check(call, doing, err))

el_status el_cuda_lane_create(el_cuda_queue queue, el_precision precision, size_t batch_bytes,
                              el_lane **out, el_error *err);
void el_cuda_lane_destroy(el_lane *lane);
el_status el_cuda_lane_reserve(el_lane *lane, size_t scratch_bytes, el_error *err);
/* Where its operations, cuDNN and cuBLAS queue their work from now on. */
el_status el_cuda_lane_use_stream(el_lane *lane, el_cu_stream stream, el_error *err);

/* An owner of NULL shares with nobody. The second accepts NULL, and must follow if `*out` is set,
 * which it may be after a failure too. */
el_status el_cuda_lane_share_weights(el_lane *lane, const void *owner, size_t bytes,
                                     el_weight_copy **out, el_error *err);
void el_cuda_lane_release_weights(el_lane *lane, el_weight_copy *copy);

#endif

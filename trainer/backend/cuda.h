/* What the CUDA back end's two modules export. The probe is apart because it needs only the CUDA
 * runtime, while merely loading cuBLAS takes a good part of a second. */
#ifndef EL_BACKEND_CUDA_H
#define EL_BACKEND_CUDA_H

#include "trainer/backend/backend.h"

typedef struct {
    int count;      /* at least 1; CUDA_VISIBLE_DEVICES says which */
    char name[256]; /* of the first */
} el_gpus;

/* EL_CUDA_PROBE_MODULE */
typedef struct {
    /* EL_INVALID, saying why, if there is no GPU or one that this build cannot use. In the second
     * case it still fills in `out`. EL_DEVICE_LOST if the driver or a GPU has failed. */
    el_status (*find)(el_gpus *out, el_error *err);
} el_cuda_probe_module;

/* The bytes of device memory that a lane takes for a network. */
typedef struct {
    size_t workspace; /* of cuDNN, cuBLAS and our own kernels */
    size_t weights;   /* their copies */
    size_t kept;      /* by the operations, for their backward passes */
    size_t images;    /* on their way */
} el_gpu_needs;

/* EL_CUDA_OPS_MODULE */
typedef struct {
    /* All lanes share one stream. */
    el_status (*create)(int gpu, el_precision precision, el_backend **out, el_error *err);
    /* Has cuDNN plan those operations, one for each layer, and allocates none of that memory. */
    el_status (*measure)(el_backend *backend, const el_op_spec *specs, size_t count,
                         size_t batch_bytes, el_gpu_needs *out, el_error *err);
} el_cuda_ops_module;

#endif

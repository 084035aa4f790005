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

/* EL_CUDA_OPS_MODULE */
typedef struct {
    /* Activations are [batch, channels, height, width]. All lanes share one stream. */
    el_status (*create)(int gpu, el_precision precision, el_backend **out, el_error *err);
} el_cuda_ops_module;

#endif

/* A GPU with a module's kernels loaded on it. */
#ifndef EL_CUDA_GPU_H
#define EL_CUDA_GPU_H

#include "common/base/error.h"
#include "trainer/cuda/driver.h"

enum { EL_CUDA_KERNELS_LIMIT = 32 };

typedef struct {
    const void *image;        /* PTX that ends in a zero byte, or a fat binary */
    const char *const *names; /* in the order of the kernels' numbers */
    size_t count;
} el_cuda_program;

typedef struct {
    int index, device;
    /* The GPU's primary context, which the runtime, NCCL and a framework use too. */
    el_cu_context context;
    el_cu_module module;
    el_cu_function kernels[EL_CUDA_KERNELS_LIMIT];
} el_cuda_gpu;

/* Lack of memory is EL_NOMEM. Anything else is EL_DEVICE_LOST, since the errors that spoil a
 * context surface in later, unrelated calls. `doing` completes "while ...". */
el_status el_cuda_check(el_cu_result result, const char *doing, el_error *err);
/* Returns on failure, and needs an `err` in scope. */
#define EL_CUDA_TRY(call, doing) EL_TRY(el_cuda_check(call, doing, err))

/* EL_INVALID if the driver is too old. Touches no GPU. */
el_status el_cuda_check_driver(el_error *err);

/* Makes the GPU this thread's current one. el_cuda_gpu_deinit must follow even if this fails. */
el_status el_cuda_gpu_init(el_cuda_gpu *gpu, int index, const el_cuda_program *program,
                           el_error *err);
/* Accepts a zeroed one. None of its kernels may still be queued. */
void el_cuda_gpu_deinit(el_cuda_gpu *gpu);

#endif

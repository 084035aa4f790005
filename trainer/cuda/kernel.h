/* How our kernels are written, so that they can be tested without a GPU.
 *
 * A kernel NAME is a struct, el_NAME_args, and a function for one index, el_NAME_at, in a header
 * that both the C compiler and nvcc accept. Indices run in any order and at the same time, so none
 * may read what another writes. launch.cuh puts a grid around each function. */
#ifndef EL_CUDA_KERNEL_H
#define EL_CUDA_KERNEL_H

#include <cuda_runtime_api.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "common/base/machine.h"

#ifdef __cplusplus
#define EL_C_LINKAGE extern "C"
#else
#define EL_C_LINKAGE
#endif

/* el_launch_NAME queues indices 0 to count-1, of which there may be none. It copies `args`. */
#define EL_DECLARE_LAUNCHER(name)                                                                  \
    EL_C_LINKAGE cudaError_t el_launch_##name(cudaStream_t stream, const el_##name##_args *args,   \
                                              size_t count);

/* Indices may share a word only through these two: integer maxima and sums are the same in any
 * order. */
EL_DEVICE_FUNCTION void el_raise_to(uint32_t *shared, uint32_t value)
{
    /* A stale read is too low, which only costs a needless atomic. */
    if (value <= *(volatile uint32_t *)shared) return;
#ifdef __CUDA_ARCH__
    atomicMax(shared, value);
#else
    *shared = value;
#endif
}

EL_DEVICE_FUNCTION void el_add_to(uint64_t *shared, uint64_t value)
{
#ifdef __CUDA_ARCH__
    atomicAdd((unsigned long long *)shared, (unsigned long long)value);
#else
    *shared += value;
#endif
}

#endif

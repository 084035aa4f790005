/* Defines a kernel from a function for one index; see kernel.h. */
#ifndef EL_CUDA_GRID_CUH
#define EL_CUDA_GRID_CUH

#include "trainer/cuda/kernel.h"

#define EL_DEFINE_KERNEL(name)                                                                     \
    extern "C" __global__ void __launch_bounds__(EL_BLOCK_THREADS)                                 \
        name##_kernel(el_##name##_args args, size_t count)                                         \
    {                                                                                              \
        size_t stride = (size_t)gridDim.x * blockDim.x;                                            \
        for (size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride)     \
            el_##name##_at(&args, i);                                                              \
    }

#endif

/* Defines a kernel from a function for one index; see kernel.h. */
#ifndef EL_CUDA_GRID_CUH
#define EL_CUDA_GRID_CUH

#include "trainer/cuda/kernel.h"

/* Otherwise each thread may copy the arguments to memory, to index an array among them. */
#if __CUDA_ARCH__ >= 700
#define EL_IN_PLACE __grid_constant__
#else
#define EL_IN_PLACE
#endif

#define EL_DEFINE_KERNEL(name)                                                                     \
    extern "C" __global__ void __launch_bounds__(EL_BLOCK_THREADS)                                 \
        name##_kernel(const EL_IN_PLACE el_##name##_args args, size_t count)                       \
    {                                                                                              \
        size_t stride = (size_t)gridDim.x * blockDim.x;                                            \
        for (size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride)     \
            el_##name##_at(&args, i);                                                              \
    }

#endif

/* How our kernels are written, so that they can be tested without a GPU.
 *
 * A kernel NAME is a struct, el_NAME_args, and a function for one index, el_NAME_at, in a header
 * that both the C compiler and NVIDIA's accept. Indices run in any order and at the same time, so
 * none may read what another writes. grid.cuh puts a grid around each function. */
#ifndef EL_CUDA_KERNEL_H
#define EL_CUDA_KERNEL_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "common/base/machine.h"

enum { EL_BLOCK_THREADS = 256 };

/* For what a kernel calls with constants, or with values that must stay in registers. */
#ifdef __CUDACC__
#define EL_KERNEL_PART static __device__ __forceinline__
#else
#define EL_KERNEL_PART EL_LOOP_PART
#endif

#ifdef __CUDACC__
#define EL_DECLARE_KERNELS(program, list)
#else
#include "trainer/cuda/queue.h"

/* For each NAME of a list: el_launch_NAME, which queues indices 0 to count-1, of which there may be
 * none, and copies `args`. The queue's GPU must have loaded `program`. */
#define EL_DECLARE_KERNELS(program, list)                                                          \
    extern const el_cuda_program program;                                                          \
    enum { list(EL_KERNEL_NUMBER) };                                                               \
    list(EL_KERNEL_LAUNCHER)
#define EL_KERNEL_NUMBER(name) EL_KERNEL_##name,
#define EL_KERNEL_LAUNCHER(name)                                                                   \
    static inline el_cu_result el_launch_##name(const el_cuda_queue *queue,                        \
                                                const el_##name##_args *args, size_t count)        \
    {                                                                                              \
        return el_cuda_launch(queue, EL_KERNEL_##name, args, count);                               \
    }

/* Defines `program` from a list, and the image that the build has embedded as PROGRAM_image. */
#define EL_DEFINE_PROGRAM(program, list)                                                           \
    extern const unsigned char program##_image[];                                                  \
    static const char *const program##_names[] = {list(EL_KERNEL_NAME)};                           \
    const el_cuda_program program = {program##_image, program##_names, EL_COUNT(program##_names)}
#define EL_KERNEL_NAME(name) #name "_kernel",
#endif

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

/* All indices that reach one call must give it the same word. */
EL_DEVICE_FUNCTION void el_add_to(uint64_t *shared, uint64_t value)
{
#ifdef __CUDA_ARCH__
    /* One word takes about one atomic addition a clock, so a whole warp makes only one. */
    const unsigned whole_warp = ~0U;
    if (__activemask() == whole_warp) {
        for (unsigned distance = 16; distance > 0; distance /= 2)
            value += __shfl_down_sync(whole_warp, value, distance);
        if (threadIdx.x % 32 != 0) return;
    }
    if (value != 0) atomicAdd((unsigned long long *)shared, (unsigned long long)value);
#else
    *shared += value;
#endif
}

#endif

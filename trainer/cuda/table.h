/* Kernels that work on many tensors in one launch. The table of them travels as the kernel's
 * arguments, so nothing is uploaded, and nothing has to outlive the launch. */
#ifndef EL_CUDA_TABLE_H
#define EL_CUDA_TABLE_H

#include "trainer/cuda/kernel.h"

/* The sums' tables must fit the 4 KiB of arguments that CUDA 12.0 allows. The optimizer's is
 * larger, but is built with CUDA 13, which allows 32. */
enum { EL_TABLE_ROWS = 68 };

/* Each row has whole blocks of indices, so a warp never spans two. */
typedef struct {
    uint32_t count;
    uint32_t ends[EL_TABLE_ROWS]; /* in blocks */
} el_table;

EL_KERNEL_PART uint32_t el_table_find(const el_table *table, size_t i)
{
    uint32_t low = 0;
    for (uint32_t high = table->count - 1; low < high;) {
        uint32_t middle = (low + high) / 2;
        if (i / EL_BLOCK_THREADS < table->ends[middle])
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

/* Defines the kernel NAME from el_NAME_row, which is to do a row's items first, first + stride,
 * .... A row has a `count` of items, and gets an index for about every `per_index` of them. */
#define EL_TABLE_KERNEL(name, row_type, per_index)                                                 \
    typedef struct {                                                                               \
        el_table table;                                                                            \
        row_type rows[EL_TABLE_ROWS];                                                              \
    } el_##name##_args;                                                                            \
    enum { EL_ITEMS_PER_BLOCK_##name = (per_index)*EL_BLOCK_THREADS };                             \
    EL_DEVICE_FUNCTION void el_##name##_at(const el_##name##_args *a, size_t i)                    \
    {                                                                                              \
        uint32_t row = el_table_find(&a->table, i);                                                \
        size_t start = (size_t)(row > 0 ? a->table.ends[row - 1] : 0) * EL_BLOCK_THREADS;          \
        size_t end = (size_t)a->table.ends[row] * EL_BLOCK_THREADS;                                \
        row_type own = a->rows[row];                                                               \
        el_##name##_row(&own, i - start, end - start);                                             \
    }

#ifdef __CUDACC__
#define EL_TABLE_LAUNCHER(name, row_type)
#else
/* el_launch_NAME_rows queues any number of rows, in as few launches as hold them. */
#define EL_TABLE_LAUNCHER(name, row_type)                                                          \
    static inline el_cu_result el_launch_##name##_rows(const el_cuda_queue *queue,                 \
                                                       const row_type *rows, size_t count)         \
    {                                                                                              \
        el_cu_result result = EL_CU_SUCCESS;                                                       \
        for (size_t next = 0; next < count && result == EL_CU_SUCCESS;) {                          \
            el_##name##_args args = {0};                                                           \
            size_t blocks = 0;                                                                     \
            for (; next < count && args.table.count < EL_TABLE_ROWS; next++) {                     \
                if (rows[next].count == 0) continue;                                               \
                blocks += (rows[next].count - 1) / EL_ITEMS_PER_BLOCK_##name + 1;                  \
                args.rows[args.table.count] = rows[next];                                          \
                args.table.ends[args.table.count++] = (uint32_t)blocks;                            \
            }                                                                                      \
            result = el_launch_##name(queue, &args, blocks * EL_BLOCK_THREADS);                    \
        }                                                                                          \
        return result;                                                                             \
    }
#endif

#endif

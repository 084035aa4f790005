/* The kernels that keep each value in its place. */
#ifndef EL_BACKEND_CUDA_KERNELS_POINTWISE_H
#define EL_BACKEND_CUDA_KERNELS_POINTWISE_H

#include "trainer/backend/cuda/kernels/pack.h"
#include "trainer/backend/dropout.h"

/* ReLU and its gradient: keeps the values whose gates are not zero or below, so a NaN passes. */
EL_KERNEL_PART el_pack el_gated(el_pack values, el_pack gates)
{
    EL_EACH_LANE (j)
        values.lanes[j] = gates.lanes[j] <= 0 ? 0 : values.lanes[j];
    return values;
}

EL_KERNEL_PART el_pack el_sum_of(el_pack left, el_pack right)
{
    EL_EACH_LANE (j)
        left.lanes[j] += right.lanes[j];
    return left;
}

typedef struct {
    el_matrix m;
    void *out;
    const void *values, *gates;
} el_gate_args;

EL_KERNEL_PART void el_gate_strip(const el_gate_args *a, el_strip s)
{
    for (uint32_t row = s.part; row < a->m.rows; row += a->m.parts) {
        size_t at = el_strip_row(a->m, s, row);
        el_store(a->out, at, s.how,
                 el_gated(el_load(a->values, at, s.how), el_load(a->gates, at, s.how)));
    }
}
EL_STRIP_KERNEL(gate)

typedef struct {
    el_matrix m;
    void *out;
    const void *left, *right;
} el_add_args;

EL_KERNEL_PART void el_add_strip(const el_add_args *a, el_strip s)
{
    for (uint32_t row = s.part; row < a->m.rows; row += a->m.parts) {
        size_t at = el_strip_row(a->m, s, row);
        el_store(a->out, at, s.how,
                 el_sum_of(el_load(a->left, at, s.how), el_load(a->right, at, s.how)));
    }
}
EL_STRIP_KERNEL(add)

typedef struct {
    el_matrix m;
    void *values;
    const float *bias; /* [columns] */
} el_add_bias_args;

EL_KERNEL_PART void el_add_bias_strip(const el_add_bias_args *a, el_strip s)
{
    el_pack bias = el_load(a->bias, s.column, el_as_floats(s.how));
    for (uint32_t row = s.part; row < a->m.rows; row += a->m.parts) {
        size_t at = el_strip_row(a->m, s, row);
        el_store(a->values, at, s.how, el_sum_of(el_load(a->values, at, s.how), bias));
    }
}
EL_STRIP_KERNEL(add_bias)

/* Dropout and its gradient. */
typedef struct {
    el_matrix m;
    void *out;
    const void *values;
    const uint64_t *key; /* [1] */
    uint32_t pixels;     /* of a sample */
    float chance;
} el_drop_args;

EL_KERNEL_PART void el_drop_strip(const el_drop_args *a, el_strip s)
{
    for (uint32_t row = s.part; row < a->m.rows; row += a->m.parts) {
        size_t at = el_strip_row(a->m, s, row);
        size_t plain =
            ((size_t)(row / a->pixels) * a->m.columns + s.column) * a->pixels + row % a->pixels;
        el_pack pack = el_load(a->values, at, s.how);
        EL_EACH_LANE (j)
            pack.lanes[j] =
                el_drop_out(pack.lanes[j], a->chance, *a->key, plain + (size_t)j * a->pixels);
        el_store(a->out, at, s.how, pack);
    }
}
EL_STRIP_KERNEL(drop)

#endif

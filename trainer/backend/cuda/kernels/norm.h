/* The kernels of batch norm, with the addition and the ReLU after it.
 *
 * Two sums over each column are taken in stages: an index sums its own rows, `fold` sums those
 * parts in groups, and a last kernel sums the groups. Each stage has a fixed order, which follows
 * from the matrix's shape alone. */
#ifndef EL_BACKEND_CUDA_KERNELS_NORM_H
#define EL_BACKEND_CUDA_KERNELS_NORM_H

#include "trainer/backend/cuda/kernels/pointwise.h"

/* Parts of both sums. */
typedef struct {
    float *values; /* [count, 2, columns] */
    uint32_t count, columns;
} el_parts;

EL_KERNEL_PART void el_store_part(el_parts parts, el_strip s, el_pack first, el_pack second)
{
    size_t at = (size_t)s.part * 2 * parts.columns + s.column;
    el_store(parts.values, at, el_as_floats(s.how), first);
    el_store(parts.values, at + parts.columns, el_as_floats(s.how), second);
}

/* Of the parts first, first + stride, ...; the second sum's columns follow the first's. */
EL_KERNEL_PART double el_total_of(el_parts parts, size_t column, uint32_t first, uint32_t stride)
{
    double total = 0;
    /* With the count known, the loop is unrolled, and a load need not wait for the one before. */
    uint32_t count = (parts.count - first + stride - 1) / stride;
    for (uint32_t k = 0; k < count; k++)
        total += parts.values[(size_t)(first + k * stride) * 2 * parts.columns + column];
    return total;
}

/* An index for each value of `out`. */
typedef struct {
    el_parts out, parts;
} el_fold_args;

EL_DEVICE_FUNCTION void el_fold_at(const el_fold_args *a, size_t i)
{
    size_t width = (size_t)2 * a->parts.columns;
    a->out.values[i] = (float)el_total_of(a->parts, i % width, (uint32_t)(i / width), a->out.count);
}

/* Sums the values and their squares, less the first row's: around a large mean, plain squares would
 * lose a small variance. */
typedef struct {
    el_matrix m;
    const void *input;
    el_parts parts;
} el_sum_moments_args;

EL_KERNEL_PART void el_sum_moments_strip(const el_sum_moments_args *a, el_strip s)
{
    el_pack origin = el_load(a->input, s.column, s.how);
    el_pack sum = {{0}};
    el_pack squares = {{0}};
    for (uint32_t row = s.part; row < a->m.rows; row += a->m.parts) {
        el_pack x = el_load(a->input, el_strip_row(a->m, s, row), s.how);
        EL_EACH_LANE (j) {
            float distance = x.lanes[j] - origin.lanes[j];
            sum.lanes[j] += distance;
            squares.lanes[j] += distance * distance;
        }
    }
    el_store_part(a->parts, s, sum, squares);
}
EL_STRIP_KERNEL(sum_moments)

/* An index for each column, and each of the results is [columns]. */
typedef struct {
    el_matrix m;
    const void *input;
    el_parts parts;
    float *mean, *variance, *mean_again, *unbiased_variance;
} el_finish_moments_args;

EL_DEVICE_FUNCTION void el_finish_moments_at(const el_finish_moments_args *a, size_t c)
{
    double rows = a->m.rows;
    double shift = el_total_of(a->parts, c, 0, 1) / rows;
    double variance = el_total_of(a->parts, a->m.columns + c, 0, 1) / rows - shift * shift;
    if (variance < 0) variance = 0;
    a->mean[c] = a->mean_again[c] = (float)(el_load_one(a->input, c, a->m.bf16) + shift);
    a->variance[c] = (float)variance;
    a->unbiased_variance[c] = (float)(variance * rows / (rows - 1));
}

/* Each is [columns]. */
typedef struct {
    const float *mean, *variance, *weight, *bias;
    float epsilon;
} el_norm_tensors;

typedef struct {
    el_pack mean, scale, bias; /* the scale is the weight over the standard deviation */
} el_affine;

EL_KERNEL_PART el_affine el_affine_of(el_norm_tensors t, el_strip s)
{
    el_access how = el_as_floats(s.how);
    el_affine f = {el_load(t.mean, s.column, how), el_load(t.weight, s.column, how),
                   el_load(t.bias, s.column, how)};
    el_pack variance = el_load(t.variance, s.column, how);
    EL_EACH_LANE (j)
        f.scale.lanes[j] /= sqrtf(variance.lanes[j] + t.epsilon);
    return f;
}

EL_KERNEL_PART el_pack el_normalised(el_pack x, const el_affine *f)
{
    EL_EACH_LANE (j)
        x.lanes[j] = (x.lanes[j] - f->mean.lanes[j]) * f->scale.lanes[j] + f->bias.lanes[j];
    return x;
}

typedef struct {
    el_matrix m;
    el_norm_tensors tensors;
    void *out;
    const void *input, *addend; /* the second may be NULL */
    uint8_t *gates;             /* may be NULL */
    bool rectifies;
} el_normalise_args;

/* The ReLU's choices, for a backward pass that cannot make them again: a byte for each pack, with
 * a bit set for each lane that passed. That saves reading the output again. */
EL_KERNEL_PART size_t el_gates_at(el_matrix m, el_strip s, uint32_t row)
{
    return (size_t)row * el_packs_in(m.columns) + s.column / EL_PACK;
}

EL_KERNEL_PART uint32_t el_gates_of(el_pack y)
{
    uint32_t gates = 0;
    EL_EACH_LANE (j)
        gates |= (y.lanes[j] <= 0 ? 0U : 1U) << j;
    return gates;
}

/* In place of a tensor that is absent, these kernels read another one again and ignore it. That
 * costs no traffic, and leaves no branch between the loads. */
EL_KERNEL_PART void el_normalise_strip(const el_normalise_args *a, el_strip s)
{
    el_affine f = el_affine_of(a->tensors, s);
    const void *addends = a->addend ? a->addend : a->input;
    for (uint32_t row = s.part; row < a->m.rows; row += a->m.parts) {
        size_t at = el_strip_row(a->m, s, row);
        el_pack y = el_normalised(el_load(a->input, at, s.how), &f);
        el_pack addend = el_load(addends, at, s.how);
        EL_EACH_LANE (j)
            y.lanes[j] += a->addend ? addend.lanes[j] : 0;
        el_store(a->out, at, s.how, a->rectifies ? el_gated(y, y) : y);
        if (a->gates) a->gates[el_gates_at(a->m, s, row)] = (uint8_t)el_gates_of(y);
    }
}
EL_STRIP_KERNEL(normalise)

/* What both kernels of the backward pass read. */
typedef struct {
    el_norm_tensors tensors;
    const void *gradient; /* the output's; the rest may be NULL */
    const void *more_gradient, *input;
    const uint8_t *gates; /* without them, the ReLU's choice is made again from the input */
    void *gated;          /* gets the gradient that has passed the ReLU */
    bool rectifies;
} el_norm_return;

typedef struct {
    el_pack input, gradient;
} el_returning;

EL_KERNEL_PART el_returning el_pass_relu(const el_norm_return *r, const el_affine *f, el_matrix m,
                                         el_strip s, uint32_t row)
{
    size_t at = el_strip_row(m, s, row);
    el_access how = s.how;
    el_returning v = {el_load(r->input ? r->input : r->gradient, at, how),
                      el_load(r->gradient, at, how)};
    el_pack more = el_load(r->more_gradient ? r->more_gradient : r->gradient, at, how);
    uint32_t gates = r->gates ? r->gates[el_gates_at(m, s, row)] : 0;
    if (!r->gates) gates = el_gates_of(el_normalised(v.input, f));
    EL_EACH_LANE (j) {
        float gradient = v.gradient.lanes[j] + (r->more_gradient ? more.lanes[j] : 0);
        v.gradient.lanes[j] = r->rectifies && !(gates >> j & 1) ? 0 : gradient;
    }
    if (r->gated) el_store(r->gated, at, how, v.gradient);
    return v;
}

/* Sums the gradients, and their products with the input less its mean. */
typedef struct {
    el_matrix m;
    el_norm_return from;
    el_parts parts;
} el_sum_gradients_args;

EL_KERNEL_PART void el_sum_gradients_strip(const el_sum_gradients_args *a, el_strip s)
{
    el_affine f = el_affine_of(a->from.tensors, s);
    el_pack sum = {{0}};
    el_pack products = {{0}};
    for (uint32_t row = s.part; row < a->m.rows; row += a->m.parts) {
        el_returning v = el_pass_relu(&a->from, &f, a->m, s, row);
        sum = el_sum_of(sum, v.gradient);
        EL_EACH_LANE (j)
            products.lanes[j] += v.gradient.lanes[j] * (v.input.lanes[j] - f.mean.lanes[j]);
    }
    el_store_part(a->parts, s, sum, products);
}
EL_STRIP_KERNEL(sum_gradients)

/* The first of those sums alone, for a layer's own bias. */
typedef el_sum_moments_args el_sum_columns_args;

EL_KERNEL_PART void el_sum_columns_strip(const el_sum_columns_args *a, el_strip s)
{
    el_pack sum = {{0}};
    for (uint32_t row = s.part; row < a->m.rows; row += a->m.parts)
        sum = el_sum_of(sum, el_load(a->input, el_strip_row(a->m, s, row), s.how));
    el_store_part(a->parts, s, sum, sum);
}
EL_STRIP_KERNEL(sum_columns)

/* An index for each column. */
typedef struct {
    el_parts parts;
    float *bias_gradient;
    float *weight_gradient; /* NULL after sum_columns */
    const float *variance;
    float epsilon;
} el_finish_gradients_args;

EL_DEVICE_FUNCTION void el_finish_gradients_at(const el_finish_gradients_args *a, size_t c)
{
    a->bias_gradient[c] = (float)el_total_of(a->parts, c, 0, 1);
    if (!a->weight_gradient) return;
    double products = el_total_of(a->parts, a->parts.columns + c, 0, 1);
    a->weight_gradient[c] = (float)(products / sqrtf(a->variance[c] + a->epsilon));
}

/* An input moves its own output, and through the mean and the variance all of its channel's. */
typedef struct {
    el_matrix m;
    el_norm_return from;
    void *out;                                    /* may be NULL */
    const float *bias_gradient, *weight_gradient; /* NULL if the statistics are fixed */
} el_pass_back_args;

EL_KERNEL_PART void el_pass_back_strip(const el_pass_back_args *a, el_strip s)
{
    const el_norm_tensors *t = &a->from.tensors;
    el_affine f = el_affine_of(*t, s);
    el_pack by_mean = {{0}};
    el_pack by_variance = {{0}};
    if (a->bias_gradient) {
        el_pack variance = el_load(t->variance, s.column, el_as_floats(s.how));
        by_mean = el_load(a->bias_gradient, s.column, el_as_floats(s.how));
        by_variance = el_load(a->weight_gradient, s.column, el_as_floats(s.how));
        EL_EACH_LANE (j) {
            by_mean.lanes[j] /= (float)a->m.rows;
            by_variance.lanes[j] /= (float)a->m.rows * sqrtf(variance.lanes[j] + t->epsilon);
        }
    }
    for (uint32_t row = s.part; row < a->m.rows; row += a->m.parts) {
        el_returning v = el_pass_relu(&a->from, &f, a->m, s, row);
        EL_EACH_LANE (j) {
            float distance = v.input.lanes[j] - f.mean.lanes[j];
            float shared =
                a->bias_gradient ? by_mean.lanes[j] + distance * by_variance.lanes[j] : 0;
            v.gradient.lanes[j] = (v.gradient.lanes[j] - shared) * f.scale.lanes[j];
        }
        if (a->out) el_store(a->out, el_strip_row(a->m, s, row), s.how, v.gradient);
    }
}
EL_STRIP_KERNEL(pass_back)

#endif

/* The kernels of pooling. Each gathers a rectangle from the other side, so no two indices add into
 * one place. */
#ifndef EL_BACKEND_CUDA_KERNELS_POOLING_H
#define EL_BACKEND_CUDA_KERNELS_POOLING_H

#include "trainer/backend/cuda/kernels/pointwise.h"
#include "trainer/backend/window.h"

/* The matrix is `out`, with a part for each row. */
typedef struct {
    el_matrix m;
    void *out;          /* [batch, out_height, out_width, columns] */
    const void *values; /* [batch, height, width, columns] */
    float *winners;     /* as a max pool's output: which cell of its window each came from */
    uint32_t out_height, out_width, height, width;
    el_window down, across;
    bool forwards;
} el_pool_args;

typedef el_pool_args el_average_args, el_pick_args, el_pass_to_picked_args;

typedef struct {
    size_t y, x;
    el_span rows, columns; /* of `values` */
    size_t start;          /* of the pack in the sample's first pixel */
} el_patch;

EL_KERNEL_PART el_patch el_patch_of(const el_pool_args *a, el_strip s)
{
    el_patch p;
    p.x = s.part % a->out_width;
    p.y = s.part / a->out_width % a->out_height;
    p.rows = a->forwards ? el_window_inputs(a->down, p.y, a->height)
                         : el_window_outputs(a->down, p.y, a->height);
    p.columns = a->forwards ? el_window_inputs(a->across, p.x, a->width)
                            : el_window_outputs(a->across, p.x, a->width);
    p.start = el_strip_row(a->m, s, s.part / a->out_width / a->out_height * a->height * a->width);
    return p;
}

EL_KERNEL_PART size_t el_patch_at(const el_pool_args *a, el_patch p, size_t y, size_t x)
{
    return p.start + (y * a->width + x) * a->m.columns;
}

EL_KERNEL_PART float el_cell_of(const el_pool_args *a, size_t in_y, size_t in_x, size_t out_y,
                                size_t out_x)
{
    size_t down = in_y + a->down.padding - out_y * a->down.stride;
    size_t across = in_x + a->across.padding - out_x * a->across.stride;
    return (float)(uint32_t)(down * a->across.size + across);
}

/* Both ways. */
EL_KERNEL_PART void el_average_strip(const el_pool_args *a, el_strip s)
{
    el_patch p = el_patch_of(a, s);
    el_pack sum = {{0}};
    for (size_t y = p.rows.start; y < p.rows.end; y++)
        for (size_t x = p.columns.start; x < p.columns.end; x++)
            sum = el_sum_of(sum, el_load(a->values, el_patch_at(a, p, y, x), s.how));
    EL_EACH_LANE (j)
        sum.lanes[j] /= (float)(a->down.size * a->across.size);
    el_store(a->out, el_strip_row(a->m, s, s.part), s.how, sum);
}
EL_STRIP_KERNEL(average)

/* Writes the maxima to `out`, or else where they were to `winners`. A NaN wins. */
EL_KERNEL_PART void el_pick_strip(const el_pool_args *a, el_strip s)
{
    el_patch p = el_patch_of(a, s);
    el_pack best;
    el_pack winners;
    EL_EACH_LANE (j) {
        best.lanes[j] = -INFINITY;
        winners.lanes[j] = el_cell_of(a, p.rows.start, p.columns.start, p.y, p.x);
    }
    for (size_t y = p.rows.start; y < p.rows.end; y++)
        for (size_t x = p.columns.start; x < p.columns.end; x++) {
            el_pack next = el_load(a->values, el_patch_at(a, p, y, x), s.how);
            float cell = el_cell_of(a, y, x, p.y, p.x);
            EL_EACH_LANE (j) {
                bool wins = next.lanes[j] > best.lanes[j] || isnan(next.lanes[j]);
                best.lanes[j] = wins ? next.lanes[j] : best.lanes[j];
                winners.lanes[j] = wins ? cell : winners.lanes[j];
            }
        }
    size_t at = el_strip_row(a->m, s, s.part);
    if (a->out)
        el_store(a->out, at, s.how, best);
    else
        el_store(a->winners, at, el_as_floats(s.how), winners);
}
EL_STRIP_KERNEL(pick)

/* A max pool's gradient. */
EL_KERNEL_PART void el_pass_to_picked_strip(const el_pool_args *a, el_strip s)
{
    el_patch p = el_patch_of(a, s);
    el_pack sum = {{0}};
    for (size_t y = p.rows.start; y < p.rows.end; y++)
        for (size_t x = p.columns.start; x < p.columns.end; x++) {
            size_t at = el_patch_at(a, p, y, x);
            el_pack gradient = el_load(a->values, at, s.how);
            el_pack winners = el_load(a->winners, at, el_as_floats(s.how));
            float cell = el_cell_of(a, p.y, p.x, y, x);
            EL_EACH_LANE (j)
                sum.lanes[j] += winners.lanes[j] == cell ? gradient.lanes[j] : 0;
        }
    el_store(a->out, el_strip_row(a->m, s, s.part), s.how, sum);
}
EL_STRIP_KERNEL(pass_to_picked)

#endif

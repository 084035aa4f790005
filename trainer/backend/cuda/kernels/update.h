/* The kernels of the optimizers. */
#ifndef EL_BACKEND_CUDA_KERNELS_UPDATE_H
#define EL_BACKEND_CUDA_KERNELS_UPDATE_H

#include "trainer/backend/update.h"
#include "trainer/cuda/table.h"

enum { EL_UPDATES_PER_INDEX = 4 };

/* Clipping, weight decay, momentum and the update in one pass. */
EL_KERNEL_PART float el_updated(const el_update *u, size_t i)
{
    if (u->rule == EL_TRACK) return el_track_statistic(u->weights[i], u->gradient[i]);
    float gradient = u->gradient_scale * u->gradient[i];
    if (u->rule == EL_ADAMW)
        return el_adamw_step(u->adamw, u->weights[i], &u->first[i], &u->second[i], gradient);
    if (u->sgd.momentum == 0) return el_sgd_plain(u->sgd, u->weights[i], gradient);
    return el_sgd_with_momentum(u->sgd, u->weights[i], &u->first[i], gradient);
}

EL_KERNEL_PART void el_update_row(const el_update *u, size_t first, size_t stride)
{
    for (size_t i = first; i < u->count; i += stride)
        u->weights[i] = el_updated(u, i);
}
EL_TABLE_KERNEL(update, el_update, EL_UPDATES_PER_INDEX)

/* An index for each of the EL_SQUARE_PARTS. */
typedef struct {
    double *parts;
    const float *values;
    size_t count;
} el_sum_squares_args;

EL_DEVICE_FUNCTION void el_sum_squares_at(const el_sum_squares_args *a, size_t part)
{
    double sum = 0;
    for (size_t i = part; i < a->count; i += EL_SQUARE_PARTS)
        sum += (double)a->values[i] * a->values[i];
    a->parts[part] = sum;
}

#endif

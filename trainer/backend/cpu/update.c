#include <string.h>

#include "trainer/backend/cpu/ops.h"

EL_VECTOR_LOOP static void descend(el_sgd sgd, float *restrict weights,
                                   const float *restrict gradient, float scale, size_t count)
{
    for (size_t i = 0; i < count; i++)
        weights[i] = el_sgd_plain(sgd, weights[i], scale * gradient[i]);
}

EL_VECTOR_LOOP static void descend_with_momentum(el_sgd sgd, float *restrict weights,
                                                 float *restrict velocity,
                                                 const float *restrict gradient, float scale,
                                                 size_t count)
{
    for (size_t i = 0; i < count; i++)
        weights[i] = el_sgd_with_momentum(sgd, weights[i], &velocity[i], scale * gradient[i]);
}

EL_VECTOR_LOOP static void adapt(el_adamw adamw, float *restrict weights, float *restrict first,
                                 float *restrict second, const float *restrict gradient,
                                 float scale, size_t count)
{
    for (size_t i = 0; i < count; i++)
        weights[i] = el_adamw_step(adamw, weights[i], &first[i], &second[i], scale * gradient[i]);
}

static void apply(const el_update *u)
{
    switch (u->rule) {
    case EL_SGD:
        if (u->sgd.momentum == 0)
            descend(u->sgd, u->weights, u->gradient, u->gradient_scale, u->count);
        else
            descend_with_momentum(u->sgd, u->weights, u->first, u->gradient, u->gradient_scale,
                                  u->count);
        break;
    case EL_ADAMW:
        adapt(u->adamw, u->weights, u->first, u->second, u->gradient, u->gradient_scale, u->count);
        break;
    case EL_TRACK:
        for (size_t i = 0; i < u->count; i++)
            u->weights[i] = el_track_statistic(u->weights[i], u->gradient[i]);
        break;
    }
}

el_status el_cpu_update(el_lane *lane, const el_update *updates, size_t count, el_error *err)
{
    (void)lane, (void)err;
    for (size_t i = 0; i < count; i++)
        apply(&updates[i]);
    return EL_OK;
}

EL_VECTOR_LOOP static void add_squares(double *restrict parts, const float *restrict values,
                                       size_t count)
{
    for (size_t i = 0; i < count; i++)
        parts[i] += (double)values[i] * values[i];
}

el_status el_cpu_sum_squares(el_lane *lane, double *parts, const float *values, size_t count,
                             el_error *err)
{
    (void)lane, (void)err;
    memset(parts, 0, EL_SQUARE_PARTS * sizeof *parts);
    for (size_t first = 0; first < count; first += EL_SQUARE_PARTS)
        add_squares(parts, values + first, EL_MIN(count - first, (size_t)EL_SQUARE_PARTS));
    return EL_OK;
}

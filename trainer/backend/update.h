/* How a committed step changes one value. Every rank does this to its own replica, so all back ends
 * must agree to the last bit: they share this code, and compile it without fused multiply-adds. */
#ifndef EL_BACKEND_UPDATE_H
#define EL_BACKEND_UPDATE_H

#include <float.h>
#include <math.h>
#include <stdbool.h>

#include "common/base/machine.h"

/* PyTorch's rule, without dampening. */
typedef struct {
    float rate, momentum, weight_decay;
    bool nesterov;
} el_sgd;

/* PyTorch's AdamW, with all that is the same for a whole tensor worked out beforehand. */
typedef struct {
    float shrink;              /* 1 - rate * weight decay */
    float first_share;         /* 1 - beta1 */
    float beta2, second_share; /* beta2, and 1 - beta2 */
    float step_size;           /* rate / (1 - beta1 ^ step) */
    float root_correction;     /* sqrt(1 - beta2 ^ step) */
    float epsilon;
} el_adamw;

/* EL_TRACK moves a batch norm's running statistic, as `weights`, toward the `gradient`. */
typedef enum { EL_SGD, EL_ADAMW, EL_TRACK } el_update_rule;

/* One parameter's tensors, in back-end memory, and what to do with them. */
typedef struct {
    float *weights;
    /* The optimizer's moving averages, which start as zeros: none for plain SGD, the first with
     * momentum, and both for AdamW. */
    float *first, *second;
    const float *gradient;
    size_t count;
    float gradient_scale; /* below 1 when the gradients are clipped */
    el_update_rule rule;
    union {
        el_sgd sgd;
        el_adamw adamw;
    };
} el_update;

/* A sum of squares is kept in this many parts, of which part p adds up the values p, p + PARTS and
 * so on, in that order. That fixes its rounding, and leaves a GPU enough to do side by side. */
enum { EL_SQUARE_PARTS = 1 << 14 };

/* A value that decays would stay denormal for ever, which is slow on a CPU. Processors' own modes
 * for flushing differ from each other at the edges. */
EL_DEVICE_FUNCTION float el_flush_denormal(float value)
{
    return fabsf(value) < FLT_MIN ? 0 : value;
}

/* These three give the new weight. */
EL_DEVICE_FUNCTION float el_sgd_plain(el_sgd sgd, float weight, float gradient)
{
    return el_flush_denormal(weight - sgd.rate * (gradient + sgd.weight_decay * weight));
}

EL_DEVICE_FUNCTION float el_sgd_with_momentum(el_sgd sgd, float weight, float *velocity,
                                              float gradient)
{
    float slope = gradient + sgd.weight_decay * weight;
    float moved = el_flush_denormal(sgd.momentum * *velocity + slope);
    *velocity = moved;
    float ahead = slope + sgd.momentum * moved;
    return el_flush_denormal(weight - sgd.rate * (sgd.nesterov ? ahead : moved));
}

EL_DEVICE_FUNCTION float el_adamw_step(el_adamw adamw, float weight, float *first, float *second,
                                       float gradient)
{
    float mean = el_flush_denormal(*first + adamw.first_share * (gradient - *first));
    float square =
        el_flush_denormal(adamw.beta2 * *second + adamw.second_share * gradient * gradient);
    *first = mean;
    *second = square;
    float spread = sqrtf(square) / adamw.root_correction + adamw.epsilon;
    return el_flush_denormal(adamw.shrink * weight - adamw.step_size * (mean / spread));
}

/* Batch norm's running mean or variance, at PyTorch's momentum of 0.1. */
EL_DEVICE_FUNCTION float el_track_statistic(float running, float measured)
{
    return el_flush_denormal(0.9F * running + 0.1F * measured);
}

#endif

/* Dropout of one value. Its fate follows from its place in plain order, so every back end drops the
 * same values, and the backward pass needs no stored mask. */
#ifndef EL_BACKEND_DROPOUT_H
#define EL_BACKEND_DROPOUT_H

#include "common/base/random.h"

/* `chance` is below 1. A dropped NaN stays a NaN, as in PyTorch. */
EL_DEVICE_FUNCTION float el_drop_out(float value, float chance, uint64_t key, size_t plain_index)
{
    float draw = (float)(el_random_inline(key, plain_index) >> 40) / (1 << 24);
    return value * (draw < chance ? 0 : 1 / (1 - chance));
}

#endif

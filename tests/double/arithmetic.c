#include "arithmetic.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "common/base/machine.h"

EL_VECTOR_LOOP static void add_rows(float *restrict sums, const float *factors, size_t factor_step,
                                    const float *restrict b, size_t depth, size_t columns)
{
    size_t d = 0;
    /* Four rows a pass save loads and stores, and add in the same order as one would. */
    for (; d + 4 <= depth; d += 4, b += 4 * columns) {
        float f0 = factors[d * factor_step];
        float f1 = factors[(d + 1) * factor_step];
        float f2 = factors[(d + 2) * factor_step];
        float f3 = factors[(d + 3) * factor_step];
        for (size_t j = 0; j < columns; j++)
            sums[j] = sums[j] + f0 * b[j] + f1 * b[columns + j] + f2 * b[2 * columns + j] +
                      f3 * b[3 * columns + j];
    }
    for (; d < depth; d++, b += columns) {
        float factor = factors[d * factor_step];
        for (size_t j = 0; j < columns; j++)
            sums[j] += factor * b[j];
    }
}

void double_multiply_add(float *c, double_matrix a, const float *b, size_t rows, size_t depth,
                         size_t columns)
{
    for (size_t i = 0; i < rows; i++)
        add_rows(c + i * columns, a.values + i * a.row_step, a.column_step, b, depth, columns);
}

void double_gather(float *out, const float *values, const int *places, size_t count)
{
    for (size_t i = 0; i < count; i++)
        out[i] = places[i] < 0 ? 0 : values[places[i]];
}

void double_scatter_add(float *out, const float *values, const int *places, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (places[i] >= 0) out[places[i]] += values[i];
}

void double_round_to_tf32(float *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(values[i])) continue;
        uint32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        bits = (bits + 0x1000U) & ~0x1fffU;
        memcpy(&values[i], &bits, sizeof bits);
    }
}

/* By arithmetic rather than on the bits, so that it shares no mistake with the product's. */
uint16_t double_to_bf16(float value)
{
    int exponent = 0;
    float fraction = frexpf(value, &exponent);
    value = ldexpf(rintf(256 * fraction), exponent - 8);
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (uint16_t)(bits >> 16);
}

float double_from_bf16(uint16_t value)
{
    uint32_t bits = (uint32_t)value << 16;
    float wide;
    memcpy(&wide, &bits, sizeof wide);
    return wide;
}

void double_transpose(float *plain, void *channels_last, size_t count, size_t channels,
                      size_t pixels, bool bf16, bool to_last)
{
    uint16_t *halves = channels_last;
    float *floats = channels_last;
    for (size_t n = 0, i = 0; n < count; n++)
        for (size_t pixel = 0; pixel < pixels; pixel++)
            for (size_t c = 0; c < channels; c++, i++) {
                float *value = &plain[(n * channels + c) * pixels + pixel];
                if (!to_last)
                    *value = bf16 ? double_from_bf16(halves[i]) : floats[i];
                else if (bf16)
                    halves[i] = double_to_bf16(*value);
                else
                    floats[i] = *value;
            }
}

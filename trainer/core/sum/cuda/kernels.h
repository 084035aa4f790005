/* The kernels of the exact sums. They give the same bits as the host's loops, so CPU and GPU ranks
 * can share a sum. */
#ifndef EL_CORE_SUM_CUDA_KERNELS_H
#define EL_CORE_SUM_CUDA_KERNELS_H

#include "trainer/core/sum/checksum.h"
#include "trainer/cuda/kernel.h"

EL_DEVICE_FUNCTION uint32_t el_magnitude_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits & INT32_MAX;
}

/* Index i takes the values i, i + stride, ..., so that few of them contend for the peak. Launch
 * `stride` indices. */
typedef struct {
    int64_t *sums;       /* [count] */
    const float *values; /* [count] */
    uint32_t *peak;      /* [1] */
    size_t count, stride;
    double factor;
} el_accumulate_args;

EL_DEVICE_FUNCTION void el_accumulate_at(const el_accumulate_args *a, size_t first)
{
    uint32_t largest = 0;
    for (size_t i = first; i < a->count; i += a->stride) {
        float value = a->values[i];
        uint32_t magnitude = el_magnitude_bits(value);
        if (magnitude > largest) largest = magnitude;
        /* A value out of range adds garbage, but shows in the peak. */
        uint64_t addend = (uint64_t)llrint((double)value * a->factor);
        a->sums[i] = (int64_t)((uint64_t)a->sums[i] + addend);
    }
    el_raise_to(a->peak, largest);
}

/* Strided in the same way. */
typedef struct {
    uint32_t *peak;      /* [1] */
    const float *values; /* [count] */
    size_t count, stride;
} el_find_peak_args;

EL_DEVICE_FUNCTION void el_find_peak_at(const el_find_peak_args *a, size_t first)
{
    uint32_t largest = 0;
    for (size_t i = first; i < a->count; i += a->stride) {
        uint32_t magnitude = el_magnitude_bits(a->values[i]);
        if (magnitude > largest) largest = magnitude;
    }
    el_raise_to(a->peak, largest);
}

/* An index for each value. */
typedef struct {
    float *out;
    const int64_t *sums;
    double factor;
} el_to_float_args;

EL_DEVICE_FUNCTION void el_to_float_at(const el_to_float_args *a, size_t i)
{
    a->out[i] = (float)((double)a->sums[i] * a->factor);
}

/* Strided as el_accumulate_args is, over the words. */
typedef struct {
    uint64_t *total; /* [1] */
    const uint8_t *memory;
    size_t bytes, stride;
    uint32_t key;
} el_checksum_args;

EL_DEVICE_FUNCTION void el_checksum_at(const el_checksum_args *a, size_t first)
{
    bool aligned = (uintptr_t)a->memory % 4 == 0;
    uint64_t sum = 0;
    for (size_t i = first; 4 * i < a->bytes; i += a->stride) {
        uint32_t word = aligned && 4 * i + 4 <= a->bytes ? ((const uint32_t *)a->memory)[i]
                                                         : el_checksum_word(a->memory, a->bytes, i);
        sum += (uint64_t)word * el_checksum_weight(a->key, i);
    }
    el_add_to(a->total, sum);
}

#define EL_SUM_KERNELS(X) X(accumulate) X(find_peak) X(to_float) X(checksum)
EL_SUM_KERNELS(EL_DECLARE_LAUNCHER)

#endif

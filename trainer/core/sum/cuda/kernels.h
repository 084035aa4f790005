/* The kernels of the exact sums. They give the same bits as the host's loops, so CPU and GPU ranks
 * can share a sum. After a change here, `./run ptx` brings kernels.ptx up to date. */
#ifndef EL_CORE_SUM_CUDA_KERNELS_H
#define EL_CORE_SUM_CUDA_KERNELS_H

#include "trainer/core/sum/checksum.h"
#include "trainer/core/sum/totals.h"
#include "trainer/cuda/kernel.h"

/* For the strided kernels; more where each thread ends in an atomic addition to one word. */
enum {
    EL_VALUES_PER_THREAD = 8,
    EL_COUNTED_VALUES_PER_THREAD = 256,
    EL_CHECKSUM_BYTES_PER_THREAD = 256
};

EL_DEVICE_FUNCTION uint32_t el_magnitude_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits & INT32_MAX;
}

/* Index i takes the values i, i + stride, ..., so that few of them contend for the peak. Launch
 * `stride` indices. */
typedef struct {
    el_totals sums;      /* [count] */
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
        uint32_t carry = el_add_to_low_word(&a->sums.low[i], addend);
        if (carry != 0) a->sums.high[i] += carry;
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

/* An index for each value. */
typedef struct {
    float *out;
    el_totals sums; /* the high words may be NULL */
    double factor;
} el_words_to_float_args;

EL_DEVICE_FUNCTION void el_words_to_float_at(const el_words_to_float_args *a, size_t i)
{
    int64_t total = el_join_words(a->sums.low[i], a->sums.high ? a->sums.high[i] : 0);
    a->out[i] = (float)((double)total * a->factor);
}

/* An index for each value. */
typedef struct {
    int64_t *out;
    el_totals sums;
} el_join_words_args;

EL_DEVICE_FUNCTION void el_join_words_at(const el_join_words_args *a, size_t i)
{
    a->out[i] = el_join_words(a->sums.low[i], a->sums.high[i]);
}

/* Strided as el_accumulate_args is. */
typedef struct {
    uint64_t *nonzero, *small; /* [1] each */
    const float *values;       /* [count] */
    size_t count, stride;
    float limit;
} el_count_values_args;

EL_DEVICE_FUNCTION void el_count_values_at(const el_count_values_args *a, size_t first)
{
    uint64_t nonzero = 0;
    uint64_t small = 0;
    for (size_t i = first; i < a->count; i += a->stride) {
        uint32_t magnitude = el_magnitude_bits(a->values[i]);
        nonzero += magnitude != 0;
        small += magnitude != 0 && magnitude < el_magnitude_bits(a->limit);
    }
    el_add_to(a->nonzero, nonzero);
    el_add_to(a->small, small);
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

#define EL_SUM_KERNELS(X)                                                                          \
    X(accumulate)                                                                                  \
    X(find_peak) X(to_float) X(words_to_float) X(join_words) X(count_values) X(checksum)
EL_DECLARE_KERNELS(el_sum_program, EL_SUM_KERNELS)

#endif

/* The kernels of the exact sums. They give the same bits as the host's loops, so CPU and GPU ranks
 * can share a sum. After a change here, `./run ptx` brings kernels.ptx up to date. */
#ifndef EL_CORE_SUM_CUDA_KERNELS_H
#define EL_CORE_SUM_CUDA_KERNELS_H

#include "trainer/core/sum/checksum.h"
#include "trainer/core/sum/rows.h"
#include "trainer/cuda/table.h"

/* An index takes several values, so that few contend for a peak; and more where each warp ends in
 * an atomic addition to one word. */
enum { EL_VALUES_PER_INDEX = 8, EL_COUNTED_PER_INDEX = 64, EL_HASHED_BYTES_PER_INDEX = 256 };

EL_KERNEL_PART uint32_t el_magnitude_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits & INT32_MAX;
}

EL_KERNEL_PART void el_accumulate_row(const el_addition *a, size_t first, size_t stride)
{
    uint32_t largest = 0;
    for (size_t i = first; i < a->count; i += stride) {
        float value = a->values[i];
        uint32_t magnitude = el_magnitude_bits(value);
        if (magnitude > largest) largest = magnitude;
        /* A value out of range adds garbage, but shows in the peak. */
        uint64_t addend = (uint64_t)llrint((double)value * a->factor);
        uint32_t carry = el_add_to_low_word(&a->sums.low[i], addend);
        if (carry != 0) a->sums.high[i] += carry;
    }
    el_raise_to(a->peak, el_boosted_peak(largest, a->boost));
}
EL_TABLE_KERNEL(accumulate, el_addition, EL_VALUES_PER_INDEX)

/* Index i takes the values i, i + stride, .... Launch `stride` indices. */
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

EL_KERNEL_PART int64_t el_total_in(const el_conversion *c, size_t i)
{
    if (c->kind == EL_SUMS_TO_FLOAT) return ((const int64_t *)c->in)[i];
    return el_join_words(((const uint32_t *)c->in)[i], c->high ? c->high[i] : 0);
}

EL_KERNEL_PART void el_convert_row(const el_conversion *c, size_t first, size_t stride)
{
    for (size_t i = first; i < c->count; i += stride)
        if (c->kind == EL_COPY_WORDS)
            ((uint32_t *)c->out)[i] = ((const uint32_t *)c->in)[i];
        else if (c->kind == EL_JOIN_WORDS)
            ((int64_t *)c->out)[i] = el_total_in(c, i);
        else if (c->kind == EL_SCALE_FLOATS)
            ((float *)c->out)[i] = (float)((double)((const float *)c->in)[i] * c->factor);
        else
            ((float *)c->out)[i] = (float)((double)el_total_in(c, i) * c->factor);
}
EL_TABLE_KERNEL(convert, el_conversion, EL_VALUES_PER_INDEX)

EL_KERNEL_PART void el_count_values_row(const el_counting *c, size_t first, size_t stride)
{
    uint64_t nonzero = 0;
    uint64_t small = 0;
    for (size_t i = first; i < c->count; i += stride) {
        uint32_t magnitude = el_magnitude_bits(c->values[i]);
        nonzero += magnitude != 0;
        small += magnitude != 0 && magnitude < el_magnitude_bits(c->limit);
    }
    el_add_to(c->nonzero, nonzero);
    el_add_to(c->small, small);
}
EL_TABLE_KERNEL(count_values, el_counting, EL_COUNTED_PER_INDEX)

/* Its indices go by words. */
EL_KERNEL_PART void el_checksum_row(const el_hashing *h, size_t first, size_t stride)
{
    size_t whole = (uintptr_t)h->memory % 4 == 0 ? h->count / 4 : 0;
    uint64_t sum = 0;
    size_t i = first;
    for (; i < whole; i += stride)
        sum += (uint64_t)((const uint32_t *)h->memory)[i] * el_checksum_weight(h->key, i);
    for (; 4 * i < h->count; i += stride)
        sum += (uint64_t)el_checksum_word(h->memory, h->count, i) * el_checksum_weight(h->key, i);
    el_add_to(h->total, sum);
}
EL_TABLE_KERNEL(checksum, el_hashing, EL_HASHED_BYTES_PER_INDEX)

#define EL_SUM_KERNELS(X) X(accumulate) X(find_peak) X(convert) X(count_values) X(checksum)
EL_DECLARE_KERNELS(el_sum_program, EL_SUM_KERNELS)
EL_TABLE_LAUNCHER(accumulate, el_addition)
EL_TABLE_LAUNCHER(convert, el_conversion)
EL_TABLE_LAUNCHER(count_values, el_counting)
EL_TABLE_LAUNCHER(checksum, el_hashing)

#endif

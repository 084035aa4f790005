/* A device's work on one tensor. It takes many such rows at once, which a GPU does in one launch,
 * so no two rows of a call may write the same values. Kernels use these types too. */
#ifndef EL_CORE_SUM_ROWS_H
#define EL_CORE_SUM_ROWS_H

#include <string.h>

#include "trainer/core/sum/totals.h"

/* A peak from this one up is an infinity or a NaN. */
enum { EL_INFINITY_BITS = 0x7f800000 };

/* sums[i] += values[i] x factor, rounded to the nearest even integer. Raises *peak to the largest
 * bit pattern of any |values[i]| x boost; that orders floats, with NaN above infinity. */
typedef struct {
    el_totals sums;
    const float *values;
    size_t count;
    double factor;
    uint32_t *peak;
    double boost; /* how many times heavier the addend is than its samples */
} el_addition;

/* Rounded up, so that it still bounds each product. */
EL_DEVICE_FUNCTION uint32_t el_boosted_peak(uint32_t peak, double boost)
{
    if (boost == 1 || peak == 0 || peak >= EL_INFINITY_BITS) return peak;
    float magnitude;
    memcpy(&magnitude, &peak, sizeof magnitude);
    magnitude = (float)((double)magnitude * boost);
    memcpy(&peak, &magnitude, sizeof peak);
    return peak + (peak < EL_INFINITY_BITS);
}

typedef enum {
    EL_COPY_WORDS,     /* of 32 bits, whatever they hold */
    EL_JOIN_WORDS,     /* low and high ones, to 64 bits */
    EL_WORDS_TO_FLOAT, /* their total x factor, in double precision; without high ones, those are 0
                        */
    EL_SUMS_TO_FLOAT,  /* the same from 64 bits */
    EL_SCALE_FLOATS,   /* the same from floats, which may be those of `out` */
} el_conversion_kind;

typedef struct {
    el_conversion_kind kind;
    void *out;
    const void *in;
    const uint32_t *high;
    size_t count;
    double factor;
} el_conversion;

/* Adds how many values are not zero, and how many of those have a magnitude below `limit`. */
typedef struct {
    uint64_t *nonzero, *small;
    const float *values;
    size_t count;
    float limit;
} el_counting;

/* Adds each little-endian 32-bit word of `count` bytes, padded with zeros, times its
 * el_checksum_weight to *total. Rows may share that. */
typedef struct {
    uint64_t *total;
    const uint8_t *memory;
    size_t count;
    uint32_t key;
} el_hashing;

#endif

/* 64-bit totals, kept as two arrays of words: each is its high word times 2^32 plus its low word,
 * both taken as signed. While a total stays within 32 bits its high word is 0, and is neither read
 * nor written. So a narrow tensor costs the memory traffic of a float sum, and on the host no more
 * memory; and nothing is lost if it overflows. Kernels use these functions too. */
#ifndef EL_CORE_SUM_TOTALS_H
#define EL_CORE_SUM_TOTALS_H

#include <stdint.h>

#include "common/base/machine.h"

typedef struct {
    uint32_t *low, *high;
} el_totals;

/* Returns what the high word has to gain. */
EL_DEVICE_FUNCTION uint32_t el_add_to_low_word(uint32_t *low, uint64_t addend)
{
    uint64_t total = (uint64_t)(int64_t)(int32_t)*low + addend;
    *low = (uint32_t)total;
    return (uint32_t)((total + 0x80000000U) >> 32);
}

EL_DEVICE_FUNCTION int64_t el_join_words(uint32_t low, uint32_t high)
{
    return (int64_t)(((uint64_t)high << 32) + (uint64_t)(int64_t)(int32_t)low);
}

#endif

/* A checksum that any device can compute at the speed of its memory, in any order: a sum of words
 * times weights. The weights are odd, so no change within one word goes unseen. */
#ifndef EL_CORE_SUM_CHECKSUM_H
#define EL_CORE_SUM_CHECKSUM_H

#include <stdint.h>

#include "common/base/machine.h"

EL_DEVICE_FUNCTION uint32_t el_checksum_weight(uint32_t key, size_t word)
{
    return (key + (uint32_t)word * 0x9e3779b2U) | 1;
}

/* For a word that may be unaligned, or cut short by the end. */
EL_DEVICE_FUNCTION uint32_t el_checksum_word(const uint8_t *memory, size_t bytes, size_t word)
{
    uint32_t value = 0;
    for (size_t i = 0; i < 4 && 4 * word + i < bytes; i++)
        value |= (uint32_t)memory[4 * word + i] << 8 * i;
    return value;
}

#endif

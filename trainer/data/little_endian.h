/* Integers in file formats, at any alignment. */
#ifndef EL_DATA_LITTLE_ENDIAN_H
#define EL_DATA_LITTLE_ENDIAN_H

#include <stddef.h>
#include <stdint.h>

/* Of up to 4 bytes. */
static inline uint32_t el_little_endian(const uint8_t *bytes, size_t count)
{
    uint32_t value = 0;
    while (count-- > 0)
        value = value << 8 | bytes[count];
    return value;
}

#endif

/* Eight neighbouring channels of an activation, which a thread moves 16 bytes at a time. In memory
 * they are floats or bf16, and in registers always floats. */
#ifndef EL_BACKEND_CUDA_KERNELS_PACK_H
#define EL_BACKEND_CUDA_KERNELS_PACK_H

#include "trainer/cuda/kernel.h"

enum { EL_PACK = 8 };

typedef struct {
    float lanes[EL_PACK];
} el_pack;

/* Loops over the lanes always go to the end, so that a pack stays in registers. */
#define EL_EACH_LANE(j) for (uint32_t j = 0; (j) < EL_PACK; (j)++)

typedef struct {
    bool bf16;
    bool is_whole;   /* it has all lanes, and is aligned to 16 bytes */
    uint32_t length; /* the lanes that exist; the others read as zeros */
} el_access;

typedef struct __attribute__((aligned(16), may_alias)) {
    uint32_t words[4];
} el_16_bytes;

EL_KERNEL_PART float el_float_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

EL_KERNEL_PART uint32_t el_bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* To the nearest, and from a tie to the even one. */
EL_KERNEL_PART uint32_t el_bf16_of(float value)
{
    uint32_t bits = el_bits_of(value);
    /* The carry would turn the GPU's own NaN, whose fraction is all ones, into a zero. */
    return isnan(value) ? 0x7fc0U : (bits + 0x7fffU + (bits >> 16 & 1)) >> 16;
}

EL_KERNEL_PART float el_load_one(const void *values, size_t at, bool bf16)
{
    return bf16 ? el_float_of((uint32_t)((const uint16_t *)values)[at] << 16)
                : ((const float *)values)[at];
}

EL_KERNEL_PART void el_store_one(void *values, size_t at, bool bf16, float value)
{
    if (bf16)
        ((uint16_t *)values)[at] = (uint16_t)el_bf16_of(value);
    else
        ((float *)values)[at] = value;
}

EL_KERNEL_PART el_pack el_load(const void *values, size_t at, el_access how)
{
    el_pack pack;
    if (!how.is_whole) {
        EL_EACH_LANE (j)
            pack.lanes[j] = j < how.length ? el_load_one(values, at + j, how.bf16) : 0;
    } else if (how.bf16) {
        el_16_bytes raw = ((const el_16_bytes *)values)[at / 8];
        EL_EACH_LANE (j)
            pack.lanes[j] =
                el_float_of(j % 2 ? raw.words[j / 2] & 0xffff0000U : raw.words[j / 2] << 16);
    } else {
        const el_16_bytes *from = (const el_16_bytes *)values + at / 4;
        el_16_bytes raw[2] = {from[0], from[1]};
        EL_EACH_LANE (j)
            pack.lanes[j] = el_float_of(raw[j / 4].words[j % 4]);
    }
    return pack;
}

EL_KERNEL_PART void el_store(void *values, size_t at, el_access how, el_pack pack)
{
    if (!how.is_whole) {
        EL_EACH_LANE (j)
            if (j < how.length) el_store_one(values, at + j, how.bf16, pack.lanes[j]);
    } else if (how.bf16) {
        el_16_bytes raw;
        for (size_t j = 0; j < 4; j++)
            raw.words[j] = el_bf16_of(pack.lanes[2 * j]) | el_bf16_of(pack.lanes[2 * j + 1]) << 16;
        ((el_16_bytes *)values)[at / 8] = raw;
    } else {
        el_16_bytes raw[2];
        EL_EACH_LANE (j)
            raw[j / 4].words[j % 4] = el_bits_of(pack.lanes[j]);
        ((el_16_bytes *)values)[at / 4] = raw[0];
        ((el_16_bytes *)values)[at / 4 + 1] = raw[1];
    }
}

/* The same lanes of a tensor of floats. */
EL_KERNEL_PART el_access el_as_floats(el_access how)
{
    how.bf16 = false;
    return how;
}

/* Activations as a row for each pixel and a column for each channel; at most INT_MAX values. An
 * index takes one pack of the rows part, part + parts, ..., and the next index the next pack. */
typedef struct {
    uint32_t rows, columns, parts;
    bool bf16;
} el_matrix;

EL_KERNEL_PART uint32_t el_packs_in(uint32_t columns)
{
    return (columns + EL_PACK - 1) / EL_PACK;
}

static inline size_t el_matrix_indices(el_matrix m)
{
    return (size_t)m.parts * ((m.columns + EL_PACK - 1) / EL_PACK);
}

typedef struct {
    uint32_t part, column;
    el_access how;
} el_strip;

EL_KERNEL_PART el_strip el_strip_at(el_matrix m, size_t i, bool bf16, bool is_whole)
{
    uint32_t column = (uint32_t)i % el_packs_in(m.columns) * EL_PACK;
    el_strip strip = {
        (uint32_t)i / el_packs_in(m.columns), column, {bf16, is_whole, m.columns - column}};
    return strip;
}

/* Defines el_NAME_at from el_NAME_strip, for arguments with a matrix `m`. The usual cases each get
 * their own code, without a branch between one load and the next. */
#define EL_STRIP_KERNEL_IF(name, is_whole)                                                         \
    EL_DEVICE_FUNCTION void el_##name##_at(const el_##name##_args *a, size_t i)                    \
    {                                                                                              \
        if (!(is_whole))                                                                           \
            el_##name##_strip(a, el_strip_at(a->m, i, a->m.bf16, false));                          \
        else if (a->m.bf16)                                                                        \
            el_##name##_strip(a, el_strip_at(a->m, i, true, true));                                \
        else                                                                                       \
            el_##name##_strip(a, el_strip_at(a->m, i, false, true));                               \
    }
#define EL_STRIP_KERNEL(name) EL_STRIP_KERNEL_IF(name, a->m.columns % EL_PACK == 0)

/* Where a row's pack lies. */
EL_KERNEL_PART size_t el_strip_row(el_matrix m, el_strip s, uint32_t row)
{
    return (size_t)row * m.columns + s.column;
}

#endif

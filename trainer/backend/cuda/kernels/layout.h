/* The kernels that bring values from one layout or type to another. */
#ifndef EL_BACKEND_CUDA_KERNELS_LAYOUT_H
#define EL_BACKEND_CUDA_KERNELS_LAYOUT_H

#include "trainer/backend/cuda/kernels/pack.h"

enum { EL_SCALED_CHANNELS = 4, EL_SCALED_PER_INDEX = 4 };

/* Rounds as the CPU's transforms do. An index takes the values i, i + stride, .... */
typedef struct {
    float *out;           /* [batch, channels, pixels] */
    const uint8_t *bytes; /* the same */
    uint32_t count, stride, channels, pixels;
    float mean[EL_SCALED_CHANNELS], std[EL_SCALED_CHANNELS];
} el_scale_args;

EL_DEVICE_FUNCTION void el_scale_at(const el_scale_args *a, size_t first)
{
    for (uint32_t i = (uint32_t)first; i < a->count; i += a->stride) {
        uint32_t c = i / a->pixels % a->channels;
        a->out[i] = ((float)a->bytes[i] / 255.0F - a->mean[c]) / a->std[c];
    }
}

/* Between [count, channels, pixels] and [count, pixels, channels]. An index takes a pack of one
 * pixel's channels, and the next index the next pixel, so neither side wastes what it fetches. */
typedef struct {
    void *plain, *channels_last;
    uint32_t count, channels, pixels;
    bool plain_bf16, last_bf16, to_plain;
} el_reorder_args;

static inline size_t el_reorder_indices(const el_reorder_args *a)
{
    return (size_t)a->count * ((a->channels + EL_PACK - 1) / EL_PACK) * a->pixels;
}

EL_DEVICE_FUNCTION void el_reorder_at(const el_reorder_args *a, size_t i)
{
    uint32_t packs = el_packs_in(a->channels);
    uint32_t pixel = (uint32_t)i % a->pixels;
    uint32_t channel = (uint32_t)i / a->pixels % packs * EL_PACK;
    size_t start = (size_t)((uint32_t)i / a->pixels / packs) * a->channels * a->pixels;
    size_t in_plain = start + (size_t)channel * a->pixels + pixel;
    size_t in_last = start + (size_t)pixel * a->channels + channel;
    el_access how = {a->last_bf16, a->channels % EL_PACK == 0, a->channels - channel};
    el_pack pack;
    if (a->to_plain) {
        pack = el_load(a->channels_last, in_last, how);
        EL_EACH_LANE (j)
            if (j < how.length)
                el_store_one(a->plain, in_plain + (size_t)j * a->pixels, a->plain_bf16,
                             pack.lanes[j]);
        return;
    }
    EL_EACH_LANE (j)
        pack.lanes[j] = j < how.length
                            ? el_load_one(a->plain, in_plain + (size_t)j * a->pixels, a->plain_bf16)
                            : 0;
    el_store(a->channels_last, in_last, how, pack);
}

/* `part` is the matrix, and `whole` has more columns. */
typedef struct {
    el_matrix m;
    void *whole, *part;
    uint32_t whole_columns, first_column;
    bool into_whole;
} el_copy_channels_args;

EL_KERNEL_PART void el_copy_channels_strip(const el_copy_channels_args *a, el_strip s)
{
    for (uint32_t row = s.part; row < a->m.rows; row += a->m.parts) {
        size_t in_part = el_strip_row(a->m, s, row);
        size_t in_whole = (size_t)row * a->whole_columns + a->first_column + s.column;
        if (a->into_whole)
            el_store(a->whole, in_whole, s.how, el_load(a->part, in_part, s.how));
        else
            el_store(a->part, in_part, s.how, el_load(a->whole, in_whole, s.how));
    }
}
EL_STRIP_KERNEL_IF(copy_channels,
                   (a->m.columns | a->whole_columns | a->first_column) % EL_PACK == 0)

#endif

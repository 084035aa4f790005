#include "storage/weights/placement.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"

enum { WINDOW_BYTES = 4 << 20 };

el_placement el_placement_dense(const el_tensor_info *tensor, el_region storage)
{
    el_placement place = {.storage = storage};
    uint64_t stride = 1;
    for (size_t dim = tensor->dims; dim-- > 0; stride *= EL_MAX(tensor->shape[dim], 1))
        place.strides[dim] = stride;
    return place;
}

bool el_placement_fits(const el_placement *place, const el_tensor_info *tensor)
{
    uint64_t last = place->first;
    bool overflowed = false;
    for (size_t dim = 0; dim < tensor->dims; dim++) {
        if (tensor->shape[dim] == 0) return true;
        uint64_t reach;
        overflowed |= __builtin_mul_overflow(tensor->shape[dim] - 1, place->strides[dim], &reach);
        overflowed |= __builtin_add_overflow(last, reach, &last);
    }
    return place->is_literal ||
           (!overflowed && last < place->storage.bytes / el_dtype_bytes(tensor->dtype));
}

el_placement_id el_placement_identify(const el_placement *place)
{
    el_placement_id id;
    el_format(id.text, sizeof id.text, "@%" PRIu64 "+%" PRIu64, place->storage.start, place->first);
    return id;
}

typedef struct {
    el_input *input;
    const el_placement *place;
    size_t dims;
    size_t element_bytes;
    el_placement dense;
    uint8_t *window;
} gathering;

/* A box within the tensor. */
typedef struct {
    uint64_t first; /* in the storage */
    uint8_t *out;
    uint64_t shape[EL_MAX_DIMS];
} box;

static void scatter(const gathering *g, const box *part)
{
    uint64_t index[EL_MAX_DIMS] = {0};
    uint64_t from = 0;
    uint64_t to = 0;
    for (;;) {
        memcpy(part->out + to * g->element_bytes, g->window + from * g->element_bytes,
               g->element_bytes);
        size_t dim = g->dims;
        for (; dim > 0 && ++index[dim - 1] == part->shape[dim - 1]; dim--) {
            index[dim - 1] = 0;
            from -= (part->shape[dim - 1] - 1) * g->place->strides[dim - 1];
            to -= (part->shape[dim - 1] - 1) * g->dense.strides[dim - 1];
        }
        if (dim == 0) return;
        from += g->place->strides[dim - 1];
        to += g->dense.strides[dim - 1];
    }
}

/* Halves the box until the stretch of storage that it touches fits the window. Cutting across the
 * longest stride first gives stretches that follow each other and do not overlap. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the element count has bits */
static el_status gather(const gathering *g, box part, el_error *err)
{
    const uint64_t *strides = g->place->strides;
    uint64_t span = 1;
    size_t outer = g->dims;
    for (size_t dim = 0; dim < g->dims; dim++) {
        if (part.shape[dim] == 1) continue;
        span += (part.shape[dim] - 1) * strides[dim];
        if (outer == g->dims || strides[dim] > strides[outer]) outer = dim;
    }
    if (span * g->element_bytes <= WINDOW_BYTES) {
        EL_TRY(el_input_read(g->input, g->place->storage, part.first * g->element_bytes, g->window,
                             span * g->element_bytes, err));
        scatter(g, &part);
        return EL_OK;
    }
    box rest = part;
    uint64_t half = part.shape[outer] / 2;
    part.shape[outer] = half;
    rest.shape[outer] -= half;
    rest.first += half * strides[outer];
    rest.out += half * g->dense.strides[outer] * g->element_bytes;
    EL_TRY(gather(g, part, err));
    return gather(g, rest, err);
}

static el_status collect(el_input *input, const el_placement *place, const el_tensor_info *tensor,
                         uint8_t *out, el_error *err)
{
    gathering g = {.input = input,
                   .place = place,
                   .dims = tensor->dims,
                   .element_bytes = el_dtype_bytes(tensor->dtype),
                   .dense = el_placement_dense(tensor, place->storage)};
    bool dense = true;
    for (size_t dim = 0; dim < tensor->dims; dim++)
        dense &= tensor->shape[dim] == 1 || place->strides[dim] == g.dense.strides[dim];
    if (dense)
        return el_input_read(input, place->storage, place->first * g.element_bytes, out,
                             tensor->bytes, err);

    g.window = malloc(EL_MIN(WINDOW_BYTES, place->storage.bytes));
    if (!g.window) return el_fail_nomem(err, "reading a strided tensor");
    box whole = {.first = place->first, .out = out};
    memcpy(whole.shape, tensor->shape, sizeof whole.shape);
    el_status status = gather(&g, whole, err);
    free(g.window);
    return status;
}

static void swap_bytes(const el_tensor_info *tensor, uint8_t *bytes)
{
    size_t width = el_same(tensor->dtype, "C64") ? sizeof(float) : el_dtype_bytes(tensor->dtype);
    for (uint8_t *number = bytes; number < bytes + tensor->bytes; number += width) {
        for (size_t i = 0; i < width / 2; i++) {
            uint8_t low = number[i];
            number[i] = number[width - 1 - i];
            number[width - 1 - i] = low;
        }
    }
}

el_status el_placement_read(el_input *input, const el_placement *place,
                            const el_tensor_info *tensor, uint8_t *out, el_error *err)
{
    if (tensor->bytes == 0) return EL_OK;
    if (place->is_literal) {
        memcpy(out, &place->literal, sizeof place->literal);
        return EL_OK;
    }
    EL_TRY(collect(input, place, tensor, out, err));
    if (place->big_endian) swap_bytes(tensor, out);
    return EL_OK;
}

#include "trainer/data/resample.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/machine.h"

/* A byte times weights that add up to about 1 must fit in 31 bits. */
enum { FRACTION_BITS = 22, HALF = 1 << (FRACTION_BITS - 1) };
/* The bytes that are blended at a time. Their sums fit in the vector registers. */
enum { STRIP = 64, RGB_SLOT = 4 };

/* One axis of a resize. When shrinking, the triangle's reach grows so that every input counts; that
 * is the antialiasing. */
typedef struct {
    size_t inputs;
    double scale, reach;
} axis;

static axis axis_of(size_t from, size_t to)
{
    double scale = (double)from / (double)to;
    return (axis){from, scale, EL_MAX(scale, 1)};
}

static double centre_of(axis a, size_t output)
{
    return ((double)output + 0.5) * a.scale;
}

static size_t first_input(axis a, size_t output)
{
    return (size_t)EL_MAX(centre_of(a, output) - a.reach + 0.5, 0);
}

static size_t end_of_inputs(axis a, size_t output)
{
    return EL_MIN((size_t)(centre_of(a, output) + a.reach + 0.5), a.inputs);
}

el_crop el_resample_source(size_t height, size_t width, el_crop part, el_image_shape shape)
{
    axis down = axis_of(shape.height, height);
    axis across = axis_of(shape.width, width);
    size_t top = first_input(down, (size_t)part.top);
    size_t left = first_input(across, (size_t)part.left);
    return (el_crop){(ptrdiff_t)top, (ptrdiff_t)left,
                     end_of_inputs(down, (size_t)part.top + part.height - 1) - top,
                     end_of_inputs(across, (size_t)part.left + part.width - 1) - left};
}

/* The inputs that make one output, counted from the first that its filter reads. */
typedef struct {
    size_t first, count;
    const uint32_t *weights;
} tap;

typedef struct {
    size_t count;
    tap *taps;
    uint32_t *weights;
} filter;

static double triangle(size_t position, double centre, double sharpness)
{
    double value = 1 - fabs(((double)position - centre + 0.5) * sharpness);
    return EL_MAX(value, 0);
}

/* For `count` outputs, from `start` on. */
static el_status filter_init(filter *self, axis a, size_t start, size_t count, el_error *err)
{
    size_t most = 2 * (size_t)ceil(a.reach) + 1;
    self->count = count;
    self->taps = calloc(count, sizeof *self->taps);
    self->weights = calloc(count * most, sizeof *self->weights);
    if (!self->taps || !self->weights) return el_fail_nomem(err, "resizing an image");
    for (size_t i = 0; i < count; i++) {
        double centre = centre_of(a, start + i);
        size_t first = first_input(a, start + i);
        size_t end = end_of_inputs(a, start + i);
        uint32_t *weights = self->weights + i * most;
        double total = 0;
        for (size_t j = first; j < end; j++)
            total += triangle(j, centre, 1 / a.reach);
        for (size_t j = first; j < end; j++)
            weights[j - first] =
                (uint32_t)(triangle(j, centre, 1 / a.reach) / total * (1 << FRACTION_BITS) + 0.5);
        self->taps[i] = (tap){first - first_input(a, start), end - first, weights};
    }
    return EL_OK;
}

static void filter_deinit(filter *self)
{
    free(self->taps);
    free(self->weights);
}

static inline void blend_strip(uint8_t *restrict out, const uint8_t *restrict line,
                               size_t line_bytes, const tap *t, size_t bytes)
{
    uint32_t sums[STRIP];
    for (size_t x = 0; x < bytes; x++)
        sums[x] = HALF;
    for (size_t j = 0; j < t->count; j++, line += line_bytes)
        for (size_t x = 0; x < bytes; x++)
            sums[x] += line[x] * t->weights[j];
    for (size_t x = 0; x < bytes; x++)
        out[x] = (uint8_t)EL_MIN(sums[x] >> FRACTION_BITS, UINT8_MAX);
}

/* Makes a line for each of the filter's outputs. A line is a row, or a column of a band. */
EL_VECTOR_LOOP static void blend_lines(uint8_t *out, const uint8_t *lines, size_t line_bytes,
                                       const filter *by)
{
    for (const tap *t = by->taps; t < by->taps + by->count; t++, out += line_bytes) {
        const uint8_t *first = lines + t->first * line_bytes;
        if (line_bytes < STRIP) {
            blend_strip(out, first, line_bytes, t, line_bytes);
            continue;
        }
        /* The last strip overlaps the one before, so that all have the same, constant length. */
        for (size_t x = 0; x < line_bytes; x += STRIP) {
            size_t start = EL_MIN(x, line_bytes - STRIP);
            blend_strip(out + start, first + start, line_bytes, t, STRIP);
        }
    }
}

/* Whole words move faster than three bytes, so all pixels but the last take the next byte along. */
static inline void move_pixels(uint8_t *out, size_t out_step, const uint8_t *in, size_t in_step,
                               size_t count, size_t channels)
{
    if (channels == 1) {
        for (size_t i = 0; i < count; i++)
            out[i * out_step] = in[i * in_step];
        return;
    }
    size_t last = count - 1;
#pragma GCC unroll 8
    for (size_t i = 0; i < last; i++)
        memcpy(out + i * out_step, in + i * in_step, RGB_SLOT);
    memcpy(out + last * out_step, in + last * in_step, EL_RGB);
}

/* Along a row each output has other weights, which suits no vector. So bands of rows are turned on
 * their side, blended as rows are, and turned back. */
static el_status blend_across(el_image *out, const uint8_t *in, size_t in_width, size_t row_bytes,
                              const filter *by, el_error *err)
{
    el_image_shape shape = out->shape;
    size_t slot = shape.channels == 1 ? 1 : RGB_SLOT;
    size_t band = EL_MIN(STRIP / slot, shape.height);
    size_t line_bytes = band * slot;
    uint8_t *columns = calloc(in_width + shape.width, line_bytes);
    if (!columns) return el_fail_nomem(err, "resizing an image");
    uint8_t *blended = columns + in_width * line_bytes;
    for (size_t top = 0; top < shape.height; top += band) {
        size_t rows = EL_MIN(band, shape.height - top);
        for (size_t y = 0; y < rows; y++)
            move_pixels(columns + y * slot, line_bytes, in + (top + y) * row_bytes, shape.channels,
                        in_width, shape.channels);
        blend_lines(blended, columns, line_bytes, by);
        for (size_t y = 0; y < rows; y++)
            move_pixels(out->owned + (top + y) * shape.width * shape.channels, shape.channels,
                        blended + y * slot, line_bytes, shape.width, shape.channels);
    }
    free(columns);
    return EL_OK;
}

el_status el_resample(el_image *out, size_t height, size_t width, el_crop part, const uint8_t *in,
                      el_image_shape shape, size_t row_bytes, el_error *err)
{
    size_t channels = shape.channels;
    EL_ASSERT(channels == 1 || channels == EL_RGB);
    /* Whether an image is too large must not depend on the part. */
    EL_TRY(el_image_check_size(height, width, err));
    EL_TRY(el_image_check_size(shape.height, width, err));
    el_crop source = el_resample_source(height, width, part, shape);
    in += (size_t)source.top * row_bytes + (size_t)source.left * channels;
    filter across = {0};
    filter down = {0};
    el_image between = {0};
    el_status status =
        el_image_init(&between, (el_image_shape){channels, source.height, part.width}, err);
    if (status == EL_OK)
        status =
            filter_init(&across, axis_of(shape.width, width), (size_t)part.left, part.width, err);
    if (status == EL_OK)
        status =
            filter_init(&down, axis_of(shape.height, height), (size_t)part.top, part.height, err);
    /* Each pass rounds, so their order shows in the result. Runs that resume depend on it staying
     * as it is, although Pillow 13 takes the height first where that is quicker. */
    if (status == EL_OK) status = blend_across(&between, in, source.width, row_bytes, &across, err);
    if (status == EL_OK)
        status = el_image_init(out, (el_image_shape){channels, part.height, part.width}, err);
    if (status == EL_OK) blend_lines(out->owned, between.pixels, part.width * channels, &down);
    el_image_deinit(&between);
    filter_deinit(&across);
    filter_deinit(&down);
    return status;
}

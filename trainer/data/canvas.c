#include "trainer/data/canvas.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/machine.h"
#include "trainer/data/resample.h"

static size_t pixel_bytes(const el_canvas *canvas)
{
    return canvas->scaled ? sizeof(float) : canvas->shape.channels;
}

static size_t plane_count(const el_canvas *canvas)
{
    return canvas->scaled ? canvas->shape.channels : 1;
}

static size_t offset_of(const el_canvas *canvas, size_t plane, size_t y, size_t x)
{
    return plane * canvas->plane_bytes + y * canvas->row_bytes + x * pixel_bytes(canvas);
}

el_canvas el_canvas_of(const el_image *image)
{
    return (el_canvas){.shape = image->shape,
                       .origin = image->pixels,
                       .row_bytes = image->shape.width * image->shape.channels};
}

void el_canvas_deinit(el_canvas *canvas)
{
    free(canvas->owned);
}

static el_status make_blank(el_canvas *out, el_image_shape shape, bool scaled, el_error *err)
{
    EL_TRY(el_image_check_size(shape.height, shape.width, err));
    *out = (el_canvas){.shape = shape, .scaled = scaled};
    out->row_bytes = shape.width * pixel_bytes(out);
    out->plane_bytes = shape.height * out->row_bytes;
    out->origin = out->owned = calloc(plane_count(out), out->plane_bytes);
    return out->owned ? EL_OK : el_fail_nomem(err, "transforming an image");
}

static el_status replace(el_canvas *canvas, el_canvas with)
{
    free(canvas->owned);
    *canvas = with;
    return EL_OK;
}

/* Along one axis, where a window and an image overlap. */
typedef struct {
    size_t in_image, in_window, length;
} overlap;

static overlap overlap_of(ptrdiff_t start, size_t window, size_t image)
{
    size_t in_image = (size_t)EL_MAX(start, 0);
    size_t in_window = (size_t)EL_MAX(-start, 0);
    EL_ASSERT(in_image < image && in_window < window);
    return (overlap){in_image, in_window, EL_MIN(image - in_image, window - in_window)};
}

el_status el_canvas_cut(el_canvas *canvas, el_crop window, el_error *err)
{
    overlap rows = overlap_of(window.top, window.height, canvas->shape.height);
    overlap columns = overlap_of(window.left, window.width, canvas->shape.width);
    el_image_shape shape = {canvas->shape.channels, window.height, window.width};
    canvas->origin += offset_of(canvas, 0, rows.in_image, columns.in_image);
    if (rows.length == window.height && columns.length == window.width) {
        canvas->shape = shape;
        return EL_OK;
    }
    el_canvas cut;
    EL_TRY(make_blank(&cut, shape, canvas->scaled, err));
    for (size_t plane = 0; plane < plane_count(canvas); plane++)
        for (size_t y = 0; y < rows.length; y++)
            memcpy(cut.owned + offset_of(&cut, plane, rows.in_window + y, columns.in_window),
                   canvas->origin + offset_of(canvas, plane, y, 0),
                   columns.length * pixel_bytes(canvas));
    return replace(canvas, cut);
}

static inline void mirror(uint8_t *out, const uint8_t *row, size_t width, size_t bytes)
{
    for (size_t x = 0; x < width; x++)
        memcpy(out + x * bytes, row + (width - 1 - x) * bytes, bytes);
}

el_status el_canvas_flip(el_canvas *canvas, el_error *err)
{
    el_canvas flipped;
    EL_TRY(make_blank(&flipped, canvas->shape, canvas->scaled, err));
    for (size_t plane = 0; plane < plane_count(canvas); plane++) {
        for (size_t y = 0; y < canvas->shape.height; y++) {
            uint8_t *out = flipped.owned + offset_of(&flipped, plane, y, 0);
            const uint8_t *row = canvas->origin + offset_of(canvas, plane, y, 0);
            /* With a constant size, the usual case needs no call for each pixel. */
            if (pixel_bytes(canvas) == EL_RGB)
                mirror(out, row, canvas->shape.width, EL_RGB);
            else
                mirror(out, row, canvas->shape.width, pixel_bytes(canvas));
        }
    }
    return replace(canvas, flipped);
}

el_status el_canvas_resize(el_canvas *canvas, size_t height, size_t width, el_crop part,
                           el_error *err)
{
    EL_ASSERT(!canvas->scaled);
    if (height == canvas->shape.height && width == canvas->shape.width)
        return el_canvas_cut(canvas, part, err);
    el_image image;
    EL_TRY(el_resample(&image, height, width, part, canvas->origin, canvas->shape,
                       canvas->row_bytes, err));
    el_canvas resized = el_canvas_of(&image);
    resized.owned = image.owned;
    return replace(canvas, resized);
}

EL_VECTOR_LOOP static void scale_row(float *restrict out, const uint8_t *restrict row, size_t width,
                                     size_t step)
{
    /* The first is the same as the second, but vectorised. */
    if (step == EL_RGB)
        for (size_t x = 0; x < width; x++)
            out[x] = (float)row[x * EL_RGB] / 255.0F;
    else
        for (size_t x = 0; x < width; x++)
            out[x] = (float)row[x * step] / 255.0F;
}

EL_VECTOR_LOOP static void normalize_row(float *row, size_t width, float mean, float std)
{
    for (size_t x = 0; x < width; x++)
        row[x] = (row[x] - mean) / std;
}

void el_canvas_write(const el_canvas *canvas, size_t channels, const el_norm *norm, float *out)
{
    el_image_shape shape = canvas->shape;
    EL_ASSERT(shape.channels == channels || shape.channels == 1);
    for (size_t channel = 0; channel < channels; channel++) {
        size_t source = EL_MIN(channel, shape.channels - 1);
        for (size_t y = 0; y < shape.height; y++, out += shape.width) {
            if (canvas->scaled)
                memcpy(out, canvas->origin + offset_of(canvas, source, y, 0),
                       shape.width * sizeof *out);
            else
                scale_row(out, canvas->origin + offset_of(canvas, 0, y, 0) + source, shape.width,
                          shape.channels);
            if (norm) normalize_row(out, shape.width, norm->mean[channel], norm->std[channel]);
        }
    }
}

void el_canvas_write_bytes(const el_canvas *canvas, size_t channels, uint8_t *out)
{
    el_image_shape shape = canvas->shape;
    EL_ASSERT(!canvas->scaled && (shape.channels == channels || shape.channels == 1));
    for (size_t channel = 0; channel < channels; channel++)
        for (size_t y = 0; y < shape.height; y++) {
            const uint8_t *row =
                canvas->origin + offset_of(canvas, 0, y, 0) + EL_MIN(channel, shape.channels - 1);
            for (size_t x = 0; x < shape.width; x++)
                *out++ = row[x * shape.channels];
        }
}

el_status el_canvas_normalize(el_canvas *canvas, size_t channels, const el_norm *norm,
                              el_error *err)
{
    el_image_shape shape = {channels, canvas->shape.height, canvas->shape.width};
    el_canvas planes;
    EL_TRY(make_blank(&planes, shape, true, err));
    el_canvas_write(canvas, channels, norm, (float *)planes.owned);
    return replace(canvas, planes);
}

/* An image on its way through the transforms. It holds interleaved bytes until it is scaled, and
 * planes of floats from then on. After a failure it can only be released. */
#ifndef EL_TRAINER_DATA_CANVAS_H
#define EL_TRAINER_DATA_CANVAS_H

#include <stdbool.h>

#include "trainer/data/image.h"

typedef struct {
    el_image_shape shape;
    bool scaled;
    const uint8_t *origin; /* a crop only moves this */
    size_t row_bytes, plane_bytes;
    uint8_t *owned;
} el_canvas;

/* Borrows the image, and never changes it. */
el_canvas el_canvas_of(const el_image *image);
void el_canvas_deinit(el_canvas *canvas);

/* Keeps the window, which must overlap the image. What lies outside the image is zero. */
el_status el_canvas_cut(el_canvas *canvas, el_crop window, el_error *err);
el_status el_canvas_flip(el_canvas *canvas, el_error *err);
/* Only before it is scaled. Keeps `part` of the result, which must lie within that. */
el_status el_canvas_resize(el_canvas *canvas, size_t height, size_t width, el_crop part,
                           el_error *err);

/* What takes each channel's x to (x - mean) / std. */
typedef struct {
    float mean[EL_CHANNEL_LIMIT], std[EL_CHANNEL_LIMIT];
} el_norm;

/* Writes [channels][height][width], scaled to 0..1 unless that has been done, and then normalised
 * if there is a `norm`. A grey image is repeated in each channel. */
void el_canvas_write(const el_canvas *canvas, size_t channels, const el_norm *norm, float *out);
/* The same as bytes, before it is scaled. */
void el_canvas_write_bytes(const el_canvas *canvas, size_t channels, uint8_t *out);
/* As el_canvas_write, into the canvas itself. */
el_status el_canvas_normalize(el_canvas *canvas, size_t channels, const el_norm *norm,
                              el_error *err);

#endif

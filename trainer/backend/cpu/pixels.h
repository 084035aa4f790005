/* Going through a batch's pixels in the order in which they lie. */
#ifndef EL_BACKEND_CPU_PIXELS_H
#define EL_BACKEND_CPU_PIXELS_H

#include <string.h>

#include "trainer/backend/backend.h"

typedef struct {
    size_t sample, y, x;
} el_pixel;

static inline size_t el_pixels(size_t batch, el_shape shape)
{
    return batch * shape.height * shape.width;
}

static inline el_pixel el_pixel_at(el_shape shape, size_t pixel)
{
    size_t row = pixel / shape.width;
    return (el_pixel){row / shape.height, row % shape.height, pixel % shape.width};
}

static inline void el_pixel_advance(el_pixel *at, el_shape shape)
{
    if (++at->x < shape.width) return;
    at->x = 0;
    if (++at->y < shape.height) return;
    at->y = 0;
    at->sample++;
}

/* Zeroes the samples from *cleared to `last`. Doing so only when they are about to be added to
 * saves a trip through memory. */
static inline void el_clear_through(float *images, el_shape shape, size_t last, size_t *cleared)
{
    size_t count = el_shape_count(shape);
    memset(images + *cleared * count, 0, (last + 1 - *cleared) * count * sizeof *images);
    *cleared = last + 1;
}

#endif

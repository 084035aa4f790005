/* Images of 8-bit pixels, as they are stored or decoded. */
#ifndef EL_TRAINER_DATA_IMAGE_H
#define EL_TRAINER_DATA_IMAGE_H

#include <stddef.h>
#include <stdint.h>

#include "common/base/error.h"

enum { EL_PIXEL_LIMIT = 100000000, EL_CHANNEL_LIMIT = 4, EL_RGB = 3 };

typedef struct {
    size_t channels, height, width;
} el_image_shape;

typedef struct {
    el_image_shape shape;
    const uint8_t *pixels; /* [height][width][channels] */
    uint8_t *owned;        /* the same, unless the pixels are borrowed */
} el_image;

/* A rectangle, which may reach beyond the image. */
typedef struct {
    ptrdiff_t top, left;
    size_t height, width;
} el_crop;

/* Says which part of an image will be used, once its size is known. That lies within the image. */
typedef struct {
    el_crop (*choose)(const void *user, el_image_shape shape);
    const void *user;
} el_crop_hint;

size_t el_image_values(el_image_shape shape);

/* EL_DAMAGED for no pixels, or more than EL_PIXEL_LIMIT. */
el_status el_image_check_size(size_t height, size_t width, el_error *err);
/* Checks the size likewise, and leaves the pixels undefined. */
el_status el_image_init(el_image *image, el_image_shape shape, el_error *err);
/* Accepts a zeroed image. */
void el_image_deinit(el_image *image);

/* Replaces red, green and blue with their luma, as Pillow's convert("L") does. */
el_status el_image_make_grey(el_image *image, el_error *err);

#endif

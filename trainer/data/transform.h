/* Turns a stored image into a model's input. The values are those of torchvision's transforms on a
 * Pillow image, with ToTensor before the first Normalize, or else at the end. */
#ifndef EL_TRAINER_DATA_TRANSFORM_H
#define EL_TRAINER_DATA_TRANSFORM_H

#include "trainer/data/canvas.h"

enum { EL_TRANSFORM_LIMIT = 16, EL_SIDE_LIMIT = 4096 };

/* One value for all channels, or one for each. */
typedef struct {
    double values[EL_CHANNEL_LIMIT];
    size_t count;
} el_per_channel;

/* A `width` of 0 stands for a single number: a square, or to resize, the shorter side. */
typedef struct {
    uint64_t height, width;
} el_size;

typedef struct {
    double low, high;
} el_interval;

typedef enum {
    EL_TRANSFORM_PAD,
    EL_TRANSFORM_RANDOM_CROP,
    EL_TRANSFORM_FLIP,
    EL_TRANSFORM_RESIZE,
    EL_TRANSFORM_CENTER_CROP,
    EL_TRANSFORM_RANDOM_RESIZED_CROP,
    EL_TRANSFORM_NORMALIZE,
} el_transform_op;
enum { EL_TRANSFORM_OPS = EL_TRANSFORM_NORMALIZE + 1 };

extern const char *const el_transform_names[EL_TRANSFORM_OPS + 1]; /* ends with NULL */

typedef struct {
    el_transform_op op;
    uint64_t pixels;          /* pad: zeros on each side */
    el_size size;             /* crops and resize */
    el_interval scale, ratio; /* random_resized_crop: share of the area, and width over height */
    el_per_channel mean, std; /* normalize */
} el_transform;

typedef struct {
    el_transform items[EL_TRANSFORM_LIMIT];
    size_t count;
} el_transforms;

/* The shape of the result; fails if the transforms do not suit images of shape `in`. That has the
 * model's channels, and a height and width of 0 if the images may have any size. */
el_status el_transforms_shape(const el_transforms *transforms, el_image_shape in,
                              el_image_shape *out, el_error *err);
/* Writes [channels][height][width] in the `shape` that el_transforms_shape gave. All that is random
 * follows from `key`. EL_DAMAGED if the image would grow beyond EL_PIXEL_LIMIT on the way. */
el_status el_transforms_apply(const el_transforms *transforms, float *out, el_image_shape shape,
                              const el_image *image, uint64_t key, el_error *err);
/* Whether the images stay bytes until they are scaled to 0..1 and normalised by `out`. */
bool el_transforms_keep_bytes(const el_transforms *transforms, size_t channels, el_norm *out);
/* For such transforms: as el_transforms_apply, but for that last step. */
el_status el_transforms_apply_to_bytes(const el_transforms *transforms, uint8_t *out,
                                       el_image_shape shape, const el_image *image, uint64_t key,
                                       el_error *err);
/* The part of an image of shape `in` outside which el_transforms_apply uses no pixel. */
el_crop el_transforms_source(const el_transforms *transforms, el_image_shape in, uint64_t key);

/* "pad(2) normalize(0.286/0.353)": one spelling for all lists that say the same. */
enum { EL_TRANSFORMS_TEXT_BYTES = 256 * EL_TRANSFORM_LIMIT };
void el_transforms_describe(char out[EL_TRANSFORMS_TEXT_BYTES], const el_transforms *transforms,
                            size_t channels);

#endif

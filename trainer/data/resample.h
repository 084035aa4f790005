/* Bilinear resizing with antialiasing, in the integer arithmetic that gives Pillow 12's values. */
#ifndef EL_TRAINER_DATA_RESAMPLE_H
#define EL_TRAINER_DATA_RESAMPLE_H

#include "trainer/data/image.h"

/* Gives `part` of the image that `in` would become at that height and width. `in` has 1 or 3
 * interleaved channels, and rows that lie `row_bytes` apart. */
el_status el_resample(el_image *out, size_t height, size_t width, el_crop part, const uint8_t *in,
                      el_image_shape shape, size_t row_bytes, el_error *err);
/* The pixels that this reads. */
el_crop el_resample_source(size_t height, size_t width, el_crop part, el_image_shape shape);

#endif

/* Decodes JPEG, PNG, WebP, BMP, TIFF and Netpbm to the pixels of Pillow's convert("RGB").
 * Thread-safe, and silent.
 *
 * EL_DAMAGED follows from the bytes alone. A lack of memory is always EL_NOMEM, whatever a library
 * makes of it, or a good image would count as bad on one rank only. */
#ifndef EL_TRAINER_DATA_DECODE_H
#define EL_TRAINER_DATA_DECODE_H

#include "trainer/data/image.h"

enum { EL_IMAGE_FILE_LIMIT_BYTES = 256 << 20 };

/* `image` starts zeroed, and el_image_deinit must follow even a failure. */
typedef el_status el_decoder(el_image *image, const uint8_t *bytes, size_t count, el_error *err);

/* Likewise, but pixels outside the hint may be left undefined, unless that is NULL. Whether the
 * image is damaged never depends on the hint. */
typedef el_status el_crop_decoder(el_image *image, const uint8_t *bytes, size_t count,
                                  const el_crop_hint *hint, el_error *err);

/* Tells the formats apart by their first bytes. */
el_crop_decoder el_decode;
el_crop_decoder el_decode_jpeg;
el_decoder el_decode_png, el_decode_webp, el_decode_bmp, el_decode_tiff, el_decode_pnm;

#endif

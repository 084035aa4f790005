/* One file of CIFAR-10 or CIFAR-100: binary records, or a pickled dictionary. Errors do not name
 * the file. */
#ifndef EL_TRAINER_DATA_CIFAR_FILE_H
#define EL_TRAINER_DATA_CIFAR_FILE_H

#include "storage/weights/input.h"

enum { EL_CIFAR_SIDE = 32, EL_CIFAR_IMAGE_BYTES = 3 * EL_CIFAR_SIDE * EL_CIFAR_SIDE };

typedef struct {
    size_t classes; /* 10 or 100 */
    bool pickled;
} el_cifar_kind;

typedef struct {
    size_t count;
    uint8_t *labels; /* free them */
    uint64_t first_image, image_stride;
} el_cifar_file;

/* Reads and checks the labels, and finds where the images lie. */
el_status el_cifar_scan(el_input *input, el_cifar_kind kind, el_cifar_file *out, el_error *err);
/* Writes the first `count` images as [count][32][32][3]. */
el_status el_cifar_read(el_input *input, const el_cifar_file *file, size_t count, uint8_t *out,
                        el_error *err);

#endif

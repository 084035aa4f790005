/* A file that gives the class of each image. */
#ifndef EL_TRAINER_DATA_LABELS_H
#define EL_TRAINER_DATA_LABELS_H

#include "trainer/data/name_list.h"

enum { EL_LABELS_LIMIT_BYTES = 256 << 20 };

/* Zero is an empty one. */
typedef struct {
    el_name_list files;   /* with '/' between folders, perhaps with no ending; tagged by line */
    el_name_list classes; /* one for each file, tagged likewise */
} el_labels;

void el_labels_deinit(el_labels *labels);

/* Fills empty labels from a CSV or text file's bytes, with at least one image. It finds the
 * delimiter, the first row and the two columns, and refuses a file that leaves them in doubt.
 * el_labels_deinit must follow even a failure. */
el_status el_labels_parse(el_labels *out, const uint8_t *bytes, size_t count, el_error *err);
/* Likewise from such a file or from ImageNet's devkit. Errors name the file. */
el_status el_labels_read(el_labels *out, const char *path, el_error *err);

#endif

/* IDX files of unsigned bytes, as MNIST uses them, gzipped or not. Every defect is EL_INVALID and
 * names the file. Memory grows with the bytes that are really there, not with a header's claim. */
#ifndef EL_TRAINER_DATA_IDX_H
#define EL_TRAINER_DATA_IDX_H

#include <stdint.h>

#include "common/base/files.h"

typedef enum { EL_IDX_IMAGES, EL_IDX_LABELS } el_idx_kind;

typedef struct {
    el_path path;
    el_idx_kind kind;
    size_t count;
    size_t height, width; /* 1 for labels */
} el_idx;

/* Whether `folder` has any of the four files. */
bool el_idx_any_in(const char *folder);
/* Finds the file of the training or the test set in `folder`, and reads its header. */
el_status el_idx_find(el_idx *out, const char *folder, bool training, el_idx_kind kind,
                      el_error *err);
/* Gives the first `keep` items, at least one; free them. The rest are read too, since only the end
 * of a gzipped file shows whether its start is sound. */
el_status el_idx_read(const el_idx *idx, size_t keep, uint8_t **out, el_error *err);

#endif

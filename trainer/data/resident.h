/* What the stores share that keep images of one size in memory. Their state starts with this. */
#ifndef EL_TRAINER_DATA_RESIDENT_H
#define EL_TRAINER_DATA_RESIDENT_H

#include "trainer/data/sample_store.h"

typedef struct {
    uint8_t *pixels[EL_SPLITS]; /* [samples][height][width][channels] */
    uint8_t *labels[EL_SPLITS];
} el_resident;

/* Whether any of the labels is not `first`. */
bool el_labels_vary(const uint8_t *labels, size_t count, uint8_t first);
size_t el_resident_bytes(const el_sample_store *store);
uint64_t el_resident_digest(const el_sample_store *store);

/* These are entries of el_sample_store_ops. */
el_status el_resident_read(const el_sample_store *store, el_split split, size_t index,
                           const el_crop_hint *hint, el_image *image, int32_t *label,
                           el_error *err);
void el_resident_name_sample(const el_sample_store *store, el_split split, size_t index,
                             el_path *out);
void el_resident_close(el_sample_store *store);

#endif

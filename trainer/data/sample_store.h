/* The samples of a data set as they are stored, behind one table for all formats. */
#ifndef EL_TRAINER_DATA_SAMPLE_STORE_H
#define EL_TRAINER_DATA_SAMPLE_STORE_H

#include "trainer/data/config.h"

typedef struct {
    const el_data_config *config;
    size_t samples[EL_SPLITS];      /* within the limits */
    size_t classes;                 /* that the labels need; a limit never changes this */
    const char *const *class_names; /* by label, in UTF-8; NULL if the format has none */
    bool has_two_classes;           /* among the training samples in use */
    el_image_shape shape;           /* with a height and width of 0 if images may have any */
    size_t memory_bytes;            /* once loaded */
    uint64_t digest, fingerprint;   /* as in el_dataset_info */
    void *state;
} el_sample_store;

typedef struct {
    const char *name;
    /* Whether the folder seems meant to be of this format, even if something is missing. */
    bool (*detect)(const char *folder);
    /* Fills in a store that has only its config. `close` must follow even if this fails. */
    el_status (*open)(el_sample_store *store, el_error *err);
    el_status (*load)(el_sample_store *store, el_error *err);
    /* Thread-safe. EL_DAMAGED only for what is wrong with the stored bytes themselves, and so on
     * every rank and at every try. Errors do not name the sample. Unless `hint` is NULL, pixels
     * outside it may be undefined. */
    el_status (*read)(const el_sample_store *store, el_split split, size_t index,
                      const el_crop_hint *hint, el_image *image, int32_t *label, el_error *err);
    void (*name_sample)(const el_sample_store *store, el_split split, size_t index, el_path *out);
    void (*close)(el_sample_store *store);
} el_sample_store_ops;

extern const el_sample_store_ops el_idx_store, el_cifar_store, el_folder_store;

/* How many of the sets are read, from the first. */
static inline size_t el_sample_store_splits(const el_sample_store *store)
{
    return store->config->no_test_set ? 1 : EL_SPLITS;
}

static inline size_t el_sample_store_limited(const el_sample_store *store, el_split split,
                                             size_t count)
{
    uint64_t limit = store->config->limit[split];
    return limit == 0 ? count : EL_MIN(limit, count);
}

#endif

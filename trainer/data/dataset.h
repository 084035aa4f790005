/* Labelled images as a model takes them, whatever their format on disk.
 *
 * Opening finds out what the data is like; loading reads the images that are kept in memory. */
#ifndef EL_TRAINER_DATA_DATASET_H
#define EL_TRAINER_DATA_DATASET_H

#include "trainer/data/config.h"

typedef struct {
    const char *format;
    size_t samples[EL_SPLITS];      /* there may be no test set */
    size_t classes;                 /* the model's, which may have more than the data */
    const char *const *class_names; /* the data's, by label and in UTF-8; NULL if it has none */
    size_t class_name_count;
    el_image_shape shape; /* after the transforms */
    bool decodes;         /* each sample is a file, read and decoded whenever it is used */
    size_t memory_bytes;  /* that the data set holds once it is loaded */
    /* el_dataset_load sets these hashes of the samples in use. Where they are files, the digest has
     * their names and a few contents, and the fingerprint adds all labels and sizes; else it is 0.
     */
    uint64_t digest, fingerprint;
} el_dataset_info;

typedef struct el_dataset el_dataset;

/* Reads only headers, labels and the names of files. Borrows `config` until el_dataset_close. */
el_status el_dataset_open(const el_data_config *config, el_dataset **out, el_error *err);
void el_dataset_close(el_dataset *dataset);
const el_dataset_info *el_dataset_describe(const el_dataset *dataset);
/* Refuses training samples that are all of one class. */
el_status el_dataset_check_classes(const el_dataset *dataset, el_error *err);

el_status el_dataset_load(el_dataset *dataset, el_error *err);

enum { EL_LEFT_OUT = -1 };

typedef struct {
    el_split split;
    size_t index;
    uint64_t key;  /* for the random transforms */
    bool as_bytes; /* and not as floats */
} el_sample;

/* Whether samples can be had as bytes, and what then remains to be done to each split's. */
bool el_dataset_keeps_bytes(const el_dataset *dataset, el_norm out[EL_SPLITS]);

/* These two need a loaded data set, are thread-safe, and write [channels][height][width] values.
 * The first tries once and leaves no trace, so it suits a sample that may never be used. */
el_status el_dataset_try(const el_dataset *dataset, el_sample sample, void *image, int32_t *label,
                         el_error *err);
/* In place of a bad training image this gives the next good one, which is the same on every rank. A
 * bad test image gets the label EL_LEFT_OUT and no values. It names the bad one, and fails if there
 * are too many. A file that cannot be read is tried a few times and then is an error, never a bad
 * image, since another rank may well be able to read it. */
el_status el_dataset_sample(const el_dataset *dataset, el_sample sample, void *image,
                            int32_t *label, el_error *err);

#endif

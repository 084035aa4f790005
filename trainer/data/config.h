/* What a job says about its data. */
#ifndef EL_TRAINER_DATA_CONFIG_H
#define EL_TRAINER_DATA_CONFIG_H

#include "common/base/files.h"
#include "trainer/data/name_list.h"
#include "trainer/data/transform.h"

typedef enum { EL_TRAIN_SET, EL_TEST_SET } el_split;
enum { EL_SPLITS = 2 };

typedef struct {
    el_path path;
    const char *format;        /* NULL to detect it */
    el_path parts[EL_SPLITS];  /* an image folder's two folders, within `path`; "" to detect them */
    el_path labels[EL_SPLITS]; /* likewise, files that give the images' classes; "" for folders */
    bool no_test_set;
    bool test_only; /* then the test set may stand in for a missing training set */
    /* With `test_only`: the class names that come with the weights. Without any it is NULL, but
     * empty for a checkpoint of ours. */
    const el_name_list *trained_classes;
    uint64_t bad_image_limit;
    el_path bad_image_notes;   /* a folder in which all workers note them; "" for none */
    uint64_t limit[EL_SPLITS]; /* only so many samples; 0 for all */
    el_transforms transforms[EL_SPLITS];
    uint64_t channels, classes; /* what the model takes; 0 to follow the data */
    char origin[PATH_MAX];      /* where these settings come from, for errors about them */
} el_data_config;

#endif

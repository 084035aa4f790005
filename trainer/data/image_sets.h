/* Lists the training and test sets of an image folder, from class folders or from labels files.
 * Either way the files are in the order of their labels and then of their paths. */
#ifndef EL_TRAINER_DATA_IMAGE_SETS_H
#define EL_TRAINER_DATA_IMAGE_SETS_H

#include "trainer/data/classes.h"
#include "trainer/data/config.h"
#include "trainer/data/listing.h"

/* Zero is an empty one. */
typedef struct {
    el_classes classes;
    el_listing listings[EL_SPLITS];
} el_image_sets;

/* For evaluating, the test set stands in for a training set that is missing or not needed.
 * el_image_sets_deinit must follow even a failure. */
el_status el_image_sets_list(el_image_sets *out, const el_data_config *config, el_error *err);
void el_image_sets_deinit(el_image_sets *sets);

#endif

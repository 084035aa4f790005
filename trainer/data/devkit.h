/* The labels of ImageNet's validation set in the ILSVRC 2012 development kit. Line N of its ground
 * truth has a number for image N, and its meta.mat says which WordNet id that number means. */
#ifndef EL_TRAINER_DATA_DEVKIT_H
#define EL_TRAINER_DATA_DEVKIT_H

#include "trainer/data/labels.h"

#define EL_DEVKIT "ILSVRC2012_devkit_t12"
#define EL_DEVKIT_TRUTH "ILSVRC2012_validation_ground_truth.txt"

/* Whether the name is that of the ground truth, or of a tar archive, which must then hold both. */
bool el_is_devkit(const char *path);
/* As el_labels_read. */
el_status el_devkit_read(el_labels *out, const char *path, el_error *err);

#endif

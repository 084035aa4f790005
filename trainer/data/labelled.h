/* Finds the images that a labels file names. */
#ifndef EL_TRAINER_DATA_LABELLED_H
#define EL_TRAINER_DATA_LABELLED_H

#include "trainer/data/classes.h"
#include "trainer/data/labels.h"
#include "trainer/data/listing.h"
#include "trainer/data/split_paths.h"

/* Fills an empty listing, in an order that does not depend on that of the rows. Each of
 * labels->classes is tagged with its label. Errors do not name the labels file. */
el_status el_labelled_list(const el_data_config *config, el_split split, const el_split_paths *part,
                           const el_labels *labels, const el_classes *classes, el_listing *out,
                           el_error *err);

#endif

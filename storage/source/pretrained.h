/* save_pretrained stores a tied tensor under one of its names, and records none of the others. */
#ifndef EL_SOURCE_PRETRAINED_H
#define EL_SOURCE_PRETRAINED_H

#include "storage/weights/weights.h"

/* For the weights of a folder. Adds the names that its config.json implies, or else sets
 * weights->may_lack_ties if it leaves room for any. */
el_status el_pretrained_tie(el_weights *weights, el_error *err);

#endif

/* save_pretrained stores a tied tensor under one of its names, and records none of the others. */
#ifndef EL_SOURCE_PRETRAINED_H
#define EL_SOURCE_PRETRAINED_H

#include "storage/weights/weights.h"

/* For a folder's model.safetensors or its index, or the same of the model at `address` on the hub.
 * Adds the names that its config.json implies, or else sets weights->may_lack_ties if it leaves
 * room for any. */
el_status el_pretrained_tie(el_weights *weights, const char *address, el_error *err);

#endif

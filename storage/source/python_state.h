/* The Python package keeps the entries of a model's state dict that are no tensors in its blob, as
 * JSON (python/elastic_train/_tree.py). This makes objects of them. */
#ifndef EL_SOURCE_PYTHON_STATE_H
#define EL_SOURCE_PYTHON_STATE_H

#include "storage/weights/weights.h"

/* Whether a checkpoint's state has any such entries. True too if memory runs out. */
bool el_python_state_has_entries(const el_layout *layout, const uint8_t *bytes);

/* For weights that list all of their checkpoint's tensors. Adds nothing for another program's blob.
 */
el_status el_python_state_add(el_weights *weights, const char *blob, size_t bytes, el_error *err);

#endif

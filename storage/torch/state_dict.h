/* Lists the tensors of a module or a container, as state_dict() would. */
#ifndef EL_TORCH_STATE_DICT_H
#define EL_TORCH_STATE_DICT_H

#include "storage/torch/file.h"
#include "storage/weights/weights.h"

/* Adds the entries of `value` as the model's, without wrappers. A container that has no tensors
 * named like a model's gives all that lie within it. Entries that are no dense tensors
 * become objects. */
el_status el_state_dict_collect(const el_torch_file *file, el_py value, el_weights *weights,
                                el_error *err);

#endif

/* Keeps an entry of a state dict that is no dense tensor of ours, by pickling it again.
 *
 * What is written calls only functions that make tensors and plain data. So an export never hands
 * on a command that was hidden in its source. */
#ifndef EL_TORCH_OBJECT_H
#define EL_TORCH_OBJECT_H

#include "storage/torch/file.h"
#include "storage/weights/weights.h"

/* For all of one file's objects. Set the first two fields, and zero the rest. */
typedef struct {
    const el_torch_file *file;
    el_weights *weights;
    size_t bytes;
    size_t pieces;
} el_object_keeper;

/* Adds `value` to the weights. One that cannot be written again is added as unreadable. `obstacle`
 * is a tensor's, or else NULL. */
el_status el_object_keep(el_object_keeper *keeper, el_py value, const char *name,
                         const char *stored_as, const char *obstacle, el_error *err);

#endif

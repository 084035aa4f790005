/* Writes what torch.load reads: by default, with weights_only=True, unless the model has objects
 * that need more in their source too. */
#ifndef EL_TORCH_WRITE_H
#define EL_TORCH_WRITE_H

#include "storage/weights/weights.h"

/* A bare state dict; or with the optimizer, a dict of "state_dict", "optimizer", "epoch" and
 * "step". `buffer` has room for the largest tensor. */
el_status el_torch_write(el_atomic_file *draft, el_weights *weights, bool with_optimizer,
                         uint8_t *buffer, el_error *err);

#endif

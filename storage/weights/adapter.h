/* PEFT stores only what an adapter adds to a model, and leaves the adapter's name out of the keys:
 * lora_A.weight in the file is lora_A.default.weight in the model. */
#ifndef EL_WEIGHTS_ADAPTER_H
#define EL_WEIGHTS_ADAPTER_H

#include "storage/weights/weights.h"

/* Whether a model's tensor belongs to the adapter that PEFT calls "default". */
bool el_adapter_owns(const char *name);
/* Gives an adapter's tensors the names that they have in `model`, as far as it has them. */
el_status el_adapter_rename(el_weights *weights, const el_layout *model, el_error *err);

#endif

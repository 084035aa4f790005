/* The safetensors format: the length of a JSON header, the header, and the tensors' bytes. */
#ifndef EL_WEIGHTS_SAFETENSORS_H
#define EL_WEIGHTS_SAFETENSORS_H

#include "storage/weights/weights.h"

#define EL_SAFETENSORS_METADATA "__metadata__"
/* The entry of the metadata, as JSON text, that marks a file which we wrote with its optimizer. */
#define EL_SAFETENSORS_GROUPS "param_groups"
/* It is "assumed" if the parameters' names are a guess, which must not pass for knowledge. */
#define EL_SAFETENSORS_ORDER "parameter_order"

/* Its shape counts single numbers, where EL_DTYPE_F4_PAIR's counts pairs. */
#define EL_SAFETENSORS_F4 "F4"

/* Parses JSON within the limits of a header. Errors call it "its WHAT". */
el_status el_safetensors_parse(const char *text, size_t bytes, const char *what, json_t **out,
                               el_error *err);
/* Tied weights may be stored once, with metadata that maps their other names to that one. This adds
 * those names. */
el_status el_safetensors_tie(el_weights *weights, json_t *metadata, el_error *err);
/* Fills weights that have only their path and input. */
el_status el_safetensors_read(el_weights *weights, el_error *err);
/* Without the optimizer, the file depends on nothing but the model's tensors and class names.
 * `buffer` has room for the largest tensor. EL_INVALID if the model has objects. */
el_status el_safetensors_write(el_atomic_file *draft, el_weights *weights, bool with_optimizer,
                               uint8_t *buffer, el_error *err);

#endif

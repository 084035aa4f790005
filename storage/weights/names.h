/* What the dotted names of PyTorch's tensors tell: wrappers, encoders, heads and buffers. */
#ifndef EL_WEIGHTS_NAMES_H
#define EL_WEIGHTS_NAMES_H

#include "storage/weights/weights.h"

/* AveragedModel keeps this buffer beside the model that it wraps. */
#define EL_AVERAGING_COUNTER "n_averaged"

/* What the trained one of two networks is called. NULL ends the list. */
extern const char *const el_online_names[];

bool el_name_is_inside(const char *name, const char *layer);
/* Whether wrappers alone give a child this name. "module" is not one: layers are called that too.
 */
bool el_name_is_wrapper(const char *part);
/* Whether any part names a copy that follows the trained network, as MoCo's encoder_k does. */
bool el_name_is_target(const char *name);
/* Whether any part, or its beginning, names the trained one of two such networks. */
bool el_name_is_online(const char *name);
/* Whether the first part names a head, a target or a queue, of which a backbone has none. */
bool el_name_is_auxiliary(const char *name);
bool el_name_is_batch_counter(const char *name);
/* Whether it is the key for what a module's get_extra_state() returns. */
bool el_name_is_extra_state(const char *name);
/* Whether it may be trained: a model's tensor of a real type, other than batch norm's statistics.
 */
bool el_is_parameter(const el_tensor_info *tensor);
/* The name without any "module", and in torchvision's present spelling. */
void el_name_canonical(char out[EL_NAME_TEXT_BYTES], const char *name);

/* Removes the names of wrappers. A leading "module" is one only if every tensor is inside it. */
el_status el_names_unwrap(el_weights *weights, el_error *err);
/* Sets weights->wrappers, from how the names differ from the stored ones. */
void el_names_note_wrappers(el_weights *weights);
/* Keeps only the tensors in the layer `prefix`, and takes it off their names. Changes nothing and
 * clears *found if there are none. */
el_status el_names_enter(el_weights *weights, const char *prefix, bool *found, el_error *err);

#endif

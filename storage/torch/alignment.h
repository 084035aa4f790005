/* Works out which of a model's tensors an optimizer's numbered parameters are. A file tells only
 * their order within each group, and the shapes of their state. A guess could give a layer the
 * momentum of another, so there is an answer only if just one is possible. */
#ifndef EL_TORCH_ALIGNMENT_H
#define EL_TORCH_ALIGNMENT_H

#include "storage/weights/weights.h"

#define EL_UNMATCHED SIZE_MAX

typedef struct {
    size_t group;
    bool has_shape;
    el_tensor_info form;
    size_t tensor; /* the answer: an index into the layout, or EL_UNMATCHED */
} el_numbered;

/* Answers for every parameter, if each group has them in the model's order. Otherwise it clears
 * *aligned, and answers only for those with a shape that one tensor alone has. Those of a group
 * stand together. Sets *assumed if there are several groups, and the answer for a parameter with
 * state rests on their order: scripts that make groups often sort or reverse them. */
el_status el_align_parameters(const el_weights *weights, el_numbered *parameters, size_t count,
                              bool *aligned, bool *assumed, el_error *err);

#endif

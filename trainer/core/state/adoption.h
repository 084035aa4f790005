/* Taking on another state: from a peer, a checkpoint or a starting point. */
#ifndef EL_CORE_STATE_ADOPTION_H
#define EL_CORE_STATE_ADOPTION_H

#include "trainer/core/state/state.h"

/* Where the bytes of one tensor of a layout are. */
typedef struct {
    const uint8_t *data;
    elastic_memory memory;
} el_tensor_place;

/* With a NULL `run`, the weights only. */
el_status el_state_adopt(el_state *state, const el_layout *layout, const el_tensor_place *places,
                         const json_t *run, el_error *err);
/* The same from the layout's bytes, in one run of host memory. */
el_status el_state_adopt_bytes(el_state *state, const el_layout *layout, const uint8_t *bytes,
                               const json_t *run, el_error *err);

/* The same in two halves, for a learner. With the first it follows its group's commits, and its
 * caller gets the tensors later. Release *out_changes, which the second half needs. */
el_status el_state_adopt_run(el_state *state, const el_layout *layout, const json_t *run,
                             json_t **out_changes, el_error *err);
el_status el_state_adopt_tensors(el_state *state, const el_layout *layout,
                                 const el_tensor_place *places, const json_t *changes,
                                 el_error *err);
/* If the second half never comes. */
void el_state_forget_run(el_state *state);

#endif

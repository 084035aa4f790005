/* Where a state goes as it arrives, piece by piece, until it is whole and can be adopted.
 *
 * A rank with no sound state to lose has its caller's `place` put each tensor where it is to stay,
 * and so never has two copies. Any other keeps what it has, in case the rest never comes. */
#ifndef EL_CORE_STATE_LANDING_H
#define EL_CORE_STATE_LANDING_H

#include "trainer/core/state/adoption.h"

/* Zero is a closed one. */
typedef struct {
    const el_layout *layout;
    el_tensor_place *places; /* one for each of its tensors */
    const el_device *keeper; /* of the block */
    void *block;             /* for the tensors that the caller has not placed */
} el_landing;

/* Borrows `layout`. With `in_place` the caller's own tensors may be overwritten from now on.
 * `memory` is that in which the pieces will come. el_landing_close must follow even if this fails.
 */
el_status el_landing_open(el_landing *landing, el_state *state, const el_layout *layout,
                          bool in_place, elastic_memory memory, el_error *err);
void el_landing_close(el_landing *landing);

/* Takes the layout's bytes from `begin` to `end`, by a copy in `queue` that it waits for. */
el_status el_landing_write(const el_landing *landing, const el_device *queue, size_t begin,
                           size_t end, const uint8_t *bytes, el_error *err);

/* As el_state_adopt_bytes for a run's whole state, but `bytes` may be zeroed. Their pages are given
 * back as they move to where the caller places them, which may be memory that it has just taken. */
el_status el_landing_adopt_bytes(el_state *state, const el_layout *layout, uint8_t *bytes,
                                 const json_t *run, el_error *err);

/* Fresh pages take the system as long to provide as a peer to fill, so a joiner whose caller places
 * nothing gets them before anybody waits for it. If they prove too few, others are taken. */
void el_landing_expect(el_state *state, size_t bytes);
void el_landing_stop_expecting(el_state *state);

#endif

/* Sends one rank's state to the ranks that need it, from device to device.
 *
 * It travels in pieces through a small buffer that was set aside at the start. Only a rank that
 * needs the state makes room for all of it, so a join cannot run the survivors out of memory. That
 * rank takes it on only when it is whole, and so keeps what it had if the sender dies. */
#ifndef EL_CORE_STATE_TRANSFER_H
#define EL_CORE_STATE_TRANSFER_H

#include "trainer/core/group/group.h"
#include "trainer/core/state/state.h"

/* Every rank calls it, and those for which it is `needed` take on the source's state. A failure
 * closes the group. */
el_status el_transfer_state(el_state *state, el_group *group, size_t source, bool needed,
                            el_error *err);
/* Fresh pages take the system as long to provide as a peer to fill, so a joiner gets them before
 * anybody waits for it. If they prove too few, the transfer makes its own room. */
void el_transfer_expect(el_state *state, size_t bytes);
void el_transfer_stop_expecting(el_state *state);

#endif

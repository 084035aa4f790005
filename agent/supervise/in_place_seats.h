/* Which of a node's workers may have a seat, and what happens when one loses it. */
#ifndef EL_AGENT_IN_PLACE_SEATS_H
#define EL_AGENT_IN_PLACE_SEATS_H

#include "agent/supervise/in_place.h"

bool el_in_place_is_watched(const el_in_place *in_place, size_t local_rank);
/* Whether it can be given a seat. A hung one can, while it passes its state on. */
bool el_in_place_is_ready(const el_in_place *in_place, size_t local_rank);
/* Brings the node's key up to date with the workers. */
void el_in_place_update_key(el_in_place *in_place, const el_view *view, uint64_t now_ms);
/* A step is begun again, and the group waits for a new worker to get the state. */
uint64_t el_in_place_rejoin_ms(const el_in_place *in_place);
/* Counts a worker's loss toward quarantine, if it has cost the group anything. Of `fault`, the kind
 * is that for a worker with the state, the time only the stall, and the text completes "it ...". */
void el_in_place_count_fault(el_in_place *in_place, size_t local_rank, el_node_fault fault,
                             el_moment now);
/* For a worker that is being lost. Does nothing once it has a verdict, or has said that it fails.
 */
void el_in_place_note_fatal_step(el_in_place *in_place, size_t local_rank);
/* Gives up the seat of a worker that is no longer ready. `how` completes "it ...". */
void el_in_place_announce_loss(el_in_place *in_place, el_change_kind kind, const char *how,
                               el_moment now);
/* Stuck in a driver, a worker may take long to die. The group need not wait for that. */
void el_in_place_condemn(el_in_place *in_place, size_t local_rank, el_change_kind kind,
                         const char *why, el_moment now);
void el_in_place_signal(const el_in_place *in_place, size_t local_rank, int number);

#endif

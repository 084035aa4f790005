/* Checks that the replicas are still equal.
 *
 * Bad memory or a faulty device can change one without any error. Its gradients would then spoil
 * all the others, equally and for good. So the check is part of every vote on a sum, after the
 * micro-batches and before the commit, and it is made again before a state is saved. */
#ifndef EL_CORE_STATE_REPLICA_CHECK_H
#define EL_CORE_STATE_REPLICA_CHECK_H

#include "trainer/core/group/group.h"
#include "trainer/core/state/state.h"

/* Of the caller's state, the progress, the grids, and the step of a best evaluation that is to be
 * kept. It is for a commit, and reads the caller's `list_bytes` if there is one. */
el_status el_replica_hash(const el_state *state, uint64_t *out, el_error *err);
/* Of the same, but as it would be sent or saved, so the two are not comparable. In a world of one
 * it is 0, and costs nothing. */
el_status el_replica_checksum(const el_state *state, size_t world, uint64_t *out, el_error *err);
/* Has the ranks compare checksums, and sets `replicas`. This is the first that they hear of each
 * other between a commit and its save, so it also replaces *finishing by "on any rank". */
el_status el_replica_check(el_state *state, el_group *group, bool *finishing, el_error *err);
/* For EL_FLIP_BIT. */
el_status el_replica_flip_bit(const el_state *state, el_error *err);

#endif

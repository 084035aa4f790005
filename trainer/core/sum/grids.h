/* The grids of all of a task's sums, from one attempt and one commit to the next. `peaks` are
 * always those over all micro-batches, one for each tensor, so every rank decides alike. */
#ifndef EL_CORE_SUM_GRIDS_H
#define EL_CORE_SUM_GRIDS_H

#include "trainer/core/sum/sums.h"

/* Sets the widths for an exchange of all tensors. */
void el_grids_choose_widths(el_sums *sums);
/* Sets them for a second one, of the narrow tensors that may have overflowed. False if none is
 * needed, or the task has to be computed again anyway. */
bool el_grids_choose_overflowed(el_sums *sums, const el_batch *batch, const uint64_t *peaks);

/* Whether the results stand. If not, clear and add everything again, and they will. */
bool el_grids_judge(el_sums *sums, const el_batch *batch, const uint64_t *peaks);
/* Goes back to the committed grids, and says whether that changed any. */
bool el_grids_forget_trial(el_sums *sums);
/* Moves the grids on, given results that stand. The accumulator is then of no further use. */
el_status el_grids_commit(el_sums *sums, const el_batch *batch, const uint64_t *peaks,
                          uint64_t step, el_error *err);
/* Goes back to the grids from before that. */
void el_grids_undo_commit(el_sums *sums);

/* Of the committed grids, or else those of this attempt. */
uint64_t el_grids_hash(const el_sums *sums, bool trial);
/* The committed ones that have a history, as {name: [envelope, narrow]}. NULL if out of memory. */
json_t *el_grids_to_json(const el_sums *sums);
/* A tensor that `grids` lacks, or all if it is NULL, has no history. */
void el_grids_set(el_sums *sums, const json_t *grids);

#endif

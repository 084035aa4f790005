/* Taking back a commit whose caller has failed before it changed anything. The state is then the
 * one from before the task, as on a rank that missed the vote, and can be saved. */
#ifndef EL_CORE_STATE_UNDO_H
#define EL_CORE_STATE_UNDO_H

#include "trainer/core/state/state.h"

/* What a commit changes, as it was before. */
typedef struct {
    uint64_t hash; /* el_replica_hash; 0 if none was taken, and then there is no way back */
    el_progress progress;
    uint64_t skipped;
    bool has_begun;
    size_t history_count;
} el_undo;

el_undo el_undo_note(const el_state *state, uint64_t hash);
/* `sums` are the task's. After false, the state is fit only to be released. */
bool el_undo_commit(const el_undo *undo, el_state *state, el_sums *sums);

#endif

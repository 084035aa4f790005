#include "trainer/core/state/undo.h"

#include "trainer/core/state/replica_check.h"
#include "trainer/core/sum/grids.h"

el_undo el_undo_note(const el_state *state, uint64_t hash)
{
    const el_run *run = &state->run;
    return (el_undo){hash, run->progress, run->skipped, run->has_begun, run->history.count};
}

bool el_undo_commit(const el_undo *undo, el_state *state, el_sums *sums)
{
    if (undo->hash == 0) return false;
    el_run *run = &state->run;
    run->progress = undo->progress;
    run->skipped = undo->skipped;
    run->has_begun = undo->has_begun;
    run->history.count = undo->history_count;
    el_grids_undo_commit(sums);
    uint64_t hash;
    el_error unreadable;
    return el_replica_hash(state, &hash, &unreadable) == EL_OK && hash == undo->hash;
}

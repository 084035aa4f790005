/* What a rollback leaves in checkpoints: a note in those that it goes back from, and its count in
 * the one that it takes on. */
#ifndef EL_CORE_SAVE_ROLLBACK_H
#define EL_CORE_SAVE_ROLLBACK_H

#include "storage/manifest.h"
#include "trainer/core/save/store_thread.h"
#include "trainer/core/state/state.h"

/* Has the thread mark the checkpoints from the state's `convicted_from` on, and waits for that
 * only briefly. A failure is a warning. The store must outlast the thread. */
void el_rollback_mark_spoilt(const el_state *state, const el_store *store, el_store_thread *thread,
                             el_wait wait);
/* Call it before the checkpoint is taken on, so that the state is never the old one with the old
 * version. */
el_status el_rollback_count(const el_run *ours, el_manifest *manifest, el_error *err);

#endif

/* Drives machine.c: copies this rank's shards aside, calls the roll, reports, and has a thread of
 * its own do all that touches the store. Nothing here waits for the store but el_saver_await, and
 * el_saver_follow where there is no memory for the copy. */
#ifndef EL_CORE_SAVE_SAVER_H
#define EL_CORE_SAVE_SAVER_H

#include "storage/store/store.h"
#include "trainer/core/control/report.h"
#include "trainer/core/save/machine.h"
#include "trainer/core/state/state.h"

typedef struct el_saver el_saver;

/* Borrows the state, the group and the reporter, with its line to the agent. */
el_status el_saver_create(const el_save_options *options, const el_store *store,
                          const el_state *state, el_group *group, el_worker_reporter *reporter,
                          el_saver **out, el_error *err);
/* A second one of the same state, for another group. */
el_status el_saver_create_like(el_saver *saver, el_group *group, el_saver **out, el_error *err);
/* Cancels a save. A thread that is stuck in the store is left behind after a few seconds, and uses
 * nothing borrowed from then on. */
void el_saver_destroy(el_saver *saver);

/* EL_INVALID for a state that could never be saved, or sent to a peer. Call it before the first
 * step and after each; as it is not cheap, it looks ever less often. */
el_status el_saver_check_limits(el_saver *saver, el_error *err);

/* Whether elastic-ctl wants the current state saved. */
bool el_saver_is_requested(el_saver *saver);
/* Whether the state `after` the running task is due a save. */
bool el_saver_is_due(el_saver *saver, const el_progress *after);
/* Whether this rank knows the current state to be in a checkpoint. */
bool el_saver_is_saved(el_saver *saver);
/* Whether this rank is in no call to the store, and did not itself make the last save fail. */
bool el_saver_is_idle_and_sound(el_saver *saver);
/* How long even a slow store may take over the whole state; at most half of `final_ms`. */
uint64_t el_saver_patience_ms(el_saver *saver);
/* Whether the group must stay at this boundary until it is saved: it is the best so far, or the
 * next task is suspect. */
bool el_saver_holds_group(el_saver *saver, const el_save_vote *ballot);

/* Fills in all but `due` and `suspect`. */
void el_saver_vote(el_saver *saver, el_save_vote *vote);
/* Every rank calls this once for a ballot. *stay says that the save which the group needs is not
 * over. EL_UNSAVED if a final one has failed, or is overdue. */
el_status el_saver_follow(el_saver *saver, const el_save_vote *ballot, el_save_need need,
                          bool *stay, el_error *err);
/* Gives the save a moment, before the group votes again. `what` completes "waiting for ...". */
el_status el_saver_await(el_saver *saver, const char *what, el_error *err);

/* Before each new group. A save goes on only if it was `handed_over`: every member of the last
 * group has come from one boundary. */
void el_saver_regroup(el_saver *saver, bool handed_over);
/* A save was due at a boundary that the group does not follow. */
void el_saver_postpone(el_saver *saver);
/* The current state has just been read from a checkpoint. */
void el_saver_note_restored(el_saver *saver);
/* Another saver has saved the current state, so this one's save is given up. */
void el_saver_note_saved_by_other(el_saver *saver);

#endif

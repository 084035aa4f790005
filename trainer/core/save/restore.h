/* Taking the state from a checkpoint, and finding out from one that the job is over. A thread of
 * its own reads the store, so a save that is slow holds none of this up. Whoever holds the state
 * waits for an answer only briefly, and then goes on without it. */
#ifndef EL_CORE_SAVE_RESTORE_H
#define EL_CORE_SAVE_RESTORE_H

#include "storage/store/store.h"
#include "trainer/core/control/report.h"
#include "trainer/core/state/state.h"

typedef struct el_restorer el_restorer;

/* Borrows the state, the group and the reporter, with its line to the agent. */
el_status el_restorer_create(const el_store *store, el_state *state, el_group *group,
                             el_worker_reporter *reporter, el_restorer **out, el_error *err);
/* A thread that is stuck in the store is left behind. */
void el_restorer_destroy(el_restorer *restorer);

/* The "run" of the newest checkpoint with a sound manifest, or NULL; release it. For a worker that
 * is starting, which waits until it has the answer or is asked to leave. If it `has_peers` to
 * get the state from, it waits only briefly, and may leave both results as they are. */
el_status el_restore_peek(el_restorer *restorer, bool has_peers, json_t **out_run,
                          el_path *out_path, el_error *err);
/* EL_INVALID if the store cannot be written, for a reason that will not pass. One that fails in any
 * other way, or gives no answer soon, has the benefit of the doubt. */
el_status el_restore_check_writable(el_restorer *restorer, el_error *err);
/* The el_order_of the newest checkpoint not known to be damaged; 0 if there is none, or no answer
 * soon. */
uint64_t el_restore_newest_order(el_restorer *restorer);

/* What the store has of one el_order_of or later ones. */
typedef struct {
    bool has_checkpoint; /* with all of its shards */
    size_t unpublished;  /* saves that are under way, or were given up */
} el_store_survey;

/* Zero if there is no answer soon. */
el_store_survey el_restore_survey(el_restorer *restorer, uint64_t order);

typedef struct {
    bool found;   /* rank 0 has taken on a checkpoint */
    bool adopted; /* this rank has; set even if the call then fails */
    /* The job is over, and this node has only some shards of its result. The agent has been told.
     */
    bool ended_without_state;
} el_restored;

/* Every rank of the group calls this, to look for a checkpoint of at least `min_order`. With 0 the
 * group has nothing else to go on, and checkpoints that cannot be loaded are an error. With
 * replicas that holds for 1 too, and the state of step 0 is then given up. */
el_status el_restore_for_group(el_restorer *restorer, uint64_t min_order, el_restored *out,
                               el_error *err);
/* Marks the checkpoints from the state's `convicted_from` on, so that a restart from one of them
 * knows. Needs no open group. It waits only briefly, and a failure is a warning. */
void el_restore_note_doubt(el_restorer *restorer);
/* Every rank of a group that holds one state calls this. Rank 0 takes on the newest checkpoint from
 * before the state's `convicted_from`, as one more rollback. If there is none, that is cleared. */
el_status el_restore_before_doubt(el_restorer *restorer, el_restored *out, el_error *err);
/* For a worker that is not training; call it every so often. `found` says that the job is over and
 * that this worker holds the result. `is_saved`: its state is known to be in a checkpoint. */
el_status el_restore_if_complete(el_restorer *restorer, bool is_saved, el_restored *out,
                                 el_error *err);

#endif

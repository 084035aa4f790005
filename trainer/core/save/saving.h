/* A job's dealings with checkpoints. */
#ifndef EL_CORE_SAVE_SAVING_H
#define EL_CORE_SAVE_SAVING_H

#include "elastic.h"
#include "storage/catalog.h"
#include "storage/saver.h"
#include "trainer/core/group/ballot.h"
#include "trainer/core/sum/plan.h"

typedef struct {
    uint64_t every_steps, every_epochs, keep, replicas;
    double every_seconds;
    bool keep_best;
    el_saver *saver;
    void *share; /* pinned, and reused from save to save */
    size_t share_capacity;
    uint64_t saved_version;
    double last_seconds;
    bool owed;
    bool failed;    /* and the group has not been told yet */
    el_error error; /* this rank's last failure */

    /* The save under way. The saver's thread reads these, so they stay put until it is over. */
    bool active;
    uint64_t version, step;
    el_path path;
    el_path abandoned; /* the save before it, if that failed; otherwise "" */
    size_t shard_count;
    el_token generation;
    bool prunes;
    double began_seconds, stall_ms;

    bool lost;               /* some rank has failed at it */
    bool retake;             /* if it ends cancelled */
    double slow_seconds;     /* how long it may hold up others before the next warning */
    uint64_t all_written_ms; /* when every rank had written its shard; 0 before */

    char inspected[64];   /* the newest checkpoint that was found not to be the job's end */
    uint64_t end_seen_ms; /* when a part of the last one was first found; 0 before */
} el_saving;

/* saving.c */
/* The newest checkpoint not known to be damaged, by name alone. Its step is 0 if there is none, or
 * if the folder cannot be listed; loading or saving will then say why. */
el_catalog_entry el_saving_newest(const elastic_job *job);
/* Whether elastic-ctl wants the state of that step saved. */
bool el_saving_is_asked(const elastic_job *job, uint64_t step);
bool el_saving_due(const elastic_job *job, const el_progress *after);
void el_saving_cast_vote(elastic_job *job, el_save_vote *ballot);
/* A writer of the save under way may be gone: drops it, to be taken again. With replicas, the state
 * is saved again in any case. */
void el_saving_cut_short(elastic_job *job);
/* Acts on the last ballot: starts a save if one is due, owed or `wanted`, and the last is over. */
el_status el_saving_follow_ballot(elastic_job *job, bool wanted, bool *settled, el_error *err);
/* Returns once the current state is in a checkpoint, or with EL_UNSAVED. */
el_status el_saving_flush(elastic_job *job, el_error *err);

/* best.c */
/* Whether the current state is the best, and the group must save it before it trains on. */
bool el_best_is_unsaved(const elastic_job *job);
bool el_best_is_overdue(const elastic_job *job);
/* Gives that save up if it has failed or is overdue. Comes before el_saving_follow_ballot. */
void el_best_follow_ballot(elastic_job *job);
/* Gives the save a moment, and votes again. */
el_status el_best_await(elastic_job *job, el_error *err);

/* restore.c */
/* Every rank of the group calls this. Unless some checkpoint has at least `min_step`, *found is
 * false on all. Otherwise rank 0 has taken on the newest good one. With a `min_step` of 0 the group
 * has nothing else to go on, and damage is an error. */
el_status el_restore_for_group(elastic_job *job, uint64_t min_step, bool *found, el_error *err);
/* For a worker without a group. If the checkpoints show that the job is over, it now holds the
 * final state; or if this node has only a part of that, the job has ended without it. */
el_status el_restore_if_complete(elastic_job *job, bool *complete, el_error *err);

#endif

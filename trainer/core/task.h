/* One task, a training step or an evaluation: deal out its micro-batches, add them, sum over the
 * ranks, and after the vote commit. What a rank has added outlives a group that breaks. */
#ifndef EL_CORE_TASK_H
#define EL_CORE_TASK_H

#include "trainer/core/check/injected.h"
#include "trainer/core/state/catch_up.h"
#include "trainer/core/state/undo.h"

typedef enum {
    EL_TASK_NONE,
    EL_TASK_PAUSED,    /* it is the library's; the accumulator may hold a part of it */
    EL_TASK_RUNNING,   /* the caller takes and adds micro-batches */
    EL_TASK_COMMITTED, /* the caller applies the results */
    EL_TASK_SKIPPED,   /* the group has passed over it, and there are none */
} el_task_phase;

typedef struct {
    el_sums train_sums, test_sums;
    el_arrivals arrivals;  /* of the former */
    el_catch_up *catch_up; /* borrowed */
    el_stragglers stragglers;
    el_checker checker;
    el_injected injected;
    bool dealt;           /* the group has begun a task since it last healed */
    uint64_t steps_begun; /* by the group, counting each round */
    uint64_t step_us;     /* how long the last committed one took */

    el_task_phase phase;
    el_batch batch;
    uint64_t adoptions; /* the state's, when this task was chosen */
    el_sums *sums;
    el_assignment assignment;
    bool dealt_whole;    /* this attempt computes all that the rank was dealt, so it can be timed */
    atomic_bool misused; /* elastic_add has no way to say so itself */
    atomic_bool misweighed; /* nor has elastic_weigh */
    atomic_bool retracted;  /* the caller has taken back what it had added */
    bool overlaps;          /* this round's exchange has begun in the background */
    unsigned transients;    /* NaNs in it that did not recur, in this group */
    size_t taken_before;    /* this round */
    double began_seconds;
    uint64_t busy_us;
    uint64_t pause_ms; /* an evaluation stops for a vote at this time */
    uint64_t *peaks;   /* one for each sum: this rank's, and after the vote the group's */
    json_t *metrics;   /* from elastic_report */
    el_undo undo;
} el_task;

/* el_task_deinit must follow even if this fails, and accepts a zeroed task. */
el_status el_task_init(el_task *task, const el_device *device, const elastic_config *config,
                       const el_settings *settings, el_catch_up *catch_up, el_error *err);
void el_task_deinit(el_task *task);
/* Forgets how fast the ranks of the last group were. */
el_status el_task_regroup(el_task *task, size_t world, el_error *err);

/* To running: goes on with the paused task, or begins the next one. Every rank calls it. */
el_status el_task_begin(el_task *task, el_state *state, el_group *group,
                        el_worker_reporter *reporter, el_error *err);

/* As elastic_take and elastic_add_all, and as thread-safe. Unless `leave_by_ms` is 0, nothing is
 * taken if this rank's work would not be done by then. */
bool el_task_take(el_task *task, const el_plan *plan, uint64_t leave_by_ms, elastic_micro *out);
void el_task_add(el_task *task, const elastic_micro *micro, const elastic_addend *addends,
                 size_t count);
/* As elastic_weigh. */
void el_task_weigh(el_task *task, const elastic_micro *micro, double weight);
/* As elastic_retract. */
void el_task_retract(el_task *task, size_t sum, float *out);
/* Names the micro-batches that are taken and not yet added, as in "micro-batch 3 (samples 17, 4) of
 * step 9"; or is empty. Thread-safe. */
void el_task_name_pending(const el_task *task, const el_state *state, char *out, size_t size);
/* EL_INVALID unless each micro-batch that was taken has been added properly. */
el_status el_task_check_adds(const el_task *task, el_error *err);

/* From running to paused. Waits for the device. */
el_status el_task_pause(el_task *task, el_error *err);
/* Sums over the ranks, and fills in what this rank's `ballot` says about the task. */
el_status el_task_exchange(el_task *task, const el_state *state, el_group *group, el_ballot *ballot,
                           el_error *err);
/* After a vote that found the replicas equal and the round whole: commits the task or skips it, or
 * leaves it paused with another round to go. EL_DIVERGED for data that gives a NaN or an infinity;
 * for a faulty device, EL_DEVICE_LOST on its rank and EL_PEER_LOST on the others. */
el_status el_task_settle(el_task *task, el_state *state, el_group *group,
                         el_worker_reporter *reporter, const el_ballot *ballot, el_error *err);
/* After a vote on a round that some rank has retracted: all is dealt again. */
void el_task_begin_again(el_task *task, const el_state *state, const el_group *group);
/* To none, from any phase but running. */
void el_task_end(el_task *task);

#endif

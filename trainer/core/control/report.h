/* All that a worker tells the world: its events, their lines in the log, and its messages to the
 * agent. It only reads what it is given. With an agent, events and last words go to it, so that a
 * node with several workers says each thing once. */
#ifndef EL_CORE_CONTROL_REPORT_H
#define EL_CORE_CONTROL_REPORT_H

#include "common/workdir/events.h"
#include "trainer/core/control/agent_line.h"
#include "trainer/core/group/group.h"
#include "trainer/core/sum/stragglers.h"

typedef struct {
    el_agent_line *agent;
    const char *work_dir;
    pthread_mutex_t lock;      /* guards `events` */
    el_events events;          /* only without an agent */
    const char *last_obstacle; /* to NCCL, so that each is warned of once */
} el_worker_reporter;

/* Borrows both arguments. el_worker_reporter_deinit must follow. */
void el_worker_reporter_init(el_worker_reporter *reporter, el_agent_line *agent,
                             const char *work_dir);
void el_worker_reporter_deinit(el_worker_reporter *reporter);
/* For a process without an agent. If it fails, events are dropped. */
el_status el_worker_reporter_open_file(el_worker_reporter *reporter, el_error *err);
/* Whether this worker is the one that says what all of its node's workers could. */
bool el_report_speaks_for_node(const el_worker_reporter *reporter);

/* The group. */
void el_report_communicator(el_worker_reporter *reporter, const el_group *group,
                            const el_comm_choice *choice);
void el_report_broken(el_worker_reporter *reporter, const el_group *group, const char *why);
void el_report_waiting(el_worker_reporter *reporter, const el_group *group, const el_wait *wait);
/* Before el_stragglers_judge: each rank's speed, on micro-batches of so many samples. */
void el_report_speeds(el_worker_reporter *reporter, const el_group *group,
                      const el_stragglers *stragglers, uint64_t samples);
/* After el_stragglers_judge: names the ranks that have begun or ceased to lag. */
void el_report_stragglers(el_worker_reporter *reporter, const el_group *group,
                          const el_stragglers *stragglers, uint64_t step);

/* The state. */
void el_report_holding(el_worker_reporter *reporter, const el_group *group, uint64_t step);
void el_report_disputed(el_worker_reporter *reporter);
/* While this worker is not training: its agent may end it without losing a step. */
void el_report_saved(el_worker_reporter *reporter, uint64_t step);
/* After `step`, by which the learners, which are given by rank, are so far `behind`. */
void el_report_learning(el_worker_reporter *reporter, const el_group *group, const bool *learners,
                        uint64_t step, uint64_t behind);
/* `source` is "peer" or "checkpoint". */
void el_report_restored(el_worker_reporter *reporter, const el_group *group, uint64_t step,
                        const char *source);
/* A rank's state differed from the majority's; or with a `rank` of -1, there was no majority. */
void el_report_corruption(el_worker_reporter *reporter, const el_group *group, int64_t rank,
                          uint64_t step);
void el_report_mixed_numerics(el_worker_reporter *reporter, uint64_t step, const char *numerics);

/* Devices and data. */

/* A rank's result for a micro-batch of `step` has been shown to be wrong. */
typedef struct {
    size_t rank;
    uint64_t step;
    uint64_t in_doubt_from; /* the first committed step that it may have spoilt, or 0 */
    bool is_nan;
    bool put_out;
} el_device_fault;

void el_report_device_fault(el_worker_reporter *reporter, const el_group *group,
                            const el_device_fault *fault);
/* Two ranks differ, and nothing shows which is wrong. */
void el_report_unsettled(el_worker_reporter *reporter, const el_group *group, const size_t ranks[2],
                         uint64_t step, uint64_t in_doubt_from);
void el_report_nondeterministic(el_worker_reporter *reporter, uint64_t step);
/* What this worker is at, in case that ends it. Thread-safe. */
void el_report_computing(el_worker_reporter *reporter, const char *what);

/* A committed task, which has led to `progress`. */
typedef struct {
    const el_batch *batch;
    el_progress progress;
    uint64_t total_steps;
    json_t *metrics; /* from elastic_report */
    bool skipped;
} el_task_report;

el_status el_report_task(el_worker_reporter *reporter, const el_group *group,
                         const el_task_report *task, el_error *err);

/* Checkpoints. These three are thread-safe. */
void el_report_checkpoint(el_worker_reporter *reporter, uint64_t step, const char *path,
                          double stall_ms, double seconds);
void el_report_checkpoint_failed(el_worker_reporter *reporter, uint64_t step, const char *reason);
/* This rank wrote its shard, and another could not. */
void el_report_peer_save_failed(el_worker_reporter *reporter, uint64_t step);

/* Last words. */
void el_report_finished(el_worker_reporter *reporter, const el_finished_message *finished);
/* `last`: nobody else was left, so the state went into a checkpoint. `failed`: nobody asked. */
void el_report_left(el_worker_reporter *reporter, uint64_t step, bool last, bool failed);
/* Needs no job. Hands the error to the agent, or else prints it, and returns the exit code. */
int el_report_fatal(const el_error *error);

#endif

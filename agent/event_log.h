/* What a node writes down: its events file, and the messages that go with changes of membership.
 * Every worker reports each step, and the node logs it once. No other part of the agent touches the
 * events file. */
#ifndef EL_AGENT_EVENT_LOG_H
#define EL_AGENT_EVENT_LOG_H

#include <sys/types.h>

#include "agent/monitor/progress.h"
#include "common/cli/options.h"
#include "common/protocol/generation.h"
#include "common/workdir/events.h"
#include "rendezvous/view.h"

typedef struct {
    el_events events;
    el_job_progress progress;
    int64_t generation, step, evaluated_step, saved_step; /* the last that were logged */
    el_path saved_path;
    int64_t highest_step; /* never goes back, not even after a restore */
    int64_t durable_step; /* the highest that a checkpoint is known to have held */
} el_event_log;

void el_event_log_init(el_event_log *log);
/* Events from before this are only counted. */
el_status el_event_log_open(el_event_log *log, const char *work_dir, const char *node,
                            el_error *err);
void el_event_log_deinit(el_event_log *log);
/* Logs an event from a worker, unless another worker has reported the same. */
void el_event_log_relay(el_event_log *log, json_t *event);
/* `saves`: the workers do so when there are too few. */
void el_event_log_generation(el_event_log *log, const el_generation *generation, el_range nodes,
                             bool saves);
/* Counts a generation in which this node has no seat, and logs nothing. */
void el_event_log_count_generation(el_event_log *log, const el_generation *generation);
/* Likewise a save that another node has logged as failed. */
void el_event_log_save_failed_elsewhere(el_event_log *log, int64_t step);
void el_event_log_worker_started(el_event_log *log, pid_t pid, size_t local_rank);
void el_event_log_worker_exited(el_event_log *log, pid_t pid, size_t local_rank, const char *how);
/* Logs what has been lost of any output since the last call. */
void el_event_log_losses(el_event_log *log, uint64_t worker_log_lines);
void el_event_log_spare(el_event_log *log, const el_generation *generation);
/* `why` completes "this node ...". */
void el_event_log_evicted(el_event_log *log, const char *why, const char *outlook);
/* `reason` completes "node NAME ...". */
void el_event_log_quarantined(el_event_log *log, const char *node, const char *reason,
                              int64_t seconds);

/* A node's last words. A `work_dir` or an `ending` of NULL is for a program of whose checkpoints we
 * know nothing. */
void el_event_log_error(el_event_log *log, const el_error *err);
void el_event_log_finished(el_event_log *log, const char *work_dir, const el_ending *ending,
                           bool already);
void el_event_log_left(el_event_log *log, const char *work_dir, int64_t step, bool saved,
                       bool job_goes_on);
void el_event_log_stopped(el_event_log *log, int64_t step, bool saved);

#endif

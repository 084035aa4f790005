/* This node's worker processes, by local rank, with their logs. When they start and stop is up to
 * the supervisor. */
#ifndef EL_AGENT_WORKERS_H
#define EL_AGENT_WORKERS_H

#include "agent/event_log.h"
#include "agent/process/worker.h"
#include "agent/supervise/command.h"
#include "agent/supervise/logs.h"
#include "rendezvous/view.h"

typedef struct {
    const el_agent_options *options;
    el_event_log *event_log;
    size_t count;
    el_worker items[EL_WORKER_LIMIT];
    el_logs logs;
    /* For the next one that starts, as EL_LAUNCH_RUN_STATE and EL_LAUNCH_RUN_START. */
    char run_state[8], run_start[PATH_MAX + 512];
} el_workers;

typedef struct {
    size_t local_rank;
    pid_t pid;
    int wait_status;
    bool out_of_memory;
} el_worker_exit;

void el_workers_init(el_workers *workers, const el_agent_options *options, el_event_log *log);
/* Kills any that run. The patience is el_logs_deinit's. */
void el_workers_deinit(el_workers *workers, uint64_t tee_patience_ms);

/* `host` is where it is to listen. `placing` is NULL if it follows generations in place. */
el_status el_workers_start(el_workers *workers, size_t local_rank, const char *host,
                           const el_placing *placing, el_error *err);
/* Lets those that start from now on know whether they can get the state from a peer. */
void el_workers_note_run(el_workers *workers, const el_node *self, const el_view *view);
bool el_workers_running(const el_workers *workers);
/* Signals their process groups, and wakes any that are stopped. */
void el_workers_signal(const el_workers *workers, int number);
/* Has each worker give up the generation at its local rank, unless that is 0. */
void el_workers_abort(el_workers *workers, const el_token *generations);
void el_workers_kill(el_workers *workers);
void el_workers_warn_overdue(double grace_s);

#endif

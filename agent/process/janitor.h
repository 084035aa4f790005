/* A small process beside each agent that kills whatever a worker leaves behind: when the worker
 * ends, and when the agent does, even by SIGKILL. It knows a descendant by its session, by a mark
 * in its environment, or by its parent being one. The agent never waits for it while training. */
#ifndef EL_AGENT_JANITOR_H
#define EL_AGENT_JANITOR_H

#include "agent/options.h"
#include "agent/process/worker.h"

/* The first is in the agent's own environment, so a child that is to outlive it must drop it. */
#define EL_AGENT_MARK_VARIABLE "ELASTIC_AGENT_MARK"
#define EL_WORKER_MARK_VARIABLE "ELASTIC_WORKER_MARK"

typedef struct {
    pid_t pid;
    int fd;
    el_token told[EL_WORKER_LIMIT];
} el_janitor;

/* Forks, so call it before opening any lock or socket. `argv` is this process's own.
 * el_janitor_stop must follow even if this fails. */
el_status el_janitor_start(el_janitor *janitor, char **argv, el_error *err);
/* Tells it of any change in who holds the slot. */
void el_janitor_follow(el_janitor *janitor, size_t slot, const el_worker *worker);
/* Returns once it has swept up, or has had long enough. */
void el_janitor_stop(el_janitor *janitor);

#endif

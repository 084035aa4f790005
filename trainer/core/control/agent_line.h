/* A worker's line to its agent: an inherited socket, and a thread that listens to it.
 *
 * A new generation that keeps every member of the running one merely supersedes it, and the group
 * moves over at its next step boundary. Any other aborts it at once. */
#ifndef EL_CORE_CONTROL_AGENT_LINE_H
#define EL_CORE_CONTROL_AGENT_LINE_H

#include <pthread.h>
#include <stdatomic.h>

#include "common/base/channel.h"
#include "common/protocol/messages.h"

typedef struct {
    int fd;       /* -1 if this process has no agent */
    int abort_fd; /* readable while the generation in use is aborted */
    int wake_fd;
    const char *host; /* where to listen */
    uint64_t local_rank;

    atomic_bool superseded; /* a generation is waiting to be taken */
    atomic_bool aborted;
    atomic_bool abandoned; /* aborted by the agent, which has no new generation to offer */
    atomic_bool leaving;
    atomic_bool alone; /* abandoned while leaving: it is to save by itself, and join no more */
    _Atomic uint64_t leave_by_ms; /* a step that would end later is given up; 0 until then */
    atomic_bool stopping;         /* so is the whole group, which is to save first */
    bool out_of_time;             /* it leaves at max_seconds; only for the training thread */
    _Atomic uint64_t save_step;   /* a checkpoint of this step or a later one is wanted */
    atomic_bool active; /* raised by any progress; the agent replaces a worker that makes none */
    atomic_bool active_is_watched; /* by a crash's timer, which then lowers it */
    el_secret secret;              /* of the generation that was last taken */
    el_fatal_steps fatal_steps;    /* likewise */

    pthread_t thread;
    bool listening;
    pthread_mutex_t busy_lock; /* keeps the messages in the order of the count's changes */
    uint64_t busy_depth;
    pthread_mutex_t send_lock;
    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t answered;
    el_generation in_use;
    bool connected; /* the generation in use has built its links */
    el_generation offered;
    int64_t offered_rank;
    el_secret offered_secret;
    el_fatal_steps offered_fatal_steps;
    uint64_t questions, answers;
    bool confirmed;
} el_agent_line;

/* el_agent_line_deinit must follow even if this fails. */
el_status el_agent_line_init(el_agent_line *line, el_error *err);
void el_agent_line_deinit(el_agent_line *line);

/* Thread-safe. An agent that is gone takes its workers with it, so there is
 * nothing to do about a failure. */
void el_agent_line_send(el_agent_line *line, const el_worker_message *message);
/* For a process that has no line, or has closed it. False if no agent was told. */
bool el_agent_line_send_last(const el_worker_message *message);

/* Moves the newest generation, if there is one, to *out. *out_rank is -1 if it has no seat for this
 * worker. */
el_status el_agent_line_take(el_agent_line *line, el_generation *out, int64_t *out_rank,
                             bool *taken, el_error *err);
/* Whether a generation with a seat for this worker is waiting to be taken. */
bool el_agent_line_has_seat(el_agent_line *line);
void el_agent_line_mark_connected(el_agent_line *line);

/* Sleeps until there is news, or for at most `timeout_ms`. */
void el_agent_line_idle(el_agent_line *line, int timeout_ms);
/* As elastic_busy. */
void el_agent_line_set_busy(el_agent_line *line, bool busy);
/* Async-signal-safe. */
void el_agent_line_leave(el_agent_line *line);
/* The whole group is to save and leave, whether or not this node's agent has heard so. */
void el_agent_line_stop(el_agent_line *line);
/* A save of `step` has begun. Forgets a request that this meets, but none that comes meanwhile. */
void el_agent_line_settle_save(el_agent_line *line, uint64_t step);
/* Has the agent ask etcd whether this is still the job's generation; false if it cannot tell soon.
 * Always true without an agent. */
bool el_agent_line_confirm(el_agent_line *line, el_token generation);

#endif

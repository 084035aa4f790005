/* One worker process, and the socket that its agent talks to it through. Nothing here blocks on
 * the worker, which may be frozen. */
#ifndef EL_AGENT_WORKER_H
#define EL_AGENT_WORKER_H

#include <sys/types.h>

#include "common/base/channel.h"
#include "common/base/process.h"
#include "common/protocol/messages.h"

/* Zero, with an `fd` of -1, is a worker that is not running. */
typedef struct {
    pid_t pid;
    int fd;
    el_token token;
    el_lines inbox, outbox;
    int report_fd; /* for el_spawn_failure, unless it is 0 */
    char program[256];
    uint64_t look_ms;     /* when to look next whether it is dead but stuck */
    unsigned dying_looks; /* that have found it so */
    uint64_t oom_kills;   /* the machine's, when it started */
} el_worker;

el_status el_worker_start(el_worker *worker, const el_spawn_options *command, const char *host,
                          size_t local_rank, el_error *err);
/* Kills it if it runs, and frees what it holds. It gets a moment to go. */
void el_worker_stop(el_worker *worker);

/* Queues the message. A worker that lets its queue overflow is killed. */
void el_worker_send(el_worker *worker, const el_agent_message *message);
/* Sends what is queued, and takes the next message that can be decoded. Returns NULL if there is
 * none, and otherwise what the message borrows from, which the caller must release. */
json_t *el_worker_receive(el_worker *worker, el_worker_message *out);
/* Whether the process has ended, or is dead but stuck in the kernel. Its last messages can then
 * still be received. */
bool el_worker_reap(el_worker *worker, uint64_t now_ms, int *wait_status);
/* After that: whether the kernel seems to have killed it for lack of memory. Only root can read
 * whom it chose, so this is any SIGKILL after it has chosen someone. */
bool el_worker_ran_out_of_memory(const el_worker *worker, int wait_status);
/* After that: fails if its program could not even be started. */
el_status el_worker_check_started(const el_worker *worker, el_error *err);
/* The first half of el_worker_stop, for several workers that share one moment. */
void el_worker_kill_all(el_worker *workers, size_t count);

#endif

/* One worker process, and the socket that its agent talks to it through. Nothing here blocks on
 * the worker, which may be frozen. */
#ifndef EL_AGENT_WORKER_H
#define EL_AGENT_WORKER_H

#include <sys/types.h>

#include "common/base/channel.h"
#include "common/base/process.h"
#include "common/protocol/generation.h"

/* Zero, with an `fd` of -1, is a worker that is not running. */
typedef struct {
    pid_t pid;
    int fd;
    el_token token;
    el_lines inbox, outbox;

    el_token save_id; /* of the last order to save that it was given */

    /* What it has said. */
    int port; /* 0 until it is ready */
    bool holds_state;
    bool done;           /* it has left the group or finished, and is about to exit */
    bool finished;       /* the latter, and it holds the result */
    uint64_t active_ms;  /* when it last made progress */
    uint64_t busy_ms;    /* when its own long work began or was last logged; 0 outside that */
    bool spared;         /* it is past its limit, and that has been said */
    uint64_t lenient_ms; /* when there was last a reason to spare it */
    char hang[96];       /* set once it has been killed for making none; completes "it ..." */
    char last_error[EL_MESSAGE_BYTES];
    struct {
        int64_t question; /* 0 for none */
        el_token generation;
        uint64_t ticket;
    } confirmation;
} el_worker;

el_status el_worker_start(el_worker *worker, const el_spawn_options *command, const char *host,
                          size_t local_rank, el_error *err);
/* Kills it if it runs, and frees what it holds. */
void el_worker_stop(el_worker *worker);

/* Queues `message` and releases it. A worker that lets its queue overflow is killed. */
void el_worker_send(el_worker *worker, json_t *message);
/* Sends what is queued, and returns the next message or NULL. */
json_t *el_worker_receive(el_worker *worker);
/* Whether the process has ended; its last messages can then still be received. */
bool el_worker_reap(el_worker *worker, int *wait_status);

/* Whether it can be given a seat. */
bool el_worker_ready(const el_worker *worker);

#endif

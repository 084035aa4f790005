/* Where the workers' waits for each other are judged. Pure, but for its log lines.
 *
 * A waiting worker is not hung, so hangs.h never ends its wait, and usually a new generation does.
 * This covers the cases in which none would come:
 *
 * - All ranks wait, and no byte moves. Each node shows in its key that its workers do. The group is
 *   rebuilt, and after several times with no step in between, the node gives up.
 * - The workers cannot reach each other although the agents can. The node then complains of the
 *   other as if it had missed heartbeats, and blame.h leaves one of them out, for ever longer.
 * - A member is silent while etcd is away, or a worker is about to be killed. The workers are
 *   released from their wait, so that they can save. */
#ifndef EL_AGENT_DEADLOCK_H
#define EL_AGENT_DEADLOCK_H

#include "agent/local_node.h"
#include "common/protocol/messages.h"

/* A worker's last EL_WORKER_WAITING. */
typedef struct {
    el_token worker, generation, suspect;
    uint64_t silent_ms;
    uint64_t heard_ms; /* 0 once the wait is known to be over */
    char what[80];
} el_worker_wait;

typedef struct {
    el_token worker;
    uint64_t until_ms;
    unsigned times;
} el_shun;

typedef struct {
    uint64_t limit_ms;
    uint64_t hurried_ms;                   /* the limit for a worker that is out of time */
    el_worker_wait waits[EL_WORKER_LIMIT]; /* by local rank */
    uint64_t all_wait_ms;                  /* since when the keys have said that all do; or 0 */
    uint64_t silence_ms;                   /* since when a member has been silent; or 0 */
    uint64_t abort_ms;                     /* when a deadlocked generation is given up; or 0 */
    el_shun shuns[EL_SHUN_LIMIT];

    /* What has gone wrong since the members or the step last changed. */
    el_token generation;
    uint64_t members; /* a hash */
    int64_t step;
    unsigned deadlocks;
    el_token out_of_step; /* the last generation that ended so */
    el_token refused_by, refused_in;
    unsigned refusals;
    char why[EL_MESSAGE_BYTES / 2]; /* of the last deadlock */
} el_deadlock_watch;

typedef struct {
    const el_view *view;
    bool etcd_away;
    const el_verdict *verdicts; /* EL_WATCH_LIMIT of them */
    int64_t step;               /* of the workers' state */
    bool out_of_time;           /* the node is stopping, and has only the time for a save left */
    uint64_t hung_out_of_time;  /* a bit for each local rank that is as near to being killed */
} el_deadlock_facts;

void el_deadlock_init(el_deadlock_watch *watch, const el_agent_options *options);
/* For each of a worker's messages. */
void el_deadlock_hear(el_deadlock_watch *watch, size_t local_rank, el_token worker,
                      const el_worker_message *message, uint64_t now_ms);
/* For each turn. Brings the node's key up to date, and fills `aborts`, by local rank, with the
 * generation that a worker is to give up, or 0. Fails when the node is to give up. */
el_status el_deadlock_service(el_deadlock_watch *watch, const el_deadlock_facts *facts,
                              el_local_node *node, el_turn turn, el_token aborts[EL_WORKER_LIMIT],
                              el_error *err);

#endif

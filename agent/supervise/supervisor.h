/* How the agent looks after its workers. There are two ways:
 *
 *   in_place.h   the trainer, or a script that uses libelastic. Its workers talk to the agent, and
 *                follow generations without being restarted.
 *   relaunch.h   a *plain* program, which is stopped and started again for each generation, with
 *                torchrun's environment.
 *
 * Nothing tells from outside whether a script uses libelastic. So it is relaunched until any worker
 * of the job speaks to its agent, and the loop then hands the workers over, once and for good.
 *
 * A supervisor never stops the agent itself. It fails, or sets *stop, which starts as zero. */
#ifndef EL_AGENT_SUPERVISOR_H
#define EL_AGENT_SUPERVISOR_H

#include "agent/local_node.h"
#include "agent/stop_reason.h"
#include "agent/supervise/workers.h"

typedef struct {
    bool training;      /* provided that the node has a seat */
    bool run_on;        /* they have work of their own after the job's end */
    bool all_done;      /* with the job, although they may still run */
    uint64_t gather_ms; /* how long a newcomer waits for another, to share one generation */
    el_last_step last_step;
    int64_t step;         /* of the state that they hold, or last held */
    uint64_t rejoin_ms;   /* what a worker's loss and its return take of the group's time */
    int64_t unsaved_step; /* of a state that they hold and have not said is saved; or 0 */
    double longest_save_s;
    int64_t micro_batches; /* of one step, or 0 */
    json_t *speeds;        /* of the ranks, as last reported; or NULL */
} el_worker_summary;

/* The moment of a call. */
typedef struct {
    el_turn turn;
    const el_rendezvous *rendezvous; /* it has a view whenever there are workers */
    bool working;                    /* the node has registered, and is not stopping */
} el_moment;

typedef struct {
    /* The workers report their steps, and save in the work folder when they are told to leave. */
    bool keeps_state;
    const char *on_signal; /* what the user is told will happen */

    el_worker_summary (*summarize)(const void *self);
    /* A member that has given up in a way that others are likely to, or NULL. */
    const char *(*quitter)(const void *self, const el_view *view);

    /* Whether a worker that has ended may be collected, which kills what it has left running. */
    bool (*may_reap)(const void *self, pid_t pid);
    /* It has been collected, and its last messages have been heard. */
    el_status (*bury)(void *self, const el_worker_exit *exit, el_moment now, el_stop_reason *stop,
                      el_error *err);
    /* For each turn, even if etcd is away: whatever is due by the clock. */
    el_status (*tend)(void *self, el_moment now, el_error *err);

    /* The node has just taken the view's generation as the present one. */
    void (*adopt)(void *self, el_moment now);
    /* Before each step of the membership protocol, while the node is working: acts on the view, and
     * brings the node's key up to date. */
    el_status (*follow)(void *self, el_moment now, el_stop_reason *stop, el_error *err);

    /* The job is finished. Fails if that does not mean that this node's command has been run. */
    el_status (*check_finished)(const void *self, el_error *err);
    /* Tells the workers to go, or kills those that have nothing to finish. It is called again if
     * the reason becomes final, or the deadline, at which they are killed, comes closer. */
    void (*dismiss)(void *self, const el_stop_reason *reason, uint64_t now_ms,
                    uint64_t deadline_ms);
} el_supervisor_ops;

typedef struct {
    const el_supervisor_ops *ops;
    void *self;
} el_supervisor;

#endif

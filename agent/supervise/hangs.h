/* Where a hang is judged: a worker that lives, but gets nowhere. These functions are pure. The
 * supervisors feed them, and do the killing.
 *
 * A worker that follows in place says that it is active whenever it has added to a sum or is
 * waiting for others, so only the one that the rest are waiting for falls silent. A plain program
 * gives no sign of life but its output. */
#ifndef EL_AGENT_HANGS_H
#define EL_AGENT_HANGS_H

#include "agent/pause.h"
#include "rendezvous/view.h"

/* A script may validate or upload on one rank, for which DDP with NCCL waits as long. */
enum { EL_SCRIPT_HANG_LIMIT_MS = 600000 };

/* What the limit follows from. Zero everything but the first two. */
typedef struct {
    double timeout_s; /* --hang-timeout, or 0 */
    bool is_script;
    int64_t generation; /* of the last step */
    uint64_t step_ms;   /* when that was committed */
    uint64_t long_step_ms;
    uint64_t long_start_ms; /* the longest that a worker has taken to get ready, or was given */
} el_hang_rules;

/* Of one worker. */
typedef struct {
    uint64_t active_ms;   /* when it last made progress */
    uint64_t busy_ms;     /* when its own long work began or was last remarked on; 0 outside that */
    bool spared;          /* it is past the limit, and has been given longer */
    uint64_t lenient_ms;  /* when there was last a reason to spare it */
    uint64_t started_ms;  /* 0 until el_hangs_judge_start has seen it */
    uint64_t remarked_ms; /* how long it had been starting when that was last remarked on */
} el_hang_watch;

typedef struct {
    enum {
        EL_HANG_NONE,
        EL_HANG_SPARED, /* a holder has just passed the limit, and gets `limit_ms` instead */
        EL_HANG_KILL,
    } kind;
    uint64_t idle_ms, limit_ms;
} el_hang_verdict;

void el_hangs_note_step(el_hang_rules *rules, int64_t generation, uint64_t now_ms);
/* How long a worker may be inactive. */
uint64_t el_hangs_limit_ms(const el_hang_rules *rules);

/* The next five are for each turn, in this order. */

/* Leaves out the agent's own pauses, and work that the worker has announced. Returns whether that
 * work has lasted for another EL_SCRIPT_HANG_LIMIT_MS. */
bool el_hangs_discount_pauses(el_hang_watch *watch, el_turn turn);
/* True well before the limit, so that the other nodes know of it by then. */
bool el_hangs_is_stalled(const el_hang_rules *rules, const el_hang_watch *watch, uint64_t now_ms);
/* Whether killing one of this node's holders would cost no step. `view` is NULL if etcd is away. */
bool el_hangs_may_lose_a_holder(const el_hang_rules *rules, const el_view *view,
                                const el_node *self);
/* Whether a worker without the state keeps others that have it from training. */
bool el_hangs_may_lose_a_joiner(const el_view *view);
/* `may_lose` is the answer of whichever of those two fits the worker. */
el_hang_verdict el_hangs_judge(const el_hang_rules *rules, el_hang_watch *watch, bool holds_state,
                               bool may_lose, uint64_t now_ms);

/* For each turn until a worker is ready, after el_hangs_discount_pauses. EL_HANG_SPARED asks for a
 * remark. To load data may take any time, so there is a limit only once a worker of this node has
 * shown how long that is; and each that is killed leaves its successor longer. */
el_hang_verdict el_hangs_judge_start(el_hang_rules *rules, el_hang_watch *watch, uint64_t now_ms);
void el_hangs_note_ready(el_hang_rules *rules, el_hang_watch *watch, uint64_t now_ms);

/* Of all of a plain program's workers on this node, as often only one rank prints. */
typedef struct {
    uint64_t bytes;      /* that they have printed */
    uint64_t changed_ms; /* when they last did, or started */
} el_output_watch;

bool el_hangs_output_has_stalled(el_output_watch *watch, uint64_t bytes, double timeout_s,
                                 el_turn turn);

#endif

/* Bringing joiners level without making the group wait for a long transfer.
 *
 * A joiner is then a *learner* for a few steps. It has its seat, adds nothing to the sums, and gets
 * their results as any rank does. The state from before those steps comes as cargo, an equal part
 * in each. The learner then adopts it, replays its backlog, and sits out one more task meanwhile.
 *
 * Only plain training steps go on during a catch-up. Before anything else, step.c ends it: the
 * group waits for the rest. A catch-up does not outlive its group. */
#ifndef EL_CORE_STATE_CATCH_UP_H
#define EL_CORE_STATE_CATCH_UP_H

#include "trainer/core/control/report.h"
#include "trainer/core/state/backlog.h"
#include "trainer/core/state/transfer.h"

/* The same on every rank. */
typedef enum {
    EL_CATCH_UP_NONE,
    EL_CATCH_UP_UNDER_WAY,
    EL_CATCH_UP_TO_END,    /* at the next boundary */
    EL_CATCH_UP_REPLAYING, /* the learners take part in collectives again once they are level */
} el_catch_up_stage;

/* What this rank allows. Zero is no catch-up. */
typedef struct {
    uint64_t most_steps;
    uint64_t step_us; /* how long a step takes; 0 if it does not know */
} el_catch_up_terms;

/* Zero but for the first four, of which three are borrowed. */
typedef struct {
    el_state *state;
    el_group *group;
    el_worker_reporter *reporter;
    int longest_pause_ms; /* that needs no catch-up; -1 to go by the time of a step */

    el_catch_up_stage stage;
    bool *learners; /* by rank; NULL at stage none */
    size_t steps, steps_done;
    el_transfer transfer;
    el_room room; /* for a holder's share in the next one */

    /* On a learner. */
    el_backlog backlog;
    json_t *changes;
    bool was_cut_short; /* its last one was, and so the next could be, without end */
} el_catch_up;

/* How many steps a transfer that would take `pause_us` is spread over, up to `terms.most_steps`; 0
 * if the group had better wait. Pure. */
size_t el_catch_up_count_steps(el_catch_up_terms terms, uint64_t pause_us,
                               uint64_t longest_pause_us);

/* For a holder that has heard of a newer generation, which may bring joiners. Starts to make room
 * for its share, if that is large and there is memory. */
el_status el_catch_up_expect(el_catch_up *catch_up, el_error *err);
/* Whether that is still going on, so that the group had better take another step first. */
bool el_catch_up_is_making_room(const el_catch_up *catch_up);
/* Once the next group has healed, or is not going to. */
void el_catch_up_stop_expecting(el_catch_up *catch_up);

/* Every rank calls it, and those for which it is `needed` take on the source's state: at once, or
 * by a catch-up that is then under way. A failure closes the group. */
el_status el_catch_up_begin(el_catch_up *catch_up, size_t source, bool needed,
                            el_catch_up_terms terms, el_error *err);
/* From any stage to none, once the group is closed. */
void el_catch_up_abandon(el_catch_up *catch_up);

/* Whether the state is still on its way. */
bool el_catch_up_is_sending(const el_catch_up *catch_up);
/* Whether this rank follows its group with no state of its own. */
bool el_catch_up_is_learning(const el_catch_up *catch_up);
/* Whether this rank's caller has missed steps to apply. */
bool el_catch_up_is_replaying(const el_catch_up *catch_up);

/* For each round of a task. */
el_cargo el_catch_up_begin_round(el_catch_up *catch_up);
/* For a learner whose round has begun, and which has nothing to compute. */
void el_catch_up_use_idle_time(el_catch_up *catch_up);
/* The round cannot be settled while some ranks have no state. */
void el_catch_up_hurry(el_catch_up *catch_up);
/* Just before a task is committed or skipped. */
void el_catch_up_note_commit(el_catch_up *catch_up, const el_batch *batch);

/* While it is sending, at a boundary: waits for what is left, and has the learners adopt it. */
el_status el_catch_up_end(el_catch_up *catch_up, el_error *err);
/* While this rank is replaying: offers its caller the next missed step, or else returns false, and
 * the rank holds the state. */
bool el_catch_up_replay(el_catch_up *catch_up);

#endif

/* The steps that a learner's group has committed since the state that it is being sent. It keeps
 * their results, and its caller then applies them in turn, as a rank with no micro-batches would.
 */
#ifndef EL_CORE_STATE_BACKLOG_H
#define EL_CORE_STATE_BACKLOG_H

#include "trainer/core/sum/sums.h"

enum { EL_BACKLOG_LIMIT = 4 };

typedef struct {
    el_progress before;
    el_batch batch;
    float *results;
} el_missed_step;

typedef enum {
    EL_REPLAY_NONE,
    EL_REPLAY_DUE,     /* the caller has the state from before the next missed step */
    EL_REPLAY_OFFERED, /* it has been given that step */
    EL_REPLAY_APPLIED, /* it has the results */
} el_replay_phase;

/* Zero is a closed one. */
typedef struct {
    el_sums *sums;
    el_missed_step steps[EL_BACKLOG_LIMIT]; /* the first has the sums' own memory for results */
    size_t capacity, count, replayed;
    el_replay_phase phase;
} el_backlog;

/* Makes room for up to `steps`, as far as `spare_bytes` of host memory or the device allow, and for
 * one in any case. Borrows `sums`, whose results go to the backlog until it is replayed. */
void el_backlog_open(el_backlog *backlog, el_sums *sums, size_t steps, size_t spare_bytes);
void el_backlog_close(el_backlog *backlog);

/* Brings in the pages for the results of the step after the present one. Otherwise its exchange
 * would wait for them. */
void el_backlog_touch_next(el_backlog *backlog);
/* The sums' results are those of a committed step. */
void el_backlog_add(el_backlog *backlog, const el_progress *before, const el_batch *batch);

/* From none to due, once the caller has the state. */
void el_backlog_begin_replay(el_backlog *backlog);
/* From due or applied to offered; or false, if no step is left. */
bool el_backlog_offer(el_backlog *backlog);
/* From offered to applied. Puts the step's results where the caller expects them. */
el_status el_backlog_apply(el_backlog *backlog, el_error *err);
/* While one is offered or applied: that step, and how many come after it. */
const el_missed_step *el_backlog_step(const el_backlog *backlog);
size_t el_backlog_steps_after(const el_backlog *backlog);

#endif

/* The first thing that a generation does, and what it does again if its replicas diverge: find the
 * newest sound state among its ranks and the checkpoints, and copy it to whoever lacks it. Peers
 * win ties, so survivors read no checkpoint.
 *
 * Every rank calls el_heal_compare, then looks for a checkpoint of at least `min_saved_order`, and
 * then calls el_heal_level. */
#ifndef EL_CORE_STATE_HEAL_H
#define EL_CORE_STATE_HEAL_H

#include "trainer/core/state/catch_up.h"
#include "trainer/core/state/census.h"

typedef struct {
    el_state *state; /* the caller sets these five */
    el_group *group;
    el_worker_reporter *reporter;
    el_catch_up *catch_up;
    el_catch_up_terms terms;

    /* What the ranks have told each other. */
    el_census census;
    el_holding ours;
    bool same_numerics;
    bool any_dispute; /* now, or in a generation that did not get to settle it */
    uint64_t disputes;
    uint64_t doubt[EL_DOUBT_WORDS];
    uint64_t min_saved_order; /* that would beat the peers; 0 if none has a state to go on from */
} el_heal;

el_status el_heal_compare(el_heal *heal, el_error *err);
/* `restored`: rank 0 has taken on a checkpoint. Afterwards every rank holds the same state, but for
 * the learners of a catch-up. */
el_status el_heal_level(el_heal *heal, bool restored, el_error *err);

#endif

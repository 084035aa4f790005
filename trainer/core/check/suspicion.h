/* Whether a micro-batch may be killing or hanging whoever computes it. Pure.
 *
 * Nothing shows which one a lost worker was on, so the whole step is suspect. It is not dealt to
 * as few nodes as it has struck, a third time, or with cross-checks, before the state is saved.
 * Each rank goes by what it has seen and been told, and the vote takes the most suspicious. */
#ifndef EL_CORE_CHECK_SUSPICION_H
#define EL_CORE_CHECK_SUSPICION_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/protocol/fatal_steps.h"

/* Zero is none. */
typedef struct {
    uint64_t step;       /* the last that was committed when the losses came */
    uint64_t losses;     /* of workers */
    el_fatal_steps lost; /* the states that went with their last holders */
} el_suspicion;

void el_suspicion_note_loss(el_suspicion *suspicion, uint64_t step);
/* A cross-check deals a micro-batch to several ranks, so one more try could end them all. */
void el_suspicion_note_cross_check(el_suspicion *suspicion, uint64_t step);
/* Takes in what the agents know. The state that the group holds is at `step`, so those at later
 * fatal steps were lost, and must not be a second time. */
void el_suspicion_inherit(el_suspicion *suspicion, const el_fatal_steps *fatal, uint64_t step);

/* About the work that follows `step`. */
bool el_suspicion_covers(const el_suspicion *suspicion, uint64_t step);
bool el_suspicion_demands_save(const el_suspicion *suspicion, uint64_t step, size_t nodes);

#endif

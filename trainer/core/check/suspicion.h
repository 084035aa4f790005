/* Whether a micro-batch may be killing or hanging whoever computes it. Pure.
 *
 * Nothing shows which one a lost worker was on, so the whole step is suspect. It is not dealt to
 * the last node, a third time, or with cross-checks, before the state is saved. Each rank goes by
 * what it has seen itself, and the vote takes the most suspicious. */
#ifndef EL_CORE_CHECK_SUSPICION_H
#define EL_CORE_CHECK_SUSPICION_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Zero is none. */
typedef struct {
    uint64_t step;      /* the last that was committed when the losses came */
    uint64_t losses;    /* of workers */
    uint64_t lost_step; /* a state that went with this worker's predecessor; or 0 */
} el_suspicion;

void el_suspicion_note_loss(el_suspicion *suspicion, uint64_t step);
/* A cross-check deals a micro-batch to several ranks, so one more try could end them all. */
void el_suspicion_note_cross_check(el_suspicion *suspicion, uint64_t step);
/* This worker's predecessor ended after `fatal_step`, and the state that the group holds is at
 * `step`. If that is earlier, the predecessor's state was lost, and must not be a second time. */
void el_suspicion_inherit(el_suspicion *suspicion, uint64_t fatal_step, uint64_t step);

/* About the work that follows `step`. */
bool el_suspicion_covers(const el_suspicion *suspicion, uint64_t step);
bool el_suspicion_demands_save(const el_suspicion *suspicion, uint64_t step, size_t nodes);

#endif

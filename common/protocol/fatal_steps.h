/* The steps after which the job has lost a worker that held the state. The work that follows one of
 * them may be what killed it. Agents pool these in etcd, and tell their workers with each offer.
 *
 * Only the highest few are kept: a job does not get past a step that always kills, so no other loss
 * can push that one out. */
#ifndef EL_COMMON_PROTOCOL_FATAL_STEPS_H
#define EL_COMMON_PROTOCOL_FATAL_STEPS_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

enum { EL_FATAL_STEP_LIMIT = 4 };

/* Zero is none. */
typedef struct {
    int64_t steps[EL_FATAL_STEP_LIMIT]; /* the highest first, then zeros */
} el_fatal_steps;

bool el_fatal_steps_has(const el_fatal_steps *fatal, int64_t step);
/* Returns whether that changes anything. Step 0 has nothing to lose, and is left out. */
bool el_fatal_steps_add(el_fatal_steps *fatal, int64_t step);
void el_fatal_steps_merge(el_fatal_steps *fatal, const el_fatal_steps *other);

/* NULL if out of memory. */
json_t *el_fatal_steps_to_json(const el_fatal_steps *fatal);
/* Passes over whatever is no step. */
el_fatal_steps el_fatal_steps_from_json(const json_t *array);

#endif

/* Guesses which micro-batches a rank will take, so that their samples can be loaded early. Pure. */
#ifndef EL_CORE_SUM_PREFETCH_H
#define EL_CORE_SUM_PREFETCH_H

#include "trainer/core/sum/assignment.h"

/* A rank in the middle of a task. */
typedef struct {
    const el_plan *plan;
    el_progress progress;
    const el_batch *batch;
    const el_assignment *assignment;
    bool dealt_whole; /* the assignment is of the whole task, and not of what a fault left */
    bool is_last;     /* no task follows, whatever the plan says */
    size_t rank, world;
} el_prefetch;

/* As elastic_foresee. */
bool el_prefetch_guess(const el_prefetch *now, uint64_t ahead, elastic_foreseen *out,
                       uint64_t *samples);

#endif

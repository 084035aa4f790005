/* Finds the ranks that hold a group back. Pure: every rank feeds it the same figures, and so comes
 * to the same assignments.
 *
 * Ranks are timed only in steps that are dealt evenly. A rank with fewer micro-batches keeps fewer
 * threads busy and would look slower still, and one with none could never show that it is well. */
#ifndef EL_CORE_SUM_STRAGGLERS_H
#define EL_CORE_SUM_STRAGGLERS_H

#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"

enum {
    EL_STRAGGLER_WINDOW = 16, /* steps between two comparisons */
    EL_NORMAL_COST = 16,      /* the cost of a micro-batch on a rank that keeps up */
};

typedef struct {
    size_t world;
    uint64_t steps;    /* committed in this window */
    uint64_t *timings; /* [2 * world]: each rank's best time for a step, then for a micro-batch */
    uint64_t *costs;   /* [world] */
    uint64_t *scratch; /* [world] */
    size_t count;
} el_stragglers;

/* el_stragglers_deinit must follow even if this fails, and accepts a zeroed struct. */
el_status el_stragglers_init(el_stragglers *stragglers, size_t world, el_error *err);
void el_stragglers_deinit(el_stragglers *stragglers);

/* The costs to deal the next step by, or NULL to deal it evenly. */
const uint64_t *el_stragglers_costs(const el_stragglers *stragglers);
/* Counts a committed step. A `micro_count` of 0 says that it tells nothing about this rank. */
void el_stragglers_record(el_stragglers *stragglers, size_t rank, uint64_t busy_us,
                          size_t micro_count);

/* Whether to max-reduce `timings` over the ranks now, and then to call el_stragglers_judge. */
bool el_stragglers_due(const el_stragglers *stragglers);
/* Sets the costs and starts a new window. Leaves the earlier costs in `scratch`. */
void el_stragglers_judge(el_stragglers *stragglers);

#endif

/* This rank's share of a task: the micro-batches that it has to compute, and those that its
 * accumulator already holds. The held ones survive a change of membership, so after a fault only
 * the lost rank's work is done again. */
#ifndef EL_CORE_SUM_ASSIGNMENT_H
#define EL_CORE_SUM_ASSIGNMENT_H

#include <stdatomic.h>

#include "common/base/error.h"
#include "trainer/core/sum/plan.h"
#include "trainer/core/sum/weight.h"

#define EL_NOBODY SIZE_MAX

/* What this rank does with a micro-batch in its queue. */
typedef enum {
    EL_USE_SUM,
    EL_USE_PROBE,  /* sums it, and takes a checksum */
    EL_USE_REPEAT, /* only takes a checksum */
} el_use;

typedef struct {
    _Atomic uint64_t summed, repeated; /* checksums of which sums were added; 0 for none */
    el_use use;
    el_weight weight; /* once it is taken */
} el_micro_state;

typedef struct {
    size_t micro_count;
    el_micro_state *micros; /* these three are by micro-batch */
    uint64_t *holders;      /* how many ranks hold it */
    uint64_t *owners;       /* the rank that it was last dealt to, or EL_NOBODY */
    size_t *queue;
    size_t share, queued; /* the repeats come after the share */
    atomic_size_t taken;
} el_assignment;

/* el_assignment_deinit must follow even if this fails. */
el_status el_assignment_init(el_assignment *assignment, size_t max_micro_count, el_error *err);
void el_assignment_deinit(el_assignment *assignment);

/* Starts on a task of which nothing is held. */
void el_assignment_reset(el_assignment *assignment, size_t micro_count);
/* Sets `holders` to this rank's part, for the caller to sum over all ranks. */
void el_assignment_list_held(el_assignment *assignment);
/* Whether no micro-batch has two holders, as it can when a rank comes back after an absence. */
bool el_assignment_disjoint(const el_assignment *assignment);
/* Deals out the micro-batches that have no holder: evenly, or so that all finish soonest if each
 * rank has a cost for one. `excused`, unless NULL, has by rank who gets none. */
void el_assignment_deal(el_assignment *assignment, size_t rank, size_t world, const uint64_t *costs,
                        const bool *excused);
/* For a round of nothing but repeats. */
void el_assignment_deal_nothing(el_assignment *assignment);
/* These two come after a deal, and before the first take. They may be called twice. */
void el_assignment_probe(el_assignment *assignment, size_t index);
void el_assignment_repeat(el_assignment *assignment, size_t index);

/* These five are thread-safe. */
bool el_assignment_take(el_assignment *assignment, size_t *out_index);
void el_assignment_count_add(el_assignment *assignment, size_t index, size_t sum);
bool el_assignment_holds(const el_assignment *assignment, size_t index);
/* Whether a micro-batch that was taken has had any add. */
bool el_assignment_is_begun(const el_assignment *assignment, size_t index);
/* Whether a micro-batch that was taken has had one add for each of `sum_count` sums. */
bool el_assignment_is_added(const el_assignment *assignment, size_t index, size_t sum_count);

/* Of the micro-batches that it holds. */
el_weight el_assignment_weight(const el_assignment *assignment);
/* Whether it is the last of this rank's share, or a repeat, which comes after that. */
bool el_assignment_is_last(const el_assignment *assignment, size_t index);
bool el_assignment_all_taken(const el_assignment *assignment);
/* Whether all that were taken are added. */
bool el_assignment_consistent(const el_assignment *assignment, size_t sum_count);

#endif

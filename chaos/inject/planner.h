/* Chooses what to break. Pure: the same seed and settings give the same series of faults.
 *
 * Kinds come in shuffled rounds, each asked kind once a round, so that even a short run sees all of
 * them. A plan always leaves a number of nodes that is within the job's range. */
#ifndef EL_CHAOS_INJECT_PLANNER_H
#define EL_CHAOS_INJECT_PLANNER_H

#include "chaos/trace/fault.h"
#include "common/cli/options.h"

typedef struct {
    el_fault_kind kind;
    size_t seat;        /* the victim's place among the members; rank 0 is on seat 0 */
    size_t local_rank;  /* the victim among that node's workers */
    size_t new_nodes;   /* agents to start: a newcomer, a replacement or a whole new group */
    double delay_steps; /* in [0, 1): spreads the faults over all phases of a step */
    el_point point;
    bool names_point;                /* so no other will do */
    size_t node_number, peer_number; /* as in "node-1"; 0 goes by the seat */
    int64_t at_step; /* it waits for this step, and for as long after the last fault as these say */
    size_t after_steps;
    double after_seconds;
    double seconds; /* it lasts at least this long; 0 for as long as its kind needs */
} el_fault_plan;

/* Set the first five fields, and leave the rest zero. */
typedef struct {
    uint64_t seed;
    el_fault_set asked; /* not empty */
    el_range nodes;
    size_t workers_per_node;
    bool spares_a_node; /* so the kinds that end every process come first, and only once */

    int64_t round; /* of the last plan, from 1 */
    bool ended;    /* no kind may come again, so the last plan is void */
    uint64_t draws;
    el_fault_set pending; /* what is left of this round */
    el_fault_set planned; /* the kinds that have come up at all */
} el_planner;

el_fault_plan el_planner_next(el_planner *planner, size_t live_nodes);
/* One of the kind's fault points, if it has any. */
el_point el_choose_point(el_fault_kind kind, uint64_t random);

#endif

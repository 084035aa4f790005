/* Decides when the next fault may strike. Pure: the time is an argument.
 *
 * Faults come one at a time, into a whole and steady group, so that each pause has one cause. */
#ifndef EL_CHAOS_INJECT_PACER_H
#define EL_CHAOS_INJECT_PACER_H

#include "chaos/trace/trace.h"

enum {
    EL_STEADY_STEPS = 5, /* a generation commits this many with no learner before it is disturbed */
    EL_CATCH_UP_STEPS = 4, /* at most, before those */
    EL_CLOSING_STEPS = 5,  /* with fewer left, no recovery would be seen */
};

typedef struct {
    double every_seconds; /* the least distance between two faults; either may be 0 */
    size_t every_steps;
    size_t workers_per_node;
} el_fault_spacing;

/* Whether every live node is seated with all its workers, and none is on its way out. */
bool el_is_whole(const el_trace *trace, size_t workers_per_node);
/* And whether that group has been training. */
bool el_is_whole_and_steady(const el_trace *trace, size_t workers_per_node);

/* `now` is in Unix seconds. The reference tells where the epochs and the job end. */
bool el_fault_is_due(const el_fault_spacing *spacing, const el_trace *trace,
                     const el_trace *reference, double now);

#endif

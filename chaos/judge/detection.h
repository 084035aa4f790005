/* Reads in a trace what the job made of a fault. Pure. A fault is known by its index, and owns
 * the notices from its own time to that of the next. */
#ifndef EL_CHAOS_JUDGE_DETECTION_H
#define EL_CHAOS_JUDGE_DETECTION_H

#include "chaos/trace/trace.h"

/* How the fault showed, in the job's words where it has any; NULL unless it has landed and the job
 * has answered as it should. */
const char *el_fault_detection(const el_trace *trace, size_t index);
/* Whether the job has seen the healing, for the kinds of which it tells. */
bool el_fault_is_cleared(const el_trace *trace, size_t index);
/* Whether nothing more can come of the fault until the job next saves, or checks its devices. */
bool el_fault_awaits_turn(const el_trace *trace, size_t index);
/* The first notice that blames a node or a state before any fault; NULL if there is none. */
const el_notice *el_blame_before_faults(const el_trace *trace);
/* The first notice that blames an innocent node, that seats a node again while it is still frozen
 * or cut off, or that gives up a save for want of memory; NULL if there is none. */
const el_notice *el_fault_false_blame(const el_trace *trace, size_t index);

#endif

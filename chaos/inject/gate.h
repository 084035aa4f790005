/* Keeps a job from ending before its faults have landed. Pure: the time is an argument.
 *
 * A job trains on while a node starts or a timeout runs, so how many steps a fault takes depends on
 * the machine. The job therefore runs freely only up to a reserve of steps for the faults to come.
 * Within that reserve it still takes at once every step that a fault needs. But while the wait is
 * for the clock, each step is held back for several times as long as the wait has lasted, so that
 * a wait of any length takes only a few. */
#ifndef EL_CHAOS_INJECT_GATE_H
#define EL_CHAOS_INJECT_GATE_H

#include "chaos/inject/pacer.h"

enum { EL_USUAL_CHECK_STEPS = 200 }; /* the default of cross_check_every */

/* Set the first three fields, and leave the rest zero. */
typedef struct {
    int64_t total_steps;
    double longest_hold_seconds; /* the gate never stands still for twice as long */
    double waiting_share;        /* of the faults: those that wait for a periodic cross-check */

    int64_t last_step; /* that may be computed; it never goes back */
    double moved_time;
    bool has_held; /* a step back */
} el_gate;

/* Returns whether `last_step` has changed. `faults_left` includes one that is under way, and
 * `spacing` is that one's, or else the next one's. `now` is in Unix seconds. */
bool el_gate_advance(el_gate *gate, const el_trace *trace, const el_fault_spacing *spacing,
                     double faults_left, double now);

#endif

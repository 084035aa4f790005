/* Notices a run that has stopped making progress, and speaks up during a long wait. */
#ifndef EL_CHAOS_CLUSTER_STALL_TIMER_H
#define EL_CHAOS_CLUSTER_STALL_TIMER_H

#include "chaos/trace/trace.h"

typedef struct {
    const char *subject; /* "the reference run" */
    double limit_seconds;
    size_t commit_count;
    double progress_time, spoken_time;
} el_stall_timer;

el_stall_timer el_stall_timer_start(const char *subject, double limit_seconds);
/* Fails once no step has been committed for the limit. Without a trace, nothing is progress. */
el_status el_stall_timer_check(el_stall_timer *stall_timer, const el_trace *trace, el_error *err);
/* Tells it that the user has just been shown something, so that it can stay quiet. */
void el_stall_timer_note_output(el_stall_timer *stall_timer);

#endif

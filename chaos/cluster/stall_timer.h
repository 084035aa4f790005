/* Notices a run that has stopped making progress, and speaks up during a long wait. */
#ifndef EL_CHAOS_CLUSTER_STALL_TIMER_H
#define EL_CHAOS_CLUSTER_STALL_TIMER_H

#include "chaos/trace/trace.h"

typedef struct {
    const char *subject; /* "the reference run" */
    double limit_seconds;
    size_t commit_count;
    double progress_time, spoken_time;
} el_watchdog;

el_watchdog el_watchdog_start(const char *subject, double limit_seconds);
/* Fails once no step has been committed for the limit. Without a history, nothing is progress. */
el_status el_watchdog_check(el_watchdog *watchdog, const el_history *history, el_error *err);
/* Tells it that the user has just been shown something, so that it can stay quiet. */
void el_watchdog_note_output(el_watchdog *watchdog);

#endif

#include "chaos/cluster/stall_timer.h"

#include <inttypes.h>

#include "common/base/clock.h"
#include "common/base/log.h"

static const double QUIET_SECONDS = 10;

el_stall_timer el_stall_timer_start(const char *subject, double limit_seconds)
{
    double now = el_now_seconds();
    return (el_stall_timer){.subject = subject,
                            .limit_seconds = limit_seconds,
                            .progress_time = now,
                            .spoken_time = now};
}

void el_stall_timer_note_output(el_stall_timer *stall_timer)
{
    stall_timer->spoken_time = el_now_seconds();
}

el_status el_stall_timer_check(el_stall_timer *stall_timer, const el_trace *trace, el_error *err)
{
    double now = el_now_seconds();
    size_t count = trace ? trace->commit_count : 0;
    if (count > stall_timer->commit_count) stall_timer->progress_time = now;
    stall_timer->commit_count = count;
    if (now - stall_timer->progress_time > stall_timer->limit_seconds)
        return el_fail(err, EL_IO, "%s made no progress for %g s (--stall-timeout)",
                       stall_timer->subject, stall_timer->limit_seconds);

    if (now - stall_timer->spoken_time < QUIET_SECONDS) return EL_OK;
    stall_timer->spoken_time = now;
    if (count == 0)
        el_log("waiting for %s", stall_timer->subject);
    else
        el_log("%s is at step %" PRId64 " of %" PRId64, stall_timer->subject,
               trace->commits[count - 1].step, trace->total_steps);
    return EL_OK;
}

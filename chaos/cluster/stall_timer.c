#include "chaos/cluster/stall_timer.h"

#include <inttypes.h>

#include "common/base/clock.h"
#include "common/base/log.h"

static const double QUIET_SECONDS = 10;

el_watchdog el_watchdog_start(const char *subject, double limit_seconds)
{
    double now = el_now_seconds();
    return (el_watchdog){.subject = subject,
                         .limit_seconds = limit_seconds,
                         .progress_time = now,
                         .spoken_time = now};
}

void el_watchdog_note_output(el_watchdog *watchdog)
{
    watchdog->spoken_time = el_now_seconds();
}

el_status el_watchdog_check(el_watchdog *watchdog, const el_history *history, el_error *err)
{
    double now = el_now_seconds();
    size_t count = history ? history->commit_count : 0;
    if (count > watchdog->commit_count) watchdog->progress_time = now;
    watchdog->commit_count = count;
    if (now - watchdog->progress_time > watchdog->limit_seconds)
        return el_fail(err, EL_IO, "%s made no progress for %g s (--stall-timeout)",
                       watchdog->subject, watchdog->limit_seconds);

    if (now - watchdog->spoken_time < QUIET_SECONDS) return EL_OK;
    watchdog->spoken_time = now;
    if (count == 0)
        el_log("waiting for %s", watchdog->subject);
    else
        el_log("%s is at step %" PRId64 " of %" PRId64, watchdog->subject,
               history->commits[count - 1].step, history->total_steps);
    return EL_OK;
}

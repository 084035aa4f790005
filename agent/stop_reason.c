#include "agent/stop_reason.h"

#include <inttypes.h>
#include <string.h>

el_stop_reason el_stop_on_ending(const el_ending *ending, bool announce)
{
    el_stop_reason reason = {.cause = ending->failed ? EL_STOP_JOB_FAILED : EL_STOP_FINISHED,
                             .ending = *ending};
    if (!announce) reason.ending.token = 0;
    if (ending->failed)
        el_error_set(&reason.error, EL_DIVERGED, "the job has failed: %s", ending->detail);
    return reason;
}

bool el_stop_is_leaving(el_stop_cause cause)
{
    return cause == EL_STOP_SIGNAL || cause == EL_STOP_JOIN_TIMEOUT || cause == EL_STOP_DRAINED ||
           cause == EL_STOP_TIME_LIMIT || cause == EL_STOP_JOB_STOPPED;
}

bool el_stop_replaces(el_stop_cause next, el_stop_cause present)
{
    bool is_open = present == EL_STOP_NONE || el_stop_is_leaving(present);
    switch (next) {
    case EL_STOP_NONE: break;
    case EL_STOP_SIGNAL:
    case EL_STOP_JOIN_TIMEOUT:
    case EL_STOP_TIME_LIMIT:
    case EL_STOP_DRAINED: return present == EL_STOP_NONE;
    case EL_STOP_JOB_STOPPED: return is_open && present != EL_STOP_JOB_STOPPED;
    case EL_STOP_ERROR:
    case EL_STOP_JOB_FAILED:
    case EL_STOP_FINISHED: return is_open;
    case EL_STOP_FINISHED_BADLY: return present == EL_STOP_FINISHED;
    }
    return false;
}

int el_stop_exit_code(const el_stop_reason *reason)
{
    switch (reason->cause) {
    case EL_STOP_NONE: break;
    case EL_STOP_SIGNAL:
    case EL_STOP_JOIN_TIMEOUT:
    case EL_STOP_TIME_LIMIT:
    case EL_STOP_DRAINED: return EL_EXIT_LEFT;
    case EL_STOP_JOB_STOPPED:
    case EL_STOP_JOB_FAILED: return EL_EXIT_JOB_FAILED;
    case EL_STOP_ERROR: return el_exit_code(reason->error.status);
    case EL_STOP_FINISHED: return EL_EXIT_FINISHED;
    case EL_STOP_FINISHED_BADLY: return EL_EXIT_GAVE_UP;
    }
    el_panic(__FILE__, __LINE__, "an exit without a reason");
}

static el_farewell farewell_of_stopped_job(el_last_step last)
{
    if (!last.saved) return el_farewell_of(EL_DEPARTURE_STOPPED, "was stopped");
    el_farewell farewell = el_farewell_of(EL_DEPARTURE_STOPPED_AND_SAVED,
                                          "was stopped, and saved step %" PRId64, last.step);
    farewell.step = last.step;
    return farewell;
}

el_farewell el_stop_farewell(const el_stop_reason *reason)
{
    const char *error = reason->error.message;
    switch (reason->cause) {
    case EL_STOP_NONE: break;
    case EL_STOP_SIGNAL:
        return el_farewell_of(EL_DEPARTURE_LEFT, "left on SIG%s",
                              sigabbrev_np(reason->signal_number));
    case EL_STOP_JOIN_TIMEOUT:
        return el_farewell_of(EL_DEPARTURE_LEFT, "left after its join timeout");
    case EL_STOP_TIME_LIMIT: return el_farewell_of(EL_DEPARTURE_LEFT, "left at max_seconds");
    case EL_STOP_DRAINED: return el_farewell_of(EL_DEPARTURE_DRAINED, "was drained");
    case EL_STOP_JOB_STOPPED: return farewell_of_stopped_job(reason->last_step);
    case EL_STOP_ERROR:
    case EL_STOP_JOB_FAILED:
        return el_farewell_of(EL_DEPARTURE_GAVE_UP, "gave up: %.*s", (int)strcspn(error, "\n"),
                              error);
    case EL_STOP_FINISHED:
    case EL_STOP_FINISHED_BADLY: return el_farewell_of(EL_DEPARTURE_JOB_ENDED, "has finished");
    }
    el_panic(__FILE__, __LINE__, "a farewell without a reason");
}

#include "agent/supervise/attempt.h"

#include <signal.h>
#include <sys/wait.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"

enum { HEALTHY_MS = 600000 };

static int64_t unix_us(void)
{
    return (int64_t)(el_unix_seconds() * 1e6);
}

void el_attempt_stop(el_attempt *attempt, const el_workers *workers, int signal_number,
                     uint64_t now_ms)
{
    if (attempt->signalled_us != 0 || !el_workers_running(workers)) return;
    attempt->signalled_us = unix_us();
    attempt->kill_ms = now_ms + (uint64_t)(workers->options->grace_s * 1000);
    el_workers_signal(workers, signal_number);
}

static bool note_failure(el_attempt *attempt, el_failure failure, const char *what,
                         el_change_kind kind, const char *news, uint64_t now_ms)
{
    el_warn("%s", what);
    if (*attempt->what && !el_failure_precedes(&failure, &attempt->failure)) return false;
    attempt->failure = failure;
    attempt->failure.generation = attempt->generation.number;
    attempt->failed_ms = now_ms;
    el_copy(attempt->what, sizeof attempt->what, what);
    el_copy(attempt->news, sizeof attempt->news, news);
    attempt->news_kind = kind;
    return true;
}

/* A collective whose peer has gone may abort, or write to a closed socket. */
static bool was_killed(int wait_status)
{
    return WIFSIGNALED(wait_status) && WTERMSIG(wait_status) != SIGABRT &&
           WTERMSIG(wait_status) != SIGPIPE;
}

bool el_attempt_note_exit(el_attempt *attempt, const el_workers *workers,
                          const el_worker_exit *exit, uint64_t now_ms)
{
    el_failure failure = {.time_us = unix_us()};
    char message[EL_REASON_BYTES / 2] = "";
    /* It may have raised its exception long before it came to an end. */
    bool recorded =
        el_logs_error(&workers->logs, exit->local_rank, &failure.time_us, message, sizeof message);
    /* The agent's own SIGKILL does not come this way, so any other was on its way before. */
    bool unasked = attempt->signalled_us == 0 ||
                   (WIFSIGNALED(exit->wait_status) && WTERMSIG(exit->wait_status) == SIGKILL);
    if (!unasked && !(recorded && failure.time_us < attempt->signalled_us)) return false;
    failure.killed = was_killed(exit->wait_status) && !recorded;

    char how[EL_REASON_BYTES] = "failed";
    if (unasked) el_describe_exit(how, sizeof how, exit->wait_status);
    if (*message) el_append(how, sizeof how, " (%s)", message);
    el_event_log_worker_exited(workers->event_log, exit->pid, exit->local_rank, how);
    char what[sizeof attempt->what];
    char news[sizeof attempt->news];
    el_format(what, sizeof what, "worker %zu %s", exit->local_rank, how);
    el_format(news, sizeof news, "lost a worker, which %s", how);
    el_change_kind kind = unasked && WIFSIGNALED(exit->wait_status) ? EL_CHANGE_WORKER_KILLED
                                                                    : EL_CHANGE_WORKER_FAILED;
    return note_failure(attempt, failure, what, kind, news, now_ms);
}

bool el_attempt_note_silence(el_attempt *attempt, double timeout_s, uint64_t now_ms)
{
    char what[96];
    char news[128];
    el_format(what, sizeof what, "no worker printed anything for %g s (--hang-timeout)", timeout_s);
    el_format(news, sizeof news, "found that %s", what);
    return note_failure(attempt, (el_failure){.time_us = unix_us()}, what, EL_CHANGE_WORKER_HUNG,
                        news, now_ms);
}

bool el_attempt_supersede(el_attempt *attempt, const el_view *view, uint64_t now_ms)
{
    if (attempt->generation.token == 0) return false;
    bool is_first = !attempt->superseded;
    attempt->superseded = true;
    /* Workers that were stopped for a newcomer take the others down just as well. */
    attempt->excused |= is_first && !el_relaunch_has_failed(view, attempt->generation.number);
    attempt->excused |= !el_generation_keeps(&view->generation, &attempt->generation);
    uint64_t ended_ms = *attempt->what ? attempt->failed_ms : now_ms;
    return is_first && ended_ms - attempt->started_ms >= HEALTHY_MS;
}

/* When one plain worker fails, all the others soon do too. Only the node that came first pays. */
#include <inttypes.h>
#include <signal.h>
#include <sys/wait.h>

#include "agent/agent.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "rendezvous/relaunch.h"

enum { HEALTHY_MS = 600000 };

static void report(el_agent *agent, el_failure failure, const char *what, el_change_kind kind,
                   const char *news)
{
    el_attempt *attempt = &agent->script.attempt;
    el_node *self = &agent->self;
    failure.generation = attempt->generation.number;
    if (*attempt->failure && !el_failure_precedes(&failure, &self->relaunch.failure)) return;
    el_copy(attempt->failure, sizeof attempt->failure, what);
    attempt->failed_ms = agent->now_ms;
    self->relaunch.failure = failure;
    self->broken = agent->broken.generation = attempt->generation.token;
    el_copy(self->news, sizeof self->news, news);
    self->news_kind = kind;
    self->version++;
    el_plain_stop(agent, SIGTERM);
}

/* A collective whose peer has gone may abort, or write to a closed socket. */
static bool was_killed(int wait_status)
{
    return WIFSIGNALED(wait_status) && WTERMSIG(wait_status) != SIGABRT &&
           WTERMSIG(wait_status) != SIGPIPE;
}

void el_failure_note_exit(el_agent *agent, size_t local_rank, pid_t pid, int wait_status)
{
    const el_attempt *attempt = &agent->script.attempt;
    el_failure failure = {.time_us = (int64_t)(el_unix_seconds() * 1e6)};
    char message[EL_REASON_BYTES / 2] = "";
    /* It may have raised its exception long before it came to an end. */
    bool recorded =
        el_logs_error(&agent->script.logs, local_rank, &failure.time_us, message, sizeof message);
    /* The agent's own SIGKILL does not come this way, so any other was on its way before. */
    bool unasked = attempt->signalled_us == 0 ||
                   (WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGKILL);
    if (!unasked && !(recorded && failure.time_us < attempt->signalled_us)) return;
    failure.killed = was_killed(wait_status) && !recorded;

    char how[EL_REASON_BYTES] = "failed";
    if (unasked) el_describe_exit(how, sizeof how, wait_status);
    if (*message) el_append(how, sizeof how, " (%s)", message);
    el_event_log_worker_exited(&agent->journal, pid, local_rank, how);
    char what[EL_REASON_BYTES];
    char news[EL_REASON_BYTES / 2];
    el_format(what, sizeof what, "worker %zu %s", local_rank, how);
    el_format(news, sizeof news, "lost a worker, which %s", how);
    el_warn("%s", what);
    report(agent, failure, what,
           unasked && WIFSIGNALED(wait_status) ? EL_CHANGE_WORKER_KILLED : EL_CHANGE_WORKER_FAILED,
           news);
}

/* Output is the only sign of life that a plain program gives, and often only one rank has any. */
void el_failure_watch_output(el_agent *agent, const el_view *view)
{
    el_attempt *attempt = &agent->script.attempt;
    double timeout_s = agent->options->hang_timeout_s;
    if (timeout_s == 0 || attempt->signalled_us != 0 || !el_workers_running(agent)) return;
    uint64_t bytes = 0;
    for (size_t i = 0; i < (size_t)agent->options->worker_count; i++)
        bytes += el_logs_bytes(&agent->script.logs, i);
    if (bytes != attempt->output_bytes || agent->hangs.was_paused)
        attempt->output_ms = agent->now_ms;
    attempt->output_bytes = bytes;
    bool stalled = (double)(agent->now_ms - attempt->output_ms) > timeout_s * 1000;
    agent->self.version += stalled != agent->self.stalled;
    agent->self.stalled = stalled;
    if (!stalled || !el_relaunch_look(view).stalled) return;
    char what[96];
    char news[128];
    el_format(what, sizeof what, "no worker printed anything for %g s (--hang-timeout)", timeout_s);
    el_format(news, sizeof news, "found that %s", what);
    el_warn("%s", what);
    report(agent, (el_failure){.time_us = (int64_t)(el_unix_seconds() * 1e6)}, what,
           EL_CHANGE_WORKER_HUNG, news);
}

void el_failure_adopt(el_agent *agent, const el_view *view)
{
    el_attempt *attempt = &agent->script.attempt;
    if (attempt->generation.token == 0) return;
    /* Workers that were stopped for a newcomer take the others down just as well. */
    if (!attempt->superseded && !el_relaunch_has_failed(view, attempt->generation.number))
        attempt->excused = true;
    attempt->excused |= !el_generation_keeps(&view->generation, &attempt->generation);
    if (!attempt->superseded && agent->now_ms - attempt->started_ms >= HEALTHY_MS &&
        (!*attempt->failure || attempt->failed_ms - attempt->started_ms >= HEALTHY_MS))
        agent->script.failures = 0;
    attempt->superseded = true;
}

el_status el_failure_judge(el_agent *agent, const el_view *view, el_error *err)
{
    el_script *script = &agent->script;
    int64_t allowed = agent->options->plain_max_restarts;
    if (!*script->attempt.failure) return EL_OK;
    if (script->attempt.excused || !el_relaunch_is_to_blame(view, &agent->self)) {
        el_log(
            "that failure followed from another node, and does not count against --max-restarts");
        return EL_OK;
    }
    script->restarts++;
    if (++script->failures <= allowed) {
        el_log("restarting the workers (%" PRId64 " of %" PRId64 ")", script->failures, allowed);
        return EL_OK;
    }
    return el_fail(err, EL_IO,
                   "%s has failed %" PRId64 " time%s in a row (--max-restarts is %" PRId64
                   "); last, %s",
                   agent->options->job_path, script->failures, el_plural((size_t)script->failures),
                   allowed, script->attempt.failure);
}

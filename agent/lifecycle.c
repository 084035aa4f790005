#include "agent/lifecycle.h"

#include <math.h>
#include <signal.h>

#include "common/base/clock.h"

enum { UNHURRIED_S = 600 };

static uint64_t milliseconds(double seconds)
{
    return (uint64_t)(seconds * 1000);
}

static void add(el_lifecycle_actions *actions, el_lifecycle_action action)
{
    EL_ASSERT(actions->count < EL_COUNT(actions->items));
    actions->items[actions->count++] = action;
}

static bool is_legal(el_agent_phase from, el_agent_phase to)
{
    switch (from) {
    case EL_PHASE_CONNECTING: return to == EL_PHASE_REGISTERING || to == EL_PHASE_DONE;
    case EL_PHASE_REGISTERING: return to == EL_PHASE_WORKING || to == EL_PHASE_STOPPING;
    case EL_PHASE_WORKING: return to == EL_PHASE_STOPPING;
    case EL_PHASE_STOPPING: return to == EL_PHASE_PARTING || to == EL_PHASE_DONE;
    case EL_PHASE_PARTING: return to == EL_PHASE_DONE;
    case EL_PHASE_DONE: break;
    }
    return false;
}

bool el_lifecycle_is_stopping(const el_lifecycle *lifecycle)
{
    return lifecycle->reason.cause != EL_STOP_NONE;
}

/* One save may be under way when the last begins. */
double el_grace_s(double option_s, bool is_given, double longest_save_s)
{
    return option_s + (is_given ? 0 : floor(2 * longest_save_s));
}

uint64_t el_grace_reserve_ms(double grace_s, double save_s)
{
    return milliseconds(grace_s / 5 + 1.5 * save_s);
}

bool el_lifecycle_is_out_of_time(const el_lifecycle *lifecycle, double save_s, uint64_t now_ms)
{
    return lifecycle->phase == EL_PHASE_STOPPING &&
           now_ms + el_grace_reserve_ms(lifecycle->allowed_s, save_s) >= lifecycle->deadline_ms;
}

static void move_to(el_lifecycle *lifecycle, el_agent_phase phase)
{
    EL_ASSERT(is_legal(lifecycle->phase, phase));
    EL_ASSERT(el_lifecycle_is_stopping(lifecycle) ==
              (phase != EL_PHASE_REGISTERING && phase != EL_PHASE_WORKING));
    lifecycle->phase = phase;
}

static double grace_s(const el_lifecycle *lifecycle, const el_lifecycle_facts *facts)
{
    return el_grace_s(lifecycle->grace_s, lifecycle->grace_given, facts->longest_save_s);
}

/* Nothing is about to kill this node, so a long save may finish. */
static bool is_unhurried(el_stop_cause cause)
{
    return cause == EL_STOP_DRAINED || cause == EL_STOP_JOB_STOPPED;
}

static void begin_stopping(el_lifecycle *lifecycle, const el_lifecycle_facts *facts,
                           uint64_t now_ms)
{
    el_stop_cause cause = lifecycle->reason.cause;
    move_to(lifecycle, lifecycle->phase == EL_PHASE_CONNECTING ? EL_PHASE_DONE : EL_PHASE_STOPPING);
    lifecycle->allowed_s = grace_s(lifecycle, facts);
    if (is_unhurried(cause) && facts->workers_save)
        lifecycle->allowed_s = EL_MAX(lifecycle->allowed_s, UNHURRIED_S);
    /* What a script does after its loop may take any time. */
    lifecycle->deadline_ms = cause == EL_STOP_FINISHED && facts->workers_run_on
                                 ? EL_NEVER
                                 : now_ms + milliseconds(lifecycle->allowed_s);
}

/* A later reason keeps the deadline of the first. */
static void take_reason(el_lifecycle *lifecycle, const el_stop_reason *reason,
                        const el_lifecycle_facts *facts, uint64_t now_ms, el_lifecycle_actions *out)
{
    if (!el_stop_replaces(reason->cause, lifecycle->reason.cause)) return;
    if (reason->cause == EL_STOP_FINISHED_BADLY) {
        lifecycle->reason.cause = reason->cause; /* the ending may still have to be announced */
        return;
    }
    bool is_first = !el_lifecycle_is_stopping(lifecycle);
    /* A node that has not joined is not being stopped, but finds that the job is. */
    bool is_news = reason->cause != EL_STOP_JOB_STOPPED || lifecycle->phase == EL_PHASE_WORKING;
    lifecycle->reason = *reason;
    if (is_first) begin_stopping(lifecycle, facts, now_ms);
    if (reason->cause == EL_STOP_JOB_STOPPED) add(out, EL_DO_REMEMBER_STOP);
    if (reason->cause == EL_STOP_JOB_FAILED) add(out, EL_DO_KILL_WORKERS);
    if (is_news) add(out, EL_DO_ANNOUNCE_REASON);
    /* Even after an error of the agent's own, they hand over or save their state first. */
    if (is_first || !el_stop_is_leaving(reason->cause)) add(out, EL_DO_DISMISS_WORKERS);
}

static void take_signal(el_lifecycle *lifecycle, int number, const el_lifecycle_facts *facts,
                        uint64_t now_ms, el_lifecycle_actions *out)
{
    if (number == SIGINT && ++lifecycle->interrupts > 1) {
        add(out, EL_DO_ANNOUNCE_ABORT);
        if (lifecycle->phase != EL_PHASE_DONE) move_to(lifecycle, EL_PHASE_DONE);
        return;
    }
    take_reason(lifecycle, &(el_stop_reason){.cause = EL_STOP_SIGNAL, .signal_number = number},
                facts, now_ms, out);
    /* Whatever the reason for stopping, the platform will not wait any longer. */
    lifecycle->allowed_s = grace_s(lifecycle, facts);
    uint64_t deadline_ms = now_ms + milliseconds(lifecycle->allowed_s);
    if (deadline_ms >= lifecycle->deadline_ms) return;
    lifecycle->deadline_ms = deadline_ms;
    if (lifecycle->phase == EL_PHASE_STOPPING && is_unhurried(lifecycle->reason.cause))
        add(out, EL_DO_DISMISS_WORKERS);
}

static void await_workers(el_lifecycle *lifecycle, const el_lifecycle_facts *facts, uint64_t now_ms,
                          el_lifecycle_actions *out)
{
    el_stop_reason *reason = &lifecycle->reason;
    /* Kubernetes ends every pod at the first exit 3, which must not come while others save. */
    bool waits =
        facts->workers_running || (reason->cause == EL_STOP_JOB_STOPPED && facts->others_saving);
    if (waits && now_ms < lifecycle->deadline_ms) return;
    if (facts->workers_running) add(out, EL_DO_WARN_OVERDUE);
    if (facts->workers_running && facts->workers_run_on && reason->cause == EL_STOP_FINISHED)
        reason->cause = EL_STOP_FINISHED_BADLY;
    add(out, EL_DO_KILL_WORKERS);
    if (el_stop_is_leaving(reason->cause)) add(out, EL_DO_REPORT_LEAVING);
    move_to(lifecycle, EL_PHASE_PARTING);
    lifecycle->deadline_ms = now_ms + EL_MAX(EL_PARTING_MS, milliseconds(lifecycle->parting_s));
}

/* Only the job's end is worth waiting for an etcd that is away. */
static void await_farewell(el_lifecycle *lifecycle, const el_lifecycle_facts *facts,
                           uint64_t now_ms)
{
    if (now_ms >= lifecycle->deadline_ms ||
        (facts->etcd_away && lifecycle->reason.ending.token == 0))
        move_to(lifecycle, EL_PHASE_DONE);
}

/* In a container our etcd dies with us, so the others get a moment to learn of the job's end. */
static void take_gone(el_lifecycle *lifecycle, const el_lifecycle_facts *facts)
{
    bool is_needed = lifecycle->reason.cause == EL_STOP_FINISHED && facts->etcd_has_guests;
    if (lifecycle->phase == EL_PHASE_PARTING && !is_needed) move_to(lifecycle, EL_PHASE_DONE);
}

el_lifecycle_actions el_lifecycle_step(el_lifecycle *lifecycle, const el_lifecycle_event *event,
                                       const el_lifecycle_facts *facts, uint64_t now_ms)
{
    el_lifecycle_actions out = {0};
    switch (event->kind) {
    case EL_LIFECYCLE_TICK:
        if (lifecycle->phase == EL_PHASE_STOPPING)
            await_workers(lifecycle, facts, now_ms, &out);
        else if (lifecycle->phase == EL_PHASE_PARTING)
            await_farewell(lifecycle, facts, now_ms);
        break;
    case EL_LIFECYCLE_ENTERED: move_to(lifecycle, EL_PHASE_REGISTERING); break;
    case EL_LIFECYCLE_REGISTERED: move_to(lifecycle, EL_PHASE_WORKING); break;
    case EL_LIFECYCLE_SIGNAL:
        take_signal(lifecycle, event->signal_number, facts, now_ms, &out);
        break;
    case EL_LIFECYCLE_REASON: take_reason(lifecycle, event->reason, facts, now_ms, &out); break;
    case EL_LIFECYCLE_GONE: take_gone(lifecycle, facts); break;
    }
    lifecycle->reason.last_step = facts->last_step;
    return out;
}

#include "chaos/inject/gate.h"

#include <math.h>

#include "chaos/judge/detection.h"

/* Most faults take under 20 steps. The rest is for those that wait for saves. */
static const double STEPS_PER_FAULT = 32;
static const double SPARE_STEPS = 128;
static const double HOLD_PER_SECOND_WAITED = 7;

static const el_fault *last_fault(const el_trace *trace)
{
    return trace->fault_count > 0 ? &trace->faults[trace->fault_count - 1] : NULL;
}

/* Whether only further steps can show this fault, or show that it has passed. */
static bool fault_needs_steps(const el_trace *trace, const el_fault *fault)
{
    size_t index = trace->fault_count - 1;
    if (el_fault_awaits_turn(trace, index)) return true;
    if (fault->healed_time > 0) return !el_fault_is_cleared(trace, index);
    el_fault_kind kind = fault->kind;
    if (kind == EL_CRASH_EXCHANGE) return fault->pending;
    return (kind == EL_DRAIN || kind == EL_STRAGGLER || kind == EL_FLIP ||
            kind == EL_BLOCK_OUTPUT || el_fault_is(kind, EL_LASTS | EL_NEEDS_SAVES)) &&
           !el_fault_detection(trace, index);
}

static bool needs_steps(const el_trace *trace, const el_fault_spacing *spacing, double now)
{
    const el_fault *fault = last_fault(trace);
    bool under_way = fault && fault->end_time == 0;
    if (under_way && fault_needs_steps(trace, fault)) return true;
    if (!el_is_whole(trace, spacing->workers_per_node)) return false;
    if (!el_is_whole_and_steady(trace, spacing->workers_per_node)) return true;
    return !under_way &&
           now - (fault ? fault->time : trace->commits[0].time) >= spacing->every_seconds;
}

/* How long the job had been waiting at its last commit. Each new generation starts a new wait. */
static double waited_seconds(const el_trace *trace)
{
    size_t first = el_trace_find_commit(trace, trace->seating.generation, 0);
    if (first == trace->commit_count) return 0;
    double since = trace->commits[first].time;
    const el_fault *fault = last_fault(trace);
    if (fault) since = EL_MAX(since, EL_MAX(fault->time, fault->healed_time));
    return trace->commits[trace->commit_count - 1].time - since;
}

/* How far the job may go within the reserve. */
static int64_t granted_step(const el_gate *gate, const el_trace *trace,
                            const el_fault_spacing *spacing, double now)
{
    if (trace->commit_count == 0) return 1;
    const el_trace_commit *last = &trace->commits[trace->commit_count - 1];
    /* One ahead, so that no worker has to wait for our next look. */
    if (needs_steps(trace, spacing, now)) return last->step + 2;
    double hold =
        EL_MIN(HOLD_PER_SECOND_WAITED * waited_seconds(trace), gate->longest_hold_seconds);
    return last->step + (hold <= 0 || now >= last->time + hold);
}

bool el_gate_advance(el_gate *gate, const el_trace *trace, const el_fault_spacing *spacing,
                     double faults_left, double now)
{
    double reserve = SPARE_STEPS + faults_left * (STEPS_PER_FAULT + (double)spacing->every_steps);
    reserve += EL_USUAL_CHECK_STEPS * ceil(faults_left * gate->waiting_share);
    int64_t step = (int64_t)EL_MAX((double)gate->total_steps - reserve, 0);
    step = EL_MAX(step, granted_step(gate, trace, spacing, now));
    /* A node may have died between committing a step and logging it. */
    if (gate->last_step > 0 && now - gate->moved_time >= 2 * gate->longest_hold_seconds)
        step = EL_MAX(step, gate->last_step + 1);
    if (step <= gate->last_step) {
        gate->has_held |= trace->commit_count > 0 &&
                          trace->commits[trace->commit_count - 1].step >= gate->last_step;
        return false;
    }
    gate->last_step = step;
    gate->moved_time = now;
    return true;
}

#include "chaos/inject/pacer.h"

#include "chaos/judge/training_pause.h"

bool el_is_whole(const el_trace *trace, size_t workers_per_node)
{
    const el_trace_group *seating = &trace->seating;
    for (size_t seat = 0; seat < seating->member_count; seat++)
        if (!el_trace_node_is_live(&trace->nodes[seating->members[seat]])) return false;
    return seating->generation == trace->newest_generation && seating->member_count > 0 &&
           seating->member_count == el_trace_live_nodes(trace) &&
           (size_t)seating->world == seating->member_count * workers_per_node &&
           !el_trace_has_leavers(trace);
}

static bool is_steady(const el_trace *trace)
{
    int64_t generation = trace->seating.generation;
    size_t first = el_trace_find_commit(trace, generation, 0);
    return trace->commit_count - first >=
               EL_STEADY_STEPS + el_trace_catch_up_steps(trace, generation) &&
           trace->commits[trace->commit_count - 1].generation == generation;
}

bool el_is_whole_and_steady(const el_trace *trace, size_t workers_per_node)
{
    return el_is_whole(trace, workers_per_node) && is_steady(trace);
}

static bool is_mid_epoch(const el_trace *reference, int64_t step)
{
    const el_trace_commit *last = el_reference_step(reference, step);
    const el_trace_commit *running = el_reference_step(reference, step + 1);
    return last && running && !last->epoch_end && !running->epoch_end &&
           step + EL_CLOSING_STEPS <= reference->total_steps;
}

static bool is_past_last_fault(const el_fault_spacing *spacing, const el_trace *trace, double now)
{
    double since = trace->commits[0].time;
    size_t steps = trace->commit_count;
    if (trace->fault_count > 0) {
        const el_fault *fault = &trace->faults[trace->fault_count - 1];
        el_training_pause pause;
        if (!el_training_pause_measure(trace, fault, &pause)) return false;
        since = fault->time;
        steps -= el_trace_find_commit(trace, fault->generation, fault->step + 1);
    }
    return now - since >= spacing->every_seconds && steps >= spacing->every_steps;
}

bool el_fault_is_due(const el_fault_spacing *spacing, const el_trace *trace,
                     const el_trace *reference, double now)
{
    return el_is_whole_and_steady(trace, spacing->workers_per_node) &&
           is_mid_epoch(reference, trace->commits[trace->commit_count - 1].step) &&
           is_past_last_fault(spacing, trace, now);
}

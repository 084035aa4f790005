#include "chaos/inject/pacer.h"

#include "chaos/judge/pause.h"

static bool is_whole(const el_history *history, size_t workers_per_node)
{
    const el_seating *seating = &history->seating;
    for (size_t seat = 0; seat < seating->member_count; seat++)
        if (!el_node_is_live(&history->nodes[seating->members[seat]])) return false;
    return seating->generation == history->newest_generation && seating->member_count > 0 &&
           seating->member_count == el_history_live_nodes(history) &&
           (size_t)seating->world == seating->member_count * workers_per_node;
}

static bool is_steady(const el_history *history)
{
    int64_t generation = history->seating.generation;
    size_t first = el_history_find_commit(history, generation, 0);
    return history->commit_count - first >= EL_STEADY_STEPS &&
           history->commits[history->commit_count - 1].generation == generation;
}

bool el_is_whole_and_steady(const el_history *history, size_t workers_per_node)
{
    return is_whole(history, workers_per_node) && is_steady(history);
}

static bool is_mid_epoch(const el_history *reference, int64_t step)
{
    const el_commit *last = el_reference_step(reference, step);
    const el_commit *running = el_reference_step(reference, step + 1);
    return last && running && !last->epoch_end && !running->epoch_end &&
           step + EL_CLOSING_STEPS <= reference->total_steps;
}

static bool is_past_last_fault(const el_pace *pace, const el_history *history, double now)
{
    double since = history->commits[0].time;
    size_t steps = history->commit_count;
    if (history->fault_count > 0) {
        const el_fault *fault = &history->faults[history->fault_count - 1];
        el_pause pause;
        if (!el_pause_measure(history, fault, &pause)) return false;
        since = fault->time;
        steps -= el_history_find_commit(history, fault->generation, fault->step + 1);
    }
    return now - since >= pace->every_seconds && steps >= pace->every_steps;
}

bool el_fault_is_due(const el_pace *pace, const el_history *history, const el_history *reference,
                     double now)
{
    return el_is_whole_and_steady(history, pace->workers_per_node) &&
           is_mid_epoch(reference, history->commits[history->commit_count - 1].step) &&
           is_past_last_fault(pace, history, now);
}

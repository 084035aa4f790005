#include "chaos/judge/pause.h"

#include <stdlib.h>

enum {
    NORMAL_GAPS = 32,
    JOIN_MARGIN_GAPS = 2, /* on either side of the gap in which the generation changes */
};

static int compare_reals(const void *a, const void *b)
{
    double left = *(const double *)a;
    double right = *(const double *)b;
    return (left > right) - (left < right);
}

/* Sorts the values. */
static double median(double *values, size_t count)
{
    if (count == 0) return 0;
    qsort(values, count, sizeof *values, compare_reals);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

double el_normal_step_seconds(const el_history *history, int64_t generation, double time)
{
    size_t first = el_history_find_commit(history, generation, 0);
    size_t end = el_history_find_commit(history, generation + 1, 0);
    double gaps[NORMAL_GAPS];
    size_t count = 0;
    for (; end > first + 1 && count < NORMAL_GAPS; end--) {
        const el_commit *commit = &history->commits[end - 1];
        const el_commit *before = commit - 1;
        if (commit->time <= time && !before->epoch_end) gaps[count++] = commit->time - before->time;
    }
    return median(gaps, count);
}

static bool measure_kill(const el_history *history, const el_fault *fault, el_pause *out)
{
    size_t resumed = el_history_find_commit(history, fault->generation + 1, 0);
    if (resumed == 0 || resumed == history->commit_count) return false;
    out->seconds = history->commits[resumed].time - fault->time;
    out->includes_evaluation = history->commits[resumed - 1].epoch_end;
    return true;
}

static bool measure_join(const el_history *history, const el_fault *fault, el_pause *out)
{
    int64_t generation = history->nodes[fault->node].first_generation;
    size_t admitted = el_history_find_commit(history, generation, 0);
    if (admitted == 0 || admitted + JOIN_MARGIN_GAPS >= history->commit_count) return false;
    size_t first = admitted > JOIN_MARGIN_GAPS ? admitted - JOIN_MARGIN_GAPS : 1;
    for (size_t i = first; i <= admitted + JOIN_MARGIN_GAPS; i++) {
        const el_commit *before = &history->commits[i - 1];
        double gap = history->commits[i].time - before->time;
        /* An evaluation nearby is not the newcomer's doing. */
        if (gap <= out->seconds || (before->epoch_end && i != admitted)) continue;
        out->seconds = gap;
        out->includes_evaluation = before->epoch_end;
    }
    return true;
}

static bool measure_longest_gap(const el_history *history, const el_fault *fault, el_pause *out)
{
    size_t first = el_history_find_commit(history, fault->generation, fault->step);
    const el_fault *next = fault + 1 < history->faults + history->fault_count ? fault + 1 : NULL;
    for (size_t i = first + 1; i < history->commit_count; i++) {
        const el_commit *before = &history->commits[i - 1];
        double gap = history->commits[i].time - before->time;
        if (before->time >= fault->end_time) break;
        /* The next fault can strike within the step in which this one ends. */
        if (next && i > first + 1 && history->commits[i].time > next->time) break;
        if (gap > out->seconds) *out = (el_pause){gap, 0, before->epoch_end};
    }
    return fault->end_time > 0;
}

static bool measure(const el_history *history, const el_fault *fault, el_pause *out)
{
    if (fault->pending) return false;
    if (fault->kind == EL_JOIN) return measure_join(history, fault, out);
    if (el_fault_is(fault->kind, EL_STOPS_STEPS)) return measure_kill(history, fault, out);
    return measure_longest_gap(history, fault, out);
}

bool el_pause_measure(const el_history *history, const el_fault *fault, el_pause *out)
{
    el_pause pause = {0};
    bool resumed = measure(history, fault, &pause);
    double normal_seconds = el_normal_step_seconds(history, fault->generation, fault->time);
    if (!resumed || normal_seconds <= 0) return false;
    pause.steps = pause.seconds / normal_seconds;
    *out = pause;
    return true;
}

el_status el_pause_median(const el_history *history, el_fault_kind kind, el_median_pause *out,
                          el_error *err)
{
    double *seconds = calloc(2 * history->fault_count + 1, sizeof *seconds);
    if (!seconds) return el_fail_nomem(err, "summing up the pauses");
    double *steps = seconds + history->fault_count;
    size_t count = 0;
    for (size_t i = 0; i < history->fault_count; i++) {
        const el_fault *fault = &history->faults[i];
        el_pause pause;
        if (fault->kind != kind || !el_pause_measure(history, fault, &pause)) continue;
        seconds[count] = pause.seconds;
        steps[count++] = pause.steps;
    }
    *out = (el_median_pause){count, median(seconds, count), median(steps, count)};
    free(seconds);
    return EL_OK;
}

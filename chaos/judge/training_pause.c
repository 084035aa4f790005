#include "chaos/judge/training_pause.h"

#include <stdlib.h>

enum {
    NORMAL_GAPS = 32,
    JOIN_MARGIN_GAPS = 2, /* before the generation changes, and after its catch-up */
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

double el_normal_step_seconds(const el_trace *trace, int64_t generation, double time)
{
    size_t first = el_trace_find_commit(trace, generation, 0);
    size_t end = el_trace_find_commit(trace, generation + 1, 0);
    double gaps[NORMAL_GAPS];
    size_t count = 0;
    for (; end > first + 1 && count < NORMAL_GAPS; end--) {
        const el_trace_commit *commit = &trace->commits[end - 1];
        const el_trace_commit *before = commit - 1;
        if (commit->time <= time && !before->epoch_end) gaps[count++] = commit->time - before->time;
    }
    return median(gaps, count);
}

static bool measure_kill(const el_trace *trace, const el_fault *fault, el_training_pause *out)
{
    size_t resumed = el_trace_find_commit(trace, fault->generation + 1, 0);
    if (resumed == 0 || resumed == trace->commit_count) return false;
    out->seconds = trace->commits[resumed].time - fault->time;
    out->includes_evaluation = trace->commits[resumed - 1].epoch_end;
    return true;
}

static bool measure_join(const el_trace *trace, const el_fault *fault, el_training_pause *out)
{
    int64_t generation = trace->nodes[fault->node].first_generation;
    size_t admitted = el_trace_find_commit(trace, generation, 0);
    size_t last = admitted + el_trace_catch_up_steps(trace, generation) + JOIN_MARGIN_GAPS;
    if (admitted == 0 || last >= trace->commit_count) return false;
    size_t first = admitted > JOIN_MARGIN_GAPS ? admitted - JOIN_MARGIN_GAPS : 1;
    for (size_t i = first; i <= last; i++) {
        const el_trace_commit *before = &trace->commits[i - 1];
        double gap = trace->commits[i].time - before->time;
        /* An evaluation nearby is not the newcomer's doing. */
        if (gap <= out->seconds || (before->epoch_end && i != admitted)) continue;
        out->seconds = gap;
        out->includes_evaluation = before->epoch_end;
    }
    return true;
}

static bool measure_longest_gap(const el_trace *trace, const el_fault *fault,
                                el_training_pause *out)
{
    size_t first = el_trace_find_commit(trace, fault->generation, fault->step);
    const el_fault *next = fault + 1 < trace->faults + trace->fault_count ? fault + 1 : NULL;
    for (size_t i = first + 1; i < trace->commit_count; i++) {
        const el_trace_commit *before = &trace->commits[i - 1];
        double gap = trace->commits[i].time - before->time;
        if (before->time >= fault->end_time) break;
        /* The next fault can come within the step in which this one ends. */
        if (next && i > first + 1 && trace->commits[i].time > next->time) break;
        if (gap > out->seconds) *out = (el_training_pause){gap, 0, before->epoch_end};
    }
    return fault->end_time > 0;
}

static bool measure(const el_trace *trace, const el_fault *fault, el_training_pause *out)
{
    if (fault->pending) return false;
    if (fault->kind == EL_JOIN_NODE) return measure_join(trace, fault, out);
    if (el_fault_is(fault->kind, EL_STOPS_STEPS)) return measure_kill(trace, fault, out);
    return measure_longest_gap(trace, fault, out);
}

bool el_training_pause_measure(const el_trace *trace, const el_fault *fault, el_training_pause *out)
{
    el_training_pause pause = {0};
    bool resumed = measure(trace, fault, &pause);
    double normal_seconds = el_normal_step_seconds(trace, fault->generation, fault->time);
    if (!resumed || normal_seconds <= 0) return false;
    pause.steps = pause.seconds / normal_seconds;
    *out = pause;
    return true;
}

el_status el_training_pause_median(const el_trace *trace, el_fault_kind kind, el_median_pause *out,
                                   el_error *err)
{
    double *seconds = calloc(2 * trace->fault_count + 1, sizeof *seconds);
    if (!seconds) return el_fail_nomem(err, "summing up the pauses");
    double *steps = seconds + trace->fault_count;
    size_t count = 0;
    for (size_t i = 0; i < trace->fault_count; i++) {
        const el_fault *fault = &trace->faults[i];
        el_training_pause pause;
        if (fault->kind != kind || !el_training_pause_measure(trace, fault, &pause)) continue;
        seconds[count] = pause.seconds;
        steps[count++] = pause.steps;
    }
    *out = (el_median_pause){count, median(seconds, count), median(steps, count)};
    free(seconds);
    return EL_OK;
}

/* Measures how long a fault held training up, from a trace alone. */
#ifndef EL_CHAOS_JUDGE_TRAINING_PAUSE_H
#define EL_CHAOS_JUDGE_TRAINING_PAUSE_H

#include "chaos/trace/trace.h"

typedef struct {
    double seconds;
    double steps;             /* the same, in normal steps as they were just before the fault */
    bool includes_evaluation; /* an epoch ended just then, so the fault is not all to blame */
} el_training_pause;

typedef struct {
    size_t count; /* of faults that have a pause; the medians are 0 without any */
    double seconds, steps;
} el_median_pause;

/* The median gap between the last steps that a generation committed before `time`, or 0. */
double el_normal_step_seconds(const el_trace *trace, int64_t generation, double time);

/* The pause of a fault that stops the steps runs to the first step of a newer generation. That of a
 * join is the longest gap between the steps around the newcomer's admission and catch-up, and that
 * of any other the longest until the job was whole again. False unless steps were committed both
 * before the fault and after it. */
bool el_training_pause_measure(const el_trace *trace, const el_fault *fault,
                               el_training_pause *out);

el_status el_training_pause_median(const el_trace *trace, el_fault_kind kind, el_median_pause *out,
                                   el_error *err);

#endif

/* What the charts of a run need: the loss, the evaluations, when each node was a member, and what
 * happened on the way. Pure. However long the run, it keeps a bounded amount. */
#ifndef EL_MONITOR_TIMELINE_H
#define EL_MONITOR_TIMELINE_H

#include "agent/monitor/progress.h"

enum { EL_CURVE_POINTS = 512, EL_TIMELINE_KEPT = 1000 };

/* Of `stride` steps in a row. */
typedef struct {
    int64_t count, last_step;
    double sum, least, most;
} el_curve_point;

typedef struct {
    double first_time, last_time;
    int64_t stride;
    el_curve_point curve[EL_CURVE_POINTS];
    json_t *evaluations, *changes, *checkpoints, *marks;
    json_t *spans;     /* of nodes that have ceased to be members */
    json_t *joined;    /* the time at which each member became one, by name */
    int64_t forgotten; /* spans, changes and marks that have made way for later ones */
} el_timeline;

/* el_timeline_deinit must follow even if this fails. */
el_status el_timeline_init(el_timeline *timeline, el_error *err);
void el_timeline_deinit(el_timeline *timeline);
/* Gives the event to `progress` too, which tells news from repeats. */
void el_timeline_add(el_timeline *timeline, el_job_progress *progress, const char *node,
                     json_t *event);
/* Shares nothing with the timeline. NULL if out of memory. */
json_t *el_timeline_to_json(const el_timeline *timeline);

#endif

/* A job's progress, summed up from its events: those of one node as they happen, or those of all
 * nodes in the order of their times. Pure, and of bounded size.
 *
 * A *pause* runs from the last step before a change of membership to the first step after it. What
 * it takes beyond a usual step is *lost*, and so are steps that are trained a second time. Goodput
 * is the share of the time that was not lost. */
#ifndef EL_MONITOR_PROGRESS_H
#define EL_MONITOR_PROGRESS_H

#include "common/protocol/generation.h"

/* The node id under which a process with no agent logs. */
#define EL_LONE_NODE "local"

enum { EL_CHANGES_KEPT = 20, EL_PAUSE_BUCKETS = 9 };
extern const double el_pause_bounds_s[EL_PAUSE_BUCKETS];

/* A change that only adds workers is a join. Any other is a recovery. */
typedef enum { EL_JOIN, EL_RECOVERY, EL_CAUSES } el_cause;
extern const char *const el_cause_names[EL_CAUSES];

typedef struct {
    int64_t count;
    double seconds;
    int64_t within[EL_PAUSE_BUCKETS]; /* each bound */
} el_pauses;

/* Zero is before any event. */
typedef struct {
    json_t *last_step, *evaluation, *checkpoint, *failed_save, *restored; /* events, or NULL */
    json_t *changes;     /* the latest, oldest first */
    json_t *members;     /* of the last change */
    const char *outcome; /* how the run has ended, or NULL */
    int64_t step, highest_step, generation;

    bool interrupted; /* since the last step */
    el_cause cause;
    double counted_time; /* the time up to this is in `seconds`; 0 while there is no run */
    double excused_s;    /* of the pause under way, for evaluating */
    double evaluation_s; /* of the last one */
    struct {
        double steps, samples, seconds; /* in which older steps fade */
        bool stale;                     /* they are from before a change */
    } recent;

    double seconds, lost_seconds;
    int64_t steps, samples, failed_saves, failed_workers, corruptions, catch_up_steps;
    el_pauses pauses[EL_CAUSES];
} el_job_progress;

void el_job_progress_deinit(el_job_progress *progress);
/* Whether that node's event for this step would be news. */
bool el_job_progress_wants_step(const el_job_progress *progress, const char *node, int64_t step,
                                int64_t generation);
/* Of so many steps in a row that end with `step`, those that have not been counted: at least 1. */
int64_t el_job_progress_new_steps(const el_job_progress *progress, int64_t step, int64_t steps);
/* Keeps a reference to `event`, which has its "time". Returns whether it was news, and not what
 * another node has said. Without memory, an event is just not counted. */
bool el_job_progress_add(el_job_progress *progress, const char *node, json_t *event);

/* The fields of docs/operating.md that describe progress, sharing nothing with it. `now` is
 * the Unix time, or 0 for a run that may be over. NULL if out of memory. */
json_t *el_job_progress_to_json(const el_job_progress *progress, double now);

#endif

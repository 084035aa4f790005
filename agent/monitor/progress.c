#include "agent/monitor/progress.h"

#include <math.h>

#include "common/base/json.h"
#include "common/base/text.h"

enum { FADING_S = 10, FADING_STEPS = 8 }; /* the speed is over about the longer of these */

static const double MOST_MERGED_SAMPLES = 1e12; /* so that no file can overflow the total */

const double el_pause_bounds_s[EL_PAUSE_BUCKETS] = {0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000};
const char *const el_cause_names[EL_CAUSES] = {"join", "recovery"};

static void keep(json_t **slot, json_t *value)
{
    json_decref(*slot);
    *slot = json_incref(value);
}

void el_job_progress_deinit(el_job_progress *p)
{
    json_t *held[] = {p->last_step, p->evaluation, p->checkpoint, p->failed_save,
                      p->restored,  p->changes,    p->members};
    for (size_t i = 0; i < EL_COUNT(held); i++)
        json_decref(held[i]);
    *p = (el_job_progress){0};
}

static double usual_step_s(const el_job_progress *p)
{
    return p->recent.steps > 0 ? p->recent.seconds / p->recent.steps : 0;
}

/* Clocks may differ between nodes, or be set back. */
static double time_since_counted(const el_job_progress *p, double time)
{
    return p->counted_time > 0 ? EL_MAX(time - p->counted_time, 0) : 0;
}

static json_t *last_change(const el_job_progress *p)
{
    return json_array_get(p->changes, json_array_size(p->changes) - 1);
}

static void interrupt(el_job_progress *p, el_cause cause)
{
    p->cause = p->interrupted ? EL_MAX(p->cause, cause) : cause;
    p->interrupted = true;
    p->outcome = NULL;
}

static void count_pause(el_job_progress *p, double seconds)
{
    el_pauses *pauses = &p->pauses[p->cause];
    pauses->count++;
    pauses->seconds += seconds;
    for (size_t i = 0; i < EL_PAUSE_BUCKETS; i++)
        pauses->within[i] += seconds <= el_pause_bounds_s[i];
    p->lost_seconds += EL_MAX(seconds - usual_step_s(p), 0);
    (void)json_object_update_missing_new(
        last_change(p),
        json_pack("{s:f, s:f}", "paused_since", p->counted_time, "pause_seconds", seconds));
}

static void count_speed(el_job_progress *p, double seconds, int64_t steps, int64_t samples)
{
    double weight =
        EL_MAX(FADING_S / (FADING_S + seconds), pow(1 - 1.0 / FADING_STEPS, (double)steps));
    if (p->recent.stale) weight = 0;
    p->recent.steps = weight * p->recent.steps + (double)steps;
    p->recent.samples = weight * p->recent.samples + (double)samples;
    p->recent.seconds = weight * p->recent.seconds + seconds;
    p->recent.stale = false;
}

/* After a join, the generation before may yet commit a step. */
static bool ends_pause(const el_job_progress *p, int64_t generation)
{
    return p->interrupted && generation == p->generation;
}

bool el_job_progress_wants_step(const el_job_progress *p, const char *node, int64_t step,
                                int64_t generation)
{
    if (el_same(node, EL_LONE_NODE) || ends_pause(p, generation)) return true;
    return step > p->step && (p->interrupted || generation >= p->generation);
}

int64_t el_job_progress_new_steps(const el_job_progress *p, int64_t step, int64_t steps)
{
    steps = EL_MIN(steps, step > p->step ? step - EL_MAX(p->step, 0) : step);
    return EL_MAX(steps, 1);
}

/* The event may stand for a run of steps, of which another node has told the first few. */
static int64_t new_samples(const json_t *event, int64_t steps)
{
    const json_t *merged = json_object_get(event, "merged");
    int64_t all = el_json_integer(merged, "steps");
    if (all < steps || steps == 1) return (uint32_t)el_json_integer(event, "samples");
    double samples = (double)el_json_integer(merged, "samples") * (double)steps / (double)all;
    return (int64_t)EL_MIN(EL_MAX(samples + 0.5, 0), MOST_MERGED_SAMPLES);
}

static bool add_step(el_job_progress *p, const char *node, json_t *event)
{
    int64_t step = el_json_integer(event, "step");
    int64_t generation = el_json_integer(event, "generation");
    if (step < 1 || step > INT64_MAX / 2 || !el_job_progress_wants_step(p, node, step, generation))
        return false;
    int64_t merged = el_json_integer(json_object_get(event, "merged"), "steps");
    int64_t steps = el_job_progress_new_steps(p, step, EL_MIN(merged, INT32_MAX));
    int64_t samples = new_samples(event, steps);
    if (el_same(node, EL_LONE_NODE) && step - steps != p->step) interrupt(p, EL_RECOVERY);
    if (el_same(node, EL_LONE_NODE)) p->generation = generation;
    double time = el_json_real(event, "time");
    double seconds = time_since_counted(p, time);
    /* A survivor may miss one commit. With more missing, the job went on out of our sight. */
    bool timed = p->counted_time > 0 && step - steps <= p->highest_step + 1;
    if (timed) p->seconds += seconds;
    if (ends_pause(p, generation)) {
        if (timed) count_pause(p, EL_MAX(seconds - p->excused_s, 0));
        p->interrupted = false;
        p->recent.stale = true;
    } else if (timed) {
        count_speed(p, seconds, steps, samples);
    }
    int64_t repeated = EL_MIN(p->highest_step - (step - steps), steps);
    if (timed && repeated > 0)
        p->lost_seconds += EL_MIN(seconds, (double)repeated * usual_step_s(p));
    p->steps += steps;
    p->samples += samples;
    p->step = step;
    p->highest_step = EL_MAX(p->highest_step, step);
    p->counted_time = time;
    p->excused_s = 0;
    p->outcome = NULL;
    keep(&p->last_step, event);
    return true;
}

static bool is_repeat(const json_t *earlier, const json_t *event)
{
    return earlier && el_json_integer(earlier, "step") == el_json_integer(event, "step");
}

static bool add_evaluation(el_job_progress *p, json_t *event)
{
    /* One of another step is from --evaluate, and no part of the run. */
    if (is_repeat(p->evaluation, event) ||
        (el_json_integer(event, "step") != p->step && p->last_step))
        return false;
    keep(&p->evaluation, event);
    if (p->interrupted) {
        p->excused_s = p->evaluation_s;
    } else if (p->counted_time > 0) {
        p->evaluation_s = time_since_counted(p, el_json_real(event, "time"));
        p->seconds += p->evaluation_s;
        p->counted_time += p->evaluation_s;
    }
    return true;
}

static bool note_change(el_job_progress *p, json_t *change)
{
    if (!p->changes) p->changes = json_array();
    if (json_array_size(p->changes) == EL_CHANGES_KEPT) (void)json_array_remove(p->changes, 0);
    return json_array_append_new(p->changes, change) == 0;
}

/* Each member logs a generation once. Numbers begin again with a new etcd, so a second one from the
 * same node is another generation. */
static bool is_known_change(const el_job_progress *p, const char *node, const json_t *event)
{
    for (size_t i = json_array_size(p->changes); i-- > 0;) {
        const json_t *change = json_array_get(p->changes, i);
        if (el_json_integer(change, "generation") == el_json_integer(event, "generation") &&
            el_same(el_json_text(change, "reason"), el_json_text(event, "reason")))
            return !el_same(el_json_text(change, "told_by"), node);
    }
    return false;
}

static bool keeps_members(const json_t *before, const json_t *after)
{
    json_t *present = json_object();
    for (size_t i = 0; i < json_array_size(after); i++)
        (void)json_object_set_new(present, json_string_value(json_array_get(after, i)),
                                  json_true());
    bool kept = true;
    for (size_t i = 0; i < json_array_size(before); i++)
        kept = kept && json_object_get(present, json_string_value(json_array_get(before, i)));
    json_decref(present);
    return kept;
}

static bool add_change(el_job_progress *p, const char *node, json_t *event, bool waiting)
{
    if (is_known_change(p, node, event)) return false;
    json_t *members = json_object_get(event, "members");
    int64_t world = el_json_integer(event, "world");
    bool grows =
        world > el_json_integer(last_change(p), "world") && keeps_members(p->members, members);
    el_cause cause = grows ? EL_JOIN : EL_RECOVERY;
    interrupt(p, cause);
    keep(&p->members, members);
    p->generation = el_json_integer(event, "generation");
    return note_change(p, json_pack("{s:f, s:I, s:I, s:I, s:I, s:b, s:s, s:s, s:o}", "time",
                                    el_json_real(event, "time"), "step", (json_int_t)p->step,
                                    "generation", (json_int_t)p->generation, "nodes",
                                    (json_int_t)el_json_integer(event, "nodes"), "world",
                                    (json_int_t)world, "waiting", waiting, "cause",
                                    el_cause_names[cause], "reason", el_json_text(event, "reason"),
                                    "told_by", el_json_string(node)));
}

/* Rank 0 and each learner tell of the same steps. */
static bool add_learning(el_job_progress *p, const json_t *event)
{
    int64_t behind = (uint16_t)el_json_integer(event, "behind");
    for (size_t i = json_array_size(p->changes); i-- > 0;) {
        json_t *change = json_array_get(p->changes, i);
        if (el_json_integer(change, "generation") != el_json_integer(event, "generation")) continue;
        int64_t known = el_json_integer(change, "catch_up_steps");
        if (behind <= known) return false;
        p->catch_up_steps += behind - known;
        return json_object_set_new(change, "catch_up_steps", json_integer(behind)) == 0;
    }
    return false;
}

static bool add_restore(el_job_progress *p, json_t *event)
{
    if (!el_same(el_json_text(event, "source"), "checkpoint")) return false;
    double apart_s = el_json_real(event, "time") - el_json_real(p->restored, "time");
    if (is_repeat(p->restored, event) && !p->interrupted && apart_s < usual_step_s(p) + 1)
        return false;
    keep(&p->restored, event);
    if (!is_repeat(p->checkpoint, event)) keep(&p->checkpoint, event);
    interrupt(p, EL_RECOVERY);
    p->generation = el_json_integer(event, "generation");
    p->step = el_json_integer(event, "step");
    return true;
}

static bool add_checkpoint(el_job_progress *p, json_t *event)
{
    if (p->checkpoint && el_json_integer(event, "step") <= el_json_integer(p->checkpoint, "step"))
        return false;
    keep(&p->checkpoint, event);
    return true;
}

static bool add_failed_save(el_job_progress *p, json_t *event)
{
    p->failed_saves += !is_repeat(p->failed_save, event);
    keep(&p->failed_save, event);
    return true;
}

/* The time until such a run is taken up again is not lost. */
static bool end_run(el_job_progress *p, const char *outcome)
{
    bool is_news = p->outcome != outcome;
    p->outcome = outcome;
    p->counted_time = 0;
    return is_news;
}

bool el_job_progress_add(el_job_progress *p, const char *node, json_t *event)
{
    const char *kind = el_json_text(event, "event");
    if (el_same(kind, "step")) return add_step(p, node, event);
    if (el_same(kind, "evaluation")) return add_evaluation(p, event);
    if (el_same(kind, "generation")) return add_change(p, node, event, false);
    if (el_same(kind, "waiting")) return add_change(p, node, event, true);
    if (el_same(kind, "learning")) return add_learning(p, event);
    if (el_same(kind, "restored")) return add_restore(p, event);
    if (el_same(kind, "checkpoint")) return add_checkpoint(p, event);
    if (el_same(kind, "checkpoint_failed")) return add_failed_save(p, event);
    if (el_same(kind, "finished")) return end_run(p, "finished");
    /* A spare is gone before the members have taken their last step. */
    if (el_same(kind, "stopped"))
        return el_json_integer(event, "step") >= p->step && end_run(p, "stopped");
    if (el_same(kind, "error") && el_json_integer(event, "exit_code") == EL_EXIT_JOB_FAILED)
        return end_run(p, "failed");
    p->failed_workers += el_same(kind, "worker_exited");
    p->corruptions += el_same(kind, "corruption");
    return true;
}

static json_t *real_if(bool known, double value)
{
    json_t *real = known ? json_real(value) : NULL;
    return real ? real : json_null();
}

static json_t *seconds_left(const el_job_progress *p)
{
    double steps = (double)el_json_integer(p->last_step, "total_steps") - (double)p->step;
    double evaluations = (double)el_json_integer(p->evaluation, "epoch");
    double evaluated = (double)el_json_integer(p->evaluation, "step");
    double evaluating_s = evaluated > 0 ? p->evaluation_s * evaluations / evaluated : 0;
    return real_if(p->recent.steps > 0, EL_MAX(steps, 0) * (usual_step_s(p) + evaluating_s));
}

static json_t *pauses_to_json(const el_pauses *pauses)
{
    json_t *within = json_array();
    for (size_t i = 0; i < EL_PAUSE_BUCKETS; i++)
        (void)json_array_append_new(within, json_integer(pauses->within[i]));
    return json_pack("{s:I, s:o, s:o}", "count", (json_int_t)pauses->count, "seconds",
                     real_if(true, pauses->seconds), "within", within);
}

static json_t *counts_to_json(const el_job_progress *p)
{
    return json_pack("{s:I, s:I, s:I, s:I, s:I, s:I, s:o, s:o}", "steps", (json_int_t)p->steps,
                     "samples", (json_int_t)p->samples, "failed_saves", (json_int_t)p->failed_saves,
                     "failed_workers", (json_int_t)p->failed_workers, "corruptions",
                     (json_int_t)p->corruptions, "catch_up_steps", (json_int_t)p->catch_up_steps,
                     el_cause_names[EL_JOIN], pauses_to_json(&p->pauses[EL_JOIN]),
                     el_cause_names[EL_RECOVERY], pauses_to_json(&p->pauses[EL_RECOVERY]));
}

json_t *el_job_progress_to_json(const el_job_progress *p, double now)
{
    double waited_s = p->interrupted && now > 0 ? time_since_counted(p, now) : 0;
    double seconds = p->seconds + waited_s;
    double lost_s = p->lost_seconds + EL_MAX(waited_s - usual_step_s(p), 0);
    const json_t *step = p->last_step;
    json_t *shared = json_pack(
        "{s:I, s:O?, s:O?, s:O?, s:O?, s:o, s:o, s:o, s:o, s:o, s:O?, s:O?, s:O?, s:o, s:o}",
        "step", (json_int_t)p->step, "total_steps", json_object_get(step, "total_steps"), "epoch",
        json_object_get(step, "epoch"), "loss", json_object_get(step, "loss"), "step_time",
        json_object_get(step, "time"), "step_seconds",
        real_if(p->recent.steps > 0, usual_step_s(p)), "samples_per_second",
        real_if(p->recent.seconds > 0, p->recent.samples / EL_MAX(p->recent.seconds, 1e-9)),
        "seconds_left", seconds_left(p), "goodput",
        real_if(seconds > 0, EL_MAX(1 - lost_s / EL_MAX(seconds, 1e-9), 0)), "lost_seconds",
        real_if(true, p->lost_seconds), "evaluation", p->evaluation, "checkpoint", p->checkpoint,
        "failed_save", p->failed_save, "changes",
        p->changes ? json_incref(p->changes) : json_array(), "counts", counts_to_json(p));
    json_t *copy = json_deep_copy(shared);
    json_decref(shared);
    return copy;
}

#include "agent/monitor/tally.h"

#include "common/base/json.h"
#include "common/base/text.h"

enum { FADING_S = 10, FADING_STEPS = 8 }; /* the speed is over about the longer of these */

const double el_pause_bounds_s[EL_PAUSE_BUCKETS] = {0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000};
const char *const el_cause_names[EL_CAUSES] = {"join", "recovery"};

static void keep(json_t **slot, json_t *value)
{
    json_decref(*slot);
    *slot = json_incref(value);
}

void el_tally_deinit(el_tally *t)
{
    json_t *held[] = {t->last_step, t->evaluation, t->checkpoint, t->failed_save,
                      t->restored,  t->changes,    t->members};
    for (size_t i = 0; i < EL_COUNT(held); i++)
        json_decref(held[i]);
    *t = (el_tally){0};
}

static double usual_step_s(const el_tally *t)
{
    return t->recent.steps > 0 ? t->recent.seconds / t->recent.steps : 0;
}

/* Clocks may differ between nodes, or be set back. */
static double time_since_counted(const el_tally *t, double time)
{
    return t->counted_time > 0 ? EL_MAX(time - t->counted_time, 0) : 0;
}

static json_t *last_change(const el_tally *t)
{
    return json_array_get(t->changes, json_array_size(t->changes) - 1);
}

static void interrupt(el_tally *t, el_cause cause)
{
    t->cause = t->interrupted ? EL_MAX(t->cause, cause) : cause;
    t->interrupted = true;
    t->outcome = NULL;
}

static void count_pause(el_tally *t, double seconds)
{
    el_pauses *pauses = &t->pauses[t->cause];
    pauses->count++;
    pauses->seconds += seconds;
    for (size_t i = 0; i < EL_PAUSE_BUCKETS; i++)
        pauses->within[i] += seconds <= el_pause_bounds_s[i];
    t->lost_seconds += EL_MAX(seconds - usual_step_s(t), 0);
    (void)json_object_update_missing_new(
        last_change(t),
        json_pack("{s:f, s:f}", "paused_since", t->counted_time, "pause_seconds", seconds));
}

static void count_speed(el_tally *t, double seconds, int64_t samples)
{
    double weight = EL_MAX(FADING_S / (FADING_S + seconds), 1 - 1.0 / FADING_STEPS);
    if (t->recent.stale) weight = 0;
    t->recent.steps = weight * t->recent.steps + 1;
    t->recent.samples = weight * t->recent.samples + (double)samples;
    t->recent.seconds = weight * t->recent.seconds + seconds;
    t->recent.stale = false;
}

/* After a join, the generation before may yet commit a step. */
static bool ends_pause(const el_tally *t, int64_t generation)
{
    return t->interrupted && generation == t->generation;
}

bool el_tally_wants_step(const el_tally *t, const char *node, int64_t step, int64_t generation)
{
    if (el_same(node, EL_LONE_NODE) || ends_pause(t, generation)) return true;
    return step > t->step && (t->interrupted || generation >= t->generation);
}

static bool add_step(el_tally *t, const char *node, json_t *event)
{
    int64_t step = el_json_integer(event, "step");
    int64_t generation = el_json_integer(event, "generation");
    if (step < 1 || step > INT64_MAX / 2 || !el_tally_wants_step(t, node, step, generation))
        return false;
    if (el_same(node, EL_LONE_NODE) && step - 1 != t->step) interrupt(t, EL_RECOVERY);
    if (el_same(node, EL_LONE_NODE)) t->generation = generation;
    double time = el_json_real(event, "time");
    double seconds = time_since_counted(t, time);
    /* A survivor may miss one commit. With more missing, the job went on out of our sight. */
    bool timed = t->counted_time > 0 && step <= t->highest_step + 2;
    if (timed) t->seconds += seconds;
    if (ends_pause(t, generation)) {
        if (timed) count_pause(t, EL_MAX(seconds - t->excused_s, 0));
        t->interrupted = false;
        t->recent.stale = true;
    } else if (timed) {
        count_speed(t, seconds, el_json_integer(event, "samples"));
    }
    if (timed && step <= t->highest_step) t->lost_seconds += EL_MIN(seconds, usual_step_s(t));
    t->steps++;
    t->samples += (uint32_t)el_json_integer(event, "samples");
    t->step = step;
    t->highest_step = EL_MAX(t->highest_step, step);
    t->counted_time = time;
    t->excused_s = 0;
    t->outcome = NULL;
    keep(&t->last_step, event);
    return true;
}

static bool is_repeat(const json_t *earlier, const json_t *event)
{
    return earlier && el_json_integer(earlier, "step") == el_json_integer(event, "step");
}

static bool add_evaluation(el_tally *t, json_t *event)
{
    /* One of another step is from --evaluate, and no part of the run. */
    if (is_repeat(t->evaluation, event) ||
        (el_json_integer(event, "step") != t->step && t->last_step))
        return false;
    keep(&t->evaluation, event);
    if (t->interrupted) {
        t->excused_s = t->evaluation_s;
    } else if (t->counted_time > 0) {
        t->evaluation_s = time_since_counted(t, el_json_real(event, "time"));
        t->seconds += t->evaluation_s;
        t->counted_time += t->evaluation_s;
    }
    return true;
}

static bool note_change(el_tally *t, json_t *change)
{
    if (!t->changes) t->changes = json_array();
    if (json_array_size(t->changes) == EL_CHANGES_KEPT) (void)json_array_remove(t->changes, 0);
    return json_array_append_new(t->changes, change) == 0;
}

/* Each member logs a generation once. Numbers begin again with a new etcd, so a second one from the
 * same node is another generation. */
static bool is_known_change(const el_tally *t, const char *node, const json_t *event)
{
    for (size_t i = json_array_size(t->changes); i-- > 0;) {
        const json_t *change = json_array_get(t->changes, i);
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

static bool add_change(el_tally *t, const char *node, json_t *event, bool waiting)
{
    if (is_known_change(t, node, event)) return false;
    json_t *members = json_object_get(event, "members");
    int64_t world = el_json_integer(event, "world");
    bool grows =
        world > el_json_integer(last_change(t), "world") && keeps_members(t->members, members);
    el_cause cause = grows ? EL_JOIN : EL_RECOVERY;
    interrupt(t, cause);
    keep(&t->members, members);
    t->generation = el_json_integer(event, "generation");
    return note_change(t, json_pack("{s:f, s:I, s:I, s:I, s:I, s:b, s:s, s:s, s:o}", "time",
                                    el_json_real(event, "time"), "step", (json_int_t)t->step,
                                    "generation", (json_int_t)t->generation, "nodes",
                                    (json_int_t)el_json_integer(event, "nodes"), "world",
                                    (json_int_t)world, "waiting", waiting, "cause",
                                    el_cause_names[cause], "reason", el_json_text(event, "reason"),
                                    "told_by", el_json_string(node)));
}

static bool add_restore(el_tally *t, json_t *event)
{
    if (!el_same(el_json_text(event, "source"), "checkpoint")) return false;
    double apart_s = el_json_real(event, "time") - el_json_real(t->restored, "time");
    if (is_repeat(t->restored, event) && !t->interrupted && apart_s < usual_step_s(t) + 1)
        return false;
    keep(&t->restored, event);
    if (!is_repeat(t->checkpoint, event)) keep(&t->checkpoint, event);
    interrupt(t, EL_RECOVERY);
    t->generation = el_json_integer(event, "generation");
    t->step = el_json_integer(event, "step");
    return true;
}

static bool add_checkpoint(el_tally *t, json_t *event)
{
    if (t->checkpoint && el_json_integer(event, "step") <= el_json_integer(t->checkpoint, "step"))
        return false;
    keep(&t->checkpoint, event);
    return true;
}

static bool add_failed_save(el_tally *t, json_t *event)
{
    t->failed_saves += !is_repeat(t->failed_save, event);
    keep(&t->failed_save, event);
    return true;
}

/* The time until such a run is taken up again is not lost. */
static bool end_run(el_tally *t, const char *outcome)
{
    bool is_news = t->outcome != outcome;
    t->outcome = outcome;
    t->counted_time = 0;
    return is_news;
}

bool el_tally_add(el_tally *t, const char *node, json_t *event)
{
    const char *kind = el_json_text(event, "event");
    if (el_same(kind, "step")) return add_step(t, node, event);
    if (el_same(kind, "evaluation")) return add_evaluation(t, event);
    if (el_same(kind, "generation")) return add_change(t, node, event, false);
    if (el_same(kind, "waiting")) return add_change(t, node, event, true);
    if (el_same(kind, "restored")) return add_restore(t, event);
    if (el_same(kind, "checkpoint")) return add_checkpoint(t, event);
    if (el_same(kind, "checkpoint_failed")) return add_failed_save(t, event);
    if (el_same(kind, "finished")) return end_run(t, "finished");
    /* A spare is gone before the members have taken their last step. */
    if (el_same(kind, "stopped"))
        return el_json_integer(event, "step") >= t->step && end_run(t, "stopped");
    if (el_same(kind, "error") && el_json_integer(event, "exit_code") == EL_EXIT_JOB_FAILED)
        return end_run(t, "failed");
    t->failed_workers += el_same(kind, "worker_exited");
    t->corruptions += el_same(kind, "corruption");
    return true;
}

static json_t *real_if(bool known, double value)
{
    json_t *real = known ? json_real(value) : NULL;
    return real ? real : json_null();
}

static json_t *seconds_left(const el_tally *t)
{
    double steps = (double)el_json_integer(t->last_step, "total_steps") - (double)t->step;
    double evaluations = (double)el_json_integer(t->evaluation, "epoch");
    double evaluated = (double)el_json_integer(t->evaluation, "step");
    double evaluating_s = evaluated > 0 ? t->evaluation_s * evaluations / evaluated : 0;
    return real_if(t->recent.steps > 0, EL_MAX(steps, 0) * (usual_step_s(t) + evaluating_s));
}

static json_t *pauses_to_json(const el_pauses *pauses)
{
    json_t *within = json_array();
    for (size_t i = 0; i < EL_PAUSE_BUCKETS; i++)
        (void)json_array_append_new(within, json_integer(pauses->within[i]));
    return json_pack("{s:I, s:o, s:o}", "count", (json_int_t)pauses->count, "seconds",
                     real_if(true, pauses->seconds), "within", within);
}

static json_t *counts_to_json(const el_tally *t)
{
    return json_pack("{s:I, s:I, s:I, s:I, s:I, s:o, s:o}", "steps", (json_int_t)t->steps,
                     "samples", (json_int_t)t->samples, "failed_saves", (json_int_t)t->failed_saves,
                     "failed_workers", (json_int_t)t->failed_workers, "corruptions",
                     (json_int_t)t->corruptions, el_cause_names[EL_JOIN],
                     pauses_to_json(&t->pauses[EL_JOIN]), el_cause_names[EL_RECOVERY],
                     pauses_to_json(&t->pauses[EL_RECOVERY]));
}

json_t *el_tally_to_json(const el_tally *t, double now)
{
    double waited_s = t->interrupted && now > 0 ? time_since_counted(t, now) : 0;
    double seconds = t->seconds + waited_s;
    double lost_s = t->lost_seconds + EL_MAX(waited_s - usual_step_s(t), 0);
    const json_t *step = t->last_step;
    json_t *shared = json_pack(
        "{s:I, s:O?, s:O?, s:O?, s:O?, s:o, s:o, s:o, s:o, s:o, s:O?, s:O?, s:O?, s:o, s:o}",
        "step", (json_int_t)t->step, "total_steps", json_object_get(step, "total_steps"), "epoch",
        json_object_get(step, "epoch"), "loss", json_object_get(step, "loss"), "step_time",
        json_object_get(step, "time"), "step_seconds",
        real_if(t->recent.steps > 0, usual_step_s(t)), "samples_per_second",
        real_if(t->recent.seconds > 0, t->recent.samples / EL_MAX(t->recent.seconds, 1e-9)),
        "seconds_left", seconds_left(t), "goodput",
        real_if(seconds > 0, EL_MAX(1 - lost_s / EL_MAX(seconds, 1e-9), 0)), "lost_seconds",
        real_if(true, t->lost_seconds), "evaluation", t->evaluation, "checkpoint", t->checkpoint,
        "failed_save", t->failed_save, "changes",
        t->changes ? json_incref(t->changes) : json_array(), "counts", counts_to_json(t));
    json_t *copy = json_deep_copy(shared);
    json_decref(shared);
    return copy;
}

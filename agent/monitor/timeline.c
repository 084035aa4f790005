#include "agent/monitor/timeline.h"

#include <string.h>

#include "common/base/json.h"
#include "common/base/text.h"

el_status el_timeline_init(el_timeline *t, el_error *err)
{
    *t = (el_timeline){.stride = 1,
                       .evaluations = json_array(),
                       .changes = json_array(),
                       .checkpoints = json_array(),
                       .marks = json_array(),
                       .spans = json_array(),
                       .joined = json_object()};
    if (t->evaluations && t->changes && t->checkpoints && t->marks && t->spans && t->joined)
        return EL_OK;
    return el_fail_nomem(err, "making the timeline");
}

void el_timeline_deinit(el_timeline *t)
{
    json_t *held[] = {t->evaluations, t->changes, t->checkpoints, t->marks, t->spans, t->joined};
    for (size_t i = 0; i < EL_COUNT(held); i++)
        json_decref(held[i]);
}

static void merge_point(el_curve_point *into, const el_curve_point *later)
{
    if (later->count == 0) return;
    if (into->count == 0) *into = (el_curve_point){.least = later->least, .most = later->most};
    into->count += later->count;
    into->sum += later->sum;
    into->least = EL_MIN(into->least, later->least);
    into->most = EL_MAX(into->most, later->most);
    into->last_step = later->last_step;
}

static void halve_curve(el_timeline *t)
{
    for (size_t i = 0; i < EL_CURVE_POINTS; i++) {
        el_curve_point point = t->curve[i];
        t->curve[i] = (el_curve_point){0};
        merge_point(&t->curve[i / 2], &point);
    }
    t->stride *= 2;
}

/* The event stands for so many steps. */
static void add_loss(el_timeline *t, const json_t *event, int64_t steps)
{
    const json_t *merged = steps > 1 ? json_object_get(event, "merged") : NULL;
    const json_t *value = json_object_get(merged ? merged : event, merged ? "loss_mean" : "loss");
    int64_t step = el_json_integer(event, "step");
    if (!json_is_number(value)) return;
    while ((step - 1) / t->stride >= EL_CURVE_POINTS)
        halve_curve(t);
    el_curve_point *point = &t->curve[(step - 1) / t->stride];
    /* A restore has undone all from here on. */
    if (step - steps < point->last_step)
        memset(point, 0, (size_t)(t->curve + EL_CURVE_POINTS - point) * sizeof *point);
    double loss = json_number_value(value);
    merge_point(point, &(el_curve_point){steps, step, loss * (double)steps,
                                         merged ? el_json_real(merged, "loss_min") : loss,
                                         merged ? el_json_real(merged, "loss_max") : loss});
}

/* These two release `item`. The first drops the oldest to make room, the second every other one. */
static void add_latest(el_timeline *t, json_t *list, json_t *item)
{
    if (json_array_size(list) == EL_TIMELINE_KEPT) t->forgotten += json_array_remove(list, 0) == 0;
    (void)json_array_append_new(list, item);
}

static void add_thinned(json_t *list, json_t *item)
{
    if (json_array_size(list) == EL_TIMELINE_KEPT)
        for (size_t i = 1; i < json_array_size(list); i++)
            (void)json_array_remove(list, i);
    (void)json_array_append_new(list, item);
}

static void add_evaluation(el_timeline *t, json_t *event)
{
    for (size_t i = json_array_size(t->evaluations); i-- > 0;) {
        if (el_json_integer(json_array_get(t->evaluations, i), "step") <
            el_json_integer(event, "step"))
            break;
        (void)json_array_remove(t->evaluations, i);
    }
    add_thinned(t->evaluations, json_incref(event));
}

static void end_span(el_timeline *t, const char *node, double time)
{
    json_t *since = json_object_get(t->joined, node);
    if (!since) return;
    add_latest(t, t->spans, json_pack("{s:s, s:O, s:f}", "node", node, "from", since, "to", time));
    (void)json_object_del(t->joined, node);
}

static void seat_members(el_timeline *t, const json_t *members, double time)
{
    json_t *joined = json_object();
    for (size_t i = 0; i < EL_MIN(json_array_size(members), EL_MAX_WORLD); i++) {
        const char *name = json_string_value(json_array_get(members, i));
        json_t *since = name ? json_object_get(t->joined, name) : NULL;
        (void)json_object_set_new(joined, name, since ? json_incref(since) : json_real(time));
    }
    const char *name;
    const json_t *since;
    void *next;
    json_object_foreach_safe (t->joined, next, name, since) {
        if (!json_object_get(joined, name)) end_span(t, name, time);
    }
    (void)json_object_update_missing(t->joined, joined);
    json_decref(joined);
}

static bool is_one_of(const char *kind, const char *const *kinds)
{
    while (*kinds && !el_same(kind, *kinds))
        kinds++;
    return *kinds;
}

static void add_mark(el_timeline *t, const char *node, json_t *event)
{
    static const char *const marked[] = {
        "worker_exited", "evicted",  "error",   "straggler",   "corruption", "checkpoint_failed",
        "restored",      "finished", "stopped", "quarantined", NULL};
    const char *kind = el_json_text(event, "event");
    /* Rank 0 says the same of a straggler or a corruption as the node itself, and all members of a
     * quarantine. */
    const char *subject = el_json_text(event, "node");
    if (!is_one_of(kind, marked) || (*subject && !el_same(subject, node))) return;
    if (json_object_set_new(event, "node", el_json_string(node)) == 0)
        add_latest(t, t->marks, json_incref(event));
}

void el_timeline_add(el_timeline *t, el_job_progress *progress, const char *node, json_t *event)
{
    static const char *const last_words[] = {"left", "stopped", "finished", "error", NULL};
    const char *kind = el_json_text(event, "event");
    double time = el_json_real(event, "time");
    if (is_one_of(kind, last_words)) end_span(t, node, time);
    int64_t steps_before = progress->steps;
    if (!el_job_progress_add(progress, node, event)) return;
    if (t->first_time == 0) t->first_time = time;
    t->last_time = EL_MAX(t->last_time, time);
    if (el_same(kind, "step")) {
        add_loss(t, event, progress->steps - steps_before);
        if (el_same(node, EL_LONE_NODE) && !json_object_get(t->joined, node))
            (void)json_object_set_new(t->joined, node, json_real(time));
    } else if (el_same(kind, "evaluation")) {
        add_evaluation(t, event);
    } else if (el_same(kind, "checkpoint")) {
        add_thinned(t->checkpoints, json_pack("{s:f, s:I}", "time", time, "step",
                                              (json_int_t)el_json_integer(event, "step")));
    } else if (el_same(kind, "generation") || el_same(kind, "waiting")) {
        seat_members(t, progress->members, time);
        /* Shared, as the progress adds the pause once that is over. */
        add_latest(
            t, t->changes,
            json_incref(json_array_get(progress->changes, json_array_size(progress->changes) - 1)));
    } else {
        add_mark(t, node, event);
    }
}

json_t *el_timeline_to_json(const el_timeline *t)
{
    json_t *curve = json_array();
    for (const el_curve_point *point = t->curve; point < t->curve + EL_CURVE_POINTS; point++)
        if (point->count > 0)
            (void)json_array_append_new(
                curve, json_pack("[I, f, f, f]", (json_int_t)point->last_step,
                                 point->sum / (double)point->count, point->least, point->most));
    json_t *shared =
        json_pack("{s:f, s:f, s:o, s:O, s:O, s:O, s:O, s:O, s:O, s:I}", "from", t->first_time, "to",
                  t->last_time, "loss", curve, "evaluations", t->evaluations, "changes", t->changes,
                  "checkpoints", t->checkpoints, "marks", t->marks, "spans", t->spans, "joined",
                  t->joined, "forgotten", (json_int_t)t->forgotten);
    json_t *copy = json_deep_copy(shared);
    json_decref(shared);
    return copy;
}

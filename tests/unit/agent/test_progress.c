#include <stdlib.h>
#include <string.h>

#include "agent/monitor/timeline.h"
#include "common/base/json.h"
#include "support.h"

typedef struct {
    el_job_progress progress;
    el_timeline timeline;
    json_t *shown;
} run;

static int begin(void **state)
{
    el_error err;
    run *r = *state = calloc(1, sizeof *r);
    return r && el_timeline_init(&r->timeline, &err) == EL_OK ? 0 : -1;
}

static int end(void **state)
{
    run *r = *state;
    el_job_progress_deinit(&r->progress);
    el_timeline_deinit(&r->timeline);
    json_decref(r->shown);
    free(r);
    return 0;
}

/* Each of the nodes, whose names are letters, logs the event. */
static void tell(run *r, const char *nodes, double time, json_t *event)
{
    assert_int_equal(json_object_set_new(event, "time", json_real(1000 + time)), 0);
    for (; *nodes; nodes++)
        el_timeline_add(&r->timeline, &r->progress, (char[]){*nodes, '\0'}, event);
    json_decref(event);
}

static void form(run *r, const char *nodes, double time, int generation)
{
    json_t *members = json_array();
    for (const char *name = nodes; *name; name++)
        json_array_append_new(members, json_stringn(name, 1));
    tell(r, nodes, time,
         json_pack("{s:s, s:i, s:i, s:s, s:o}", "event", "generation", "generation", generation,
                   "world", (int)strlen(nodes), "reason", nodes, "members", members));
}

/* Steps of one second and ten samples, of which the first ends at `time`. The loss is the step. */
static void train(run *r, const char *nodes, double time, int generation, int first, int last)
{
    for (int step = first; step <= last; step++)
        tell(r, nodes, time + step - first,
             json_pack("{s:s, s:i, s:i, s:i, s:i, s:f}", "event", "step", "step", step,
                       "generation", generation, "samples", 10, "total_steps", 100, "loss",
                       (double)step));
}

static void note(run *r, const char *nodes, double time, const char *kind, int step)
{
    tell(r, nodes, time,
         json_pack("{s:s, s:i, s:i, s:i, s:s}", "event", kind, "step", step, "epoch", 1,
                   "generation", 1, "source", "checkpoint"));
}

static const json_t *show(run *r, json_t *value)
{
    json_decref(r->shown);
    return r->shown = value;
}

#define expect(r, now, key, value)                                                                 \
    assert_float_equal(el_json_real(show(r, el_job_progress_to_json(&(r)->progress, now)), key),   \
                       value, 1e-4)

static void repeats_from_other_nodes_count_once(void **state)
{
    run *r = *state;
    form(r, "abc", 0, 1);
    train(r, "abc", 1, 1, 1, 20);
    assert_int_equal(r->progress.steps, 20);
    assert_int_equal(json_array_size(r->progress.changes), 1);
    expect(r, 0, "samples_per_second", 10);
    expect(r, 0, "seconds_left", 80);
    expect(r, 0, "goodput", 1);
}

static void a_pause_is_lost_less_one_step_and_from_its_start(void **state)
{
    run *r = *state;
    form(r, "ab", 0, 1);
    train(r, "ab", 0, 1, 1, 11);
    form(r, "a", 13, 2);
    expect(r, 1020, "goodput", 11.0 / 20);
    train(r, "a", 15, 2, 12, 17);
    assert_int_equal(r->progress.pauses[EL_RECOVERY].count, 1);
    assert_int_equal(r->progress.pauses[EL_RECOVERY].within[3], 0);
    assert_int_equal(r->progress.pauses[EL_RECOVERY].within[4], 1);
    assert_float_equal(el_json_real(json_array_get(r->progress.changes, 1), "pause_seconds"), 5, 0);
    expect(r, 1020, "goodput", 16.0 / 20);
    expect(r, 0, "samples_per_second", 10);
}

static void a_join_pauses_after_the_old_generations_last_step_whatever_the_order(void **state)
{
    run *r = *state;
    form(r, "ab", 0, 1);
    train(r, "ab", 1, 1, 1, 5);
    form(r, "bac", 5.5, 2);
    train(r, "ab", 6, 1, 6, 6);
    train(r, "bac", 8, 2, 7, 8);
    assert_int_equal(r->progress.pauses[EL_RECOVERY].count, 0);
    assert_float_equal(r->progress.pauses[EL_JOIN].seconds, 2, 0);
}

static void steps_that_are_trained_again_are_lost_and_drawn_once(void **state)
{
    run *r = *state;
    form(r, "ab", 0, 1);
    train(r, "ab", 0, 1, 1, 10);
    form(r, "ab", 12, 1); /* with a new etcd */
    note(r, "ab", 12, "restored", 6);
    train(r, "ab", 13, 1, 7, 12);
    assert_int_equal(json_array_size(r->progress.changes), 2);
    expect(r, 0, "lost_seconds", 3 + 4);
    const json_t *curve = json_object_get(show(r, el_timeline_to_json(&r->timeline)), "loss");
    assert_int_equal(json_array_size(curve), 12);
}

static void evaluating_is_no_loss_but_takes_time_and_a_stop_does_not_count(void **state)
{
    run *r = *state;
    form(r, "a", 0, 1);
    train(r, "a", 1, 1, 1, 10);
    note(r, "a", 15, "evaluation", 10);
    train(r, "a", 16, 1, 11, 12);
    expect(r, 0, "seconds_left", 88 * 1.5);
    note(r, "s", 17, "stopped", 0); /* a spare */
    assert_null(r->progress.outcome);
    note(r, "a", 18, "stopped", 12);
    assert_string_equal(r->progress.outcome, "stopped");
    form(r, "a", 5000, 1);
    train(r, "a", 5001, 1, 13, 20);
    assert_null(r->progress.outcome);
    expect(r, 0, "goodput", 1);
}

static void the_time_that_a_node_was_away_is_not_the_jobs_loss(void **state)
{
    run *r = *state;
    form(r, "a", 0, 1);
    train(r, "a", 1, 1, 1, 5);
    form(r, "a", 50, 3);
    train(r, "a", 51, 3, 51, 55);
    expect(r, 0, "goodput", 1);
}

static void a_long_run_stays_bounded_and_keeps_its_shape(void **state)
{
    run *r = *state;
    for (int i = 0; i < 2000; i++) {
        form(r, i % 2 ? "a" : "ab", 10 * i, i + 1);
        train(r, "a", 10 * i + 1, i + 1, 10 * i + 1, 10 * i + 10);
    }
    assert_int_equal(json_array_size(r->progress.changes), EL_CHANGES_KEPT);
    assert_int_equal(json_array_size(r->timeline.changes), EL_TIMELINE_KEPT);
    const json_t *curve = json_object_get(show(r, el_timeline_to_json(&r->timeline)), "loss");
    assert_int_equal(json_array_size(curve), (20000 + 63) / 64);
    json_t *second = json_pack("[i, f, f, f]", 128, 96.5, 65.0, 128.0);
    assert_true(json_equal(json_array_get(curve, 1), second));
    json_decref(second);
}

#define tally_test(test) cmocka_unit_test_setup_teardown(test, begin, end)

int main(void)
{
    const struct CMUnitTest tests[] = {
        tally_test(repeats_from_other_nodes_count_once),
        tally_test(a_pause_is_lost_less_one_step_and_from_its_start),
        tally_test(a_join_pauses_after_the_old_generations_last_step_whatever_the_order),
        tally_test(steps_that_are_trained_again_are_lost_and_drawn_once),
        tally_test(evaluating_is_no_loss_but_takes_time_and_a_stop_does_not_count),
        tally_test(the_time_that_a_node_was_away_is_not_the_jobs_loss),
        tally_test(a_long_run_stays_bounded_and_keeps_its_shape),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

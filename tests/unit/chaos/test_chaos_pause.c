#include "chaos/inject/pacer.h"
#include "chaos/judge/training_pause.h"
#include "story.h"

static bool measure(const story *tale, size_t fault, el_training_pause *out)
{
    return el_training_pause_measure(&tale->evidence.run, &tale->evidence.run.faults[fault], out);
}

/* The first new step comes `seconds` after the signal. */
static size_t kill_and_recover(story *tale, double seconds)
{
    size_t fault = story_inject(tale, EL_KILL_WORKER, 0);
    tale->now = tale->evidence.run.faults[fault].time + seconds - STEP_SECONDS;
    story_seat(tale);
    story_train_to(tale, tale->step + 10);
    return fault;
}

static void a_kill_lasts_until_a_newer_generation_commits(void **state)
{
    story *tale = *state;
    story_train_to(tale, 10);
    size_t fault = story_inject(tale, EL_KILL_NODE, 0);
    el_training_pause pause = {0};
    story_log_step(tale, 1, ++tale->step); /* its vote was already through */
    assert_false(measure(tale, fault, &pause));
    story_seat(tale);
    assert_false(measure(tale, fault, &pause));
    tale->now += 0.1;
    story_train_to(tale, 12);
    assert_true(measure(tale, fault, &pause));
    assert_near(pause.seconds, 0.25);
    assert_near(pause.steps, 2.5);
    assert_false(pause.includes_evaluation);
}

static void a_step_counts_from_its_earliest_record_in_any_order(void **state)
{
    story *tale = *state;
    const struct {
        size_t node;
        int64_t step;
        double time;
    } records[] = {{0, 1, 1.5}, {0, 3, 3.0}, {1, 1, 1.0}, {1, 2, 2.0}, {1, 3, 3.5}};
    for (size_t i = 0; i < EL_COUNT(records); i++) {
        tale->now = records[i].time;
        story_log_step(tale, records[i].node, records[i].step);
    }
    assert_int_equal(tale->evidence.run.commit_count, 3);
    for (size_t i = 0; i < 3; i++)
        assert_near(tale->evidence.run.commits[i].time, i + 1);
}

static void a_normal_step_is_the_median_just_before_the_fault(void **state)
{
    story *tale = *state;
    for (int64_t step = 1; step <= 60; step++) {
        tale->now += step < 40 || step == 58 ? 1 : 0;
        story_train_to(tale, step);
    }
    double fault_time = tale->now + 0.01;
    for (int64_t step = 61; step <= 99; step++) {
        tale->now += 2;
        story_train_to(tale, step);
    }
    assert_near(el_normal_step_seconds(&tale->evidence.run, 1, fault_time), STEP_SECONDS);
    assert_near(el_normal_step_seconds(&tale->evidence.run, 2, fault_time), 0);
}

static void a_join_is_the_longest_gap_around_the_admission(void **state)
{
    story *tale = *state;
    story_train_to(tale, 10);
    size_t fault = story_inject(tale, EL_JOIN_NODE, 0);
    tale->now += 5; /* long before the admission */
    story_train_to(tale, 20);
    el_training_pause pause = {0};
    assert_false(measure(tale, fault, &pause));
    story_seat(tale);
    tale->now += 0.1;
    story_train_to(tale, 21);
    assert_false(measure(tale, fault, &pause));
    tale->now += 0.3;
    story_train_to(tale, 30);
    assert_true(measure(tale, fault, &pause));
    assert_near(pause.seconds, 0.4);
    assert_near(pause.steps, 4);
}

static void a_join_lasts_until_the_learner_is_level(void **state)
{
    story *tale = *state;
    story_train_to(tale, 10);
    size_t fault = story_inject(tale, EL_JOIN_NODE, 0);
    story_seat(tale);
    for (int behind = 1; behind <= 4; behind++) {
        story_log(tale, 0, "learning", "'generation': %d, 'behind': %d", (int)tale->generation,
                  behind);
        story_train_to(tale, tale->step + 1);
    }
    el_training_pause pause = {0};
    tale->now += 0.4; /* the others wait for its replay */
    story_train_to(tale, tale->step + 1);
    assert_false(measure(tale, fault, &pause));
    assert_false(el_is_whole_and_steady(&tale->evidence.run, 1));
    story_train_to(tale, tale->step + EL_STEADY_STEPS - 1);
    assert_true(el_is_whole_and_steady(&tale->evidence.run, 1));
    assert_true(measure(tale, fault, &pause));
    assert_near(pause.seconds, 0.5);
}

static void an_evaluation_is_left_out_of_a_pause_or_pointed_out(void **state)
{
    story *tale = *state;
    story_train_to(tale, 40);
    size_t join = story_inject(tale, EL_JOIN_NODE, 0);
    story_train_to(tale, EPOCH_STEPS);
    tale->now += 3;
    story_train_to(tale, EPOCH_STEPS + 1);
    story_seat(tale);
    story_train_to(tale, 2 * (int64_t)EPOCH_STEPS);
    el_training_pause pause = {0};
    assert_true(measure(tale, join, &pause));
    assert_near(pause.seconds, STEP_SECONDS);
    assert_false(pause.includes_evaluation);

    assert_true(measure(tale, kill_and_recover(tale, 3), &pause));
    assert_true(pause.includes_evaluation);
}

static void a_pause_is_not_charged_to_the_fault_before(void **state)
{
    story *tale = *state;
    story_train_to(tale, 10);
    size_t harmless = story_inject(tale, EL_ETCD_PAUSE, 0);
    story_train_to(tale, 20);
    tale->now += STEP_SECONDS / 2;
    tale->evidence.run.faults[harmless].end_time = tale->now;
    kill_and_recover(tale, 5);
    el_training_pause pause = {0};
    assert_true(measure(tale, harmless, &pause));
    assert_near(pause.seconds, 2 * STEP_SECONDS); /* story_inject takes one of them */
}

static void medians_are_per_kind_and_skip_unfinished_faults(void **state)
{
    story *tale = *state;
    story_train_to(tale, 10);
    const double pauses[] = {0.4, 9, 0.2, 0.3};
    for (size_t i = 0; i < EL_COUNT(pauses); i++)
        kill_and_recover(tale, pauses[i]);
    story_inject(tale, EL_KILL_WORKER, 0);

    el_error err;
    el_median_pause median;
    assert_ok(el_training_pause_median(&tale->evidence.run, EL_KILL_WORKER, &median, &err));
    assert_int_equal(median.count, 4);
    assert_near(median.seconds, 0.35);
    assert_near(median.steps, 3.5);
    assert_ok(el_training_pause_median(&tale->evidence.run, EL_JOIN_NODE, &median, &err));
    assert_int_equal(median.count, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        story_test(a_kill_lasts_until_a_newer_generation_commits),
        story_test(a_step_counts_from_its_earliest_record_in_any_order),
        story_test(a_normal_step_is_the_median_just_before_the_fault),
        story_test(a_join_is_the_longest_gap_around_the_admission),
        story_test(a_join_lasts_until_the_learner_is_level),
        story_test(an_evaluation_is_left_out_of_a_pause_or_pointed_out),
        story_test(a_pause_is_not_charged_to_the_fault_before),
        story_test(medians_are_per_kind_and_skip_unfinished_faults),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

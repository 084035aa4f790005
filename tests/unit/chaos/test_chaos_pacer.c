#include "chaos/inject/pacer.h"
#include "story.h"

static const el_fault_spacing AT_ONCE = {.workers_per_node = 1};

static bool is_due_at(story *tale, el_fault_spacing spacing, int64_t step)
{
    story_train_to(tale, step);
    return el_fault_is_due(&spacing, &tale->evidence.run, &tale->evidence.reference, tale->now);
}

static void a_generation_first_commits_a_few_steps(void **state)
{
    assert_false(is_due_at(*state, AT_ONCE, 0));
    assert_false(is_due_at(*state, AT_ONCE, EL_STEADY_STEPS - 1));
    assert_true(is_due_at(*state, AT_ONCE, EL_STEADY_STEPS));
    story_seat(*state);
    assert_false(is_due_at(*state, AT_ONCE, 2 * EL_STEADY_STEPS - 1));
    assert_true(is_due_at(*state, AT_ONCE, 2 * (int64_t)EL_STEADY_STEPS));
}

static void the_ends_of_epochs_and_of_the_job_are_spared(void **state)
{
    assert_true(is_due_at(*state, AT_ONCE, EPOCH_STEPS - 2));
    assert_false(is_due_at(*state, AT_ONCE, EPOCH_STEPS - 1));
    assert_false(is_due_at(*state, AT_ONCE, EPOCH_STEPS));
    assert_true(is_due_at(*state, AT_ONCE, EPOCH_STEPS + 1));
    assert_true(is_due_at(*state, AT_ONCE, TOTAL_STEPS - EL_CLOSING_STEPS));
    assert_false(is_due_at(*state, AT_ONCE, TOTAL_STEPS - EL_CLOSING_STEPS + 1));
}

static void every_live_node_must_be_seated(void **state)
{
    story_start_node(*state);
    assert_false(is_due_at(*state, AT_ONCE, 10));
    story_seat(*state);
    assert_true(is_due_at(*state, AT_ONCE, 20));
}

static void a_dead_member_does_not_stand_in_for_its_replacement(void **state)
{
    story *tale = *state;
    tale->evidence.run.nodes[0].killed = true;
    story_start_node(tale);
    assert_false(is_due_at(tale, AT_ONCE, 10));
}

static void every_worker_must_be_seated(void **state)
{
    assert_false(is_due_at(*state, (el_fault_spacing){.workers_per_node = 2}, 10));
}

static void the_last_fault_must_be_over(void **state)
{
    story_train_to(*state, 10);
    story_inject(*state, EL_KILL_WORKER, 0);
    assert_false(is_due_at(*state, AT_ONCE, 11));
    story_seat(*state);
    assert_true(is_due_at(*state, AT_ONCE, 20));
}

static void faults_keep_their_distance_in_seconds(void **state)
{
    el_fault_spacing spacing = {.every_seconds = 1.02, .workers_per_node = 1};
    assert_false(is_due_at(*state, spacing, 11));
    assert_true(is_due_at(*state, spacing, 12));
    story_inject(*state, EL_KILL_NODE, 0);
    story_seat(*state);
    assert_false(is_due_at(*state, spacing, 21));
    assert_true(is_due_at(*state, spacing, 22));
}

static void faults_keep_their_distance_in_steps_even_after_a_rollback(void **state)
{
    story *tale = *state;
    el_fault_spacing spacing = {.every_steps = 20, .workers_per_node = 1};
    assert_false(is_due_at(tale, spacing, 19));
    assert_true(is_due_at(tale, spacing, 20));
    story_inject(tale, EL_KILL_ALL, 0);
    story_start_node(tale);
    story_seat(tale);
    tale->step = 10;
    assert_false(is_due_at(tale, spacing, 29));
    assert_true(is_due_at(tale, spacing, 30));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        story_test(a_generation_first_commits_a_few_steps),
        story_test(the_ends_of_epochs_and_of_the_job_are_spared),
        story_test(every_live_node_must_be_seated),
        story_test(a_dead_member_does_not_stand_in_for_its_replacement),
        story_test(every_worker_must_be_seated),
        story_test(the_last_fault_must_be_over),
        story_test(faults_keep_their_distance_in_seconds),
        story_test(faults_keep_their_distance_in_steps_even_after_a_rollback),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

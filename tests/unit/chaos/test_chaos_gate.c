#include "chaos/inject/gate.h"
#include "story.h"

static const el_fault_spacing AT_ONCE = {.workers_per_node = 1};
static const el_gate SHORT_JOB = {.total_steps = TOTAL_STEPS, .longest_hold_seconds = 15};
static const double LOOK_SECONDS = 0.01;

/* Lets that time pass, with the job taking every step that it may. Returns how many it took. */
static int64_t run_for(story *tale, el_gate *gate, el_fault_spacing spacing, double seconds)
{
    int64_t first = tale->step;
    double end = tale->now + seconds;
    while (tale->now < end) {
        (void)el_gate_advance(gate, &tale->evidence.run, &spacing, 1, tale->now);
        if (tale->step < gate->last_step) story_train_to(tale, tale->step + 1);
        tale->now += LOOK_SECONDS;
    }
    return tale->step - first;
}

static void a_long_job_runs_freely_up_to_a_reserve_for_each_fault(void **state)
{
    story *tale = *state;
    el_gate gate = {.total_steps = 10000, .longest_hold_seconds = 15};
    assert_true(el_gate_advance(&gate, &tale->evidence.run, &AT_ONCE, 10, tale->now));
    int64_t with_ten = gate.last_step;
    assert_in_range(with_ten, 9000, 9800);
    assert_true(el_gate_advance(&gate, &tale->evidence.run, &AT_ONCE, 9, tale->now));
    assert_true(gate.last_step > with_ten);
    story_inject(tale, EL_JOIN_NODE, 0);
    assert_true(run_for(tale, &gate, AT_ONCE, 3) > 25);
    assert_false(gate.has_held);
}

static void steps_that_a_fault_waits_for_are_not_held(void **state)
{
    el_gate gate = SHORT_JOB;
    el_fault_spacing spacing = {.every_steps = 50, .workers_per_node = 1};
    assert_true(run_for(*state, &gate, spacing, 3) > 25);
    story_inject(*state, EL_STRAGGLER, 0);
    assert_true(run_for(*state, &gate, spacing, 3) > 25);
    assert_false(gate.has_held);
}

static void a_slow_joiner_costs_few_steps_and_its_seat_opens_the_gate(void **state)
{
    story *tale = *state;
    el_gate gate = SHORT_JOB;
    (void)run_for(tale, &gate, AT_ONCE, 1);
    story_inject(tale, EL_JOIN_NODE, 0);
    assert_in_range(run_for(tale, &gate, AT_ONCE, 60), 4, 8);
    assert_true(gate.has_held);
    story_seat(tale);
    assert_true(run_for(tale, &gate, AT_ONCE, 0.6) >= EL_STEADY_STEPS);
}

static void a_wait_in_seconds_costs_few_steps(void **state)
{
    el_gate gate = SHORT_JOB;
    el_fault_spacing spacing = {.every_seconds = 20, .workers_per_node = 1};
    assert_true(run_for(*state, &gate, spacing, 20) < EL_STEADY_STEPS + 5);
    assert_true(run_for(*state, &gate, spacing, 1) > 5);
}

static void the_gate_moves_on_past_a_step_that_nobody_logged(void **state)
{
    story *tale = *state;
    el_gate gate = SHORT_JOB;
    (void)run_for(tale, &gate, AT_ONCE, 1);
    (void)el_gate_advance(&gate, &tale->evidence.run, &AT_ONCE, 1, tale->now);
    assert_false(el_gate_advance(&gate, &tale->evidence.run, &AT_ONCE, 1, tale->now + 29));
    assert_true(el_gate_advance(&gate, &tale->evidence.run, &AT_ONCE, 1, tale->now + 31));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        story_test(a_long_job_runs_freely_up_to_a_reserve_for_each_fault),
        story_test(steps_that_a_fault_waits_for_are_not_held),
        story_test(a_slow_joiner_costs_few_steps_and_its_seat_opens_the_gate),
        story_test(a_wait_in_seconds_costs_few_steps),
        story_test(the_gate_moves_on_past_a_step_that_nobody_logged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

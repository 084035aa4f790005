#include "support.h"

#include "trainer/metrics/progress_bar.h"

static el_progress_bar_step step_of(uint64_t step, uint64_t total_steps, double seconds)
{
    return (el_progress_bar_step){.epoch = 1,
                                  .epochs = 2,
                                  .step = step,
                                  .total_steps = total_steps,
                                  .samples = 256,
                                  .nodes = 3,
                                  .loss = 0.51237,
                                  .seconds = seconds};
}

static void assert_line(el_progress_bar_step step, size_t size, const char *expected)
{
    el_progress_bar bar = {0};
    el_progress_bar_update(&bar, &step, 0);
    char line[200];
    el_progress_bar_format(line, size, &bar);
    assert_string_equal(line, expected);
}

static void the_line_has_position_loss_speed_nodes_and_time_left(void **state)
{
    (void)state;
    assert_line(step_of(8, 10, 0.25), 200,
                "epoch 1/2  step 8/10  loss 0.5124  1024 images/s  3 nodes  1s left");
    assert_line(step_of(8, 268, 0.25), 200,
                "epoch 1/2  step 8/268  loss 0.5124  1024 images/s  3 nodes  1m05s left");
    assert_line(step_of(8, 3788, 2), 200,
                "epoch 1/2  step 8/3788  loss 0.5124  128 images/s  3 nodes  2h06m left");
    assert_line(step_of(8, 8, 2), 200, "epoch 1/2  step 8/8  loss 0.5124  128 images/s  3 nodes");
}

static void a_narrow_terminal_gets_whole_fields_only(void **state)
{
    (void)state;
    assert_line(step_of(8, 10, 1), 34, "epoch 1/2  step 8/10  loss 0.5124");
    assert_line(step_of(8, 10, 1), 33, "epoch 1/2  step 8/10");
    assert_line(step_of(8, 10, 1), 1, "");
}

static void the_speed_follows_a_change(void **state)
{
    (void)state;
    el_progress_bar bar = {0};
    for (uint64_t i = 1; i <= 400; i++) {
        el_progress_bar_step step = step_of(i, 1000, i > 200 ? 0.25 : 0.125);
        el_progress_bar_update(&bar, &step, 0);
    }
    char line[200];
    el_progress_bar_format(line, sizeof line, &bar);
    assert_contains(line, " 1024 images/s");
}

static void a_terminal_gets_a_bar_for_the_epoch(void **state)
{
    (void)state;
    el_progress_bar bar = {.terminal = true};
    el_progress_bar_step step = step_of(40, 268, 0.25);
    step.step_in_epoch = 40;
    step.steps_per_epoch = 134;
    el_progress_bar_update(&bar, &step, 0);
    char line[200];
    el_progress_bar_format(line, 80, &bar);
    assert_string_equal(
        line, "[##........] epoch 1/2  step 40/268  loss 0.5124  1024 images/s  57s left");
    el_progress_bar_format(line, 100, &bar);
    assert_string_equal(line, "[#####...............] epoch 1/2  step 40/268  loss 0.5124  "
                              "1024 images/s  57s left  3 nodes");
}

static size_t times_shown(bool terminal, uint64_t steps, double step_seconds)
{
    el_progress_bar bar = {.terminal = terminal};
    size_t shown = 0;
    for (uint64_t i = 1; i <= steps; i++) {
        el_progress_bar_step step = step_of(i, steps, step_seconds);
        shown += el_progress_bar_update(&bar, &step, (double)i * step_seconds);
    }
    return shown;
}

static void the_first_and_last_steps_are_shown_and_others_now_and_then(void **state)
{
    (void)state;
    assert_int_equal(times_shown(false, 10, 0.125), 2);
    assert_int_equal(times_shown(false, 96, 0.125), 4);
    assert_int_equal(times_shown(true, 96, 0.125), 49);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_line_has_position_loss_speed_nodes_and_time_left),
        cmocka_unit_test(a_narrow_terminal_gets_whole_fields_only),
        cmocka_unit_test(the_speed_follows_a_change),
        cmocka_unit_test(a_terminal_gets_a_bar_for_the_epoch),
        cmocka_unit_test(the_first_and_last_steps_are_shown_and_others_now_and_then),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "chaos/settings.h"
#include "support.h"

#define ARGV(...) ((char *[]){"elastic-chaos", __VA_ARGS__, NULL})

static el_status parse(char **argv, el_chaos_settings *out, el_error *err)
{
    int argc = 0;
    while (argv[argc])
        argc++;
    bool answered;
    return el_chaos_settings_parse(argc, argv, out, &answered, err);
}

static void assert_refused(char **argv, const char *message)
{
    el_chaos_settings settings;
    el_error err;
    assert_int_equal(parse(argv, &settings, &err), EL_INVALID);
    assert_contains(err.message, message);
}

static void the_defaults_leave_room_for_a_kill_and_a_join(void **state)
{
    (void)state;
    el_chaos_settings settings;
    el_error err;
    assert_ok(parse(ARGV("job.json"), &settings, &err));
    assert_true(settings.nodes.min < settings.start_nodes);
    assert_true(settings.start_nodes < settings.nodes.max);
    assert_true(settings.every_seconds > 0);
    assert_ok(parse(ARGV("job.json", "--nodes", "3", "--every-steps", "9"), &settings, &err));
    assert_int_equal(settings.start_nodes, 3);
    assert_true(settings.every_seconds == 0);
}

static void a_mistyped_fault_gets_the_nearest_name(void **state)
{
    (void)state;
    assert_refused(ARGV("job.json", "--faults", "join,kill-nod"),
                   "--faults: unknown fault \"kill-nod\"; did you mean kill-node?");
    assert_refused(ARGV("job.json", "--faults", "kill"), "did you mean kill-");
    assert_refused(ARGV("job.json", "--faults", "crash-step@step-vote"),
                   "did you mean step-voted?");
    assert_refused(ARGV("job.json", "--faults", "join/0"), "must be from 1");
    assert_refused(ARGV("job.json", "--faults", "join,"), "a name is missing");
    assert_refused(ARGV("job.json", "--faults", "all/2"), "all takes no suffix");
    assert_refused(ARGV("job.json", "--faults", "crash-step@step-voted,crash-step@step-begun"),
                   "takes one point");
}

static void contradictions_are_refused(void **state)
{
    (void)state;
    assert_refused(ARGV("job.json", "--nodes", "2:3", "--start", "4"), "outside --nodes 2:3");
    assert_refused(ARGV("job.json", "--every", "1", "--every-steps", "5"), "not both");
    assert_refused(ARGV("job.json", "--scenario", "s.json", "--every", "1"), "leave out");
    assert_refused(ARGV("a.json", "b.json"), "expected one job file");
    assert_refused(ARGV("--seed", "1"), "expected one job file");
}

static void timeouts_default_to_the_agents_variables(void **state)
{
    (void)state;
    el_chaos_settings settings;
    el_error err;
    assert_int_equal(setenv("ELASTIC_HEARTBEAT_TIMEOUT", "20", 1), 0);
    assert_int_equal(setenv("ELASTIC_HANG_TIMEOUT", "soon", 1), 0);
    assert_refused(ARGV("job.json"), "ELASTIC_HANG_TIMEOUT: expected a number");
    assert_ok(parse(ARGV("job.json", "--hang-timeout", "7"), &settings, &err));
    assert_true(settings.heartbeat_seconds == 20 && settings.hang_seconds == 7);
    assert_int_equal(unsetenv("ELASTIC_HEARTBEAT_TIMEOUT"), 0);
    assert_int_equal(unsetenv("ELASTIC_HANG_TIMEOUT"), 0);
}

static bool owes_join(char **argv, size_t injected)
{
    el_chaos_settings settings;
    el_error err;
    assert_ok(parse(argv, &settings, &err));
    return el_chaos_must_inject(&settings, EL_JOIN_NODE, injected);
}

static void rounds_owe_each_kind_that_can_come(void **state)
{
    (void)state;
    assert_false(owes_join(ARGV("job.json"), 1));
    assert_true(owes_join(ARGV("job.json", "--rounds", "1", "--max-faults", "2"), 1));
    assert_false(owes_join(ARGV("job.json", "--rounds", "1", "--max-faults", "2"), 2));
    assert_false(owes_join(ARGV("job.json", "--rounds", "1", "--nodes", "3"), 1));
    assert_false(owes_join(ARGV("job.json", "--rounds", "1", "--faults", "drain"), 1));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_defaults_leave_room_for_a_kill_and_a_join),
        cmocka_unit_test(a_mistyped_fault_gets_the_nearest_name),
        cmocka_unit_test(contradictions_are_refused),
        cmocka_unit_test(timeouts_default_to_the_agents_variables),
        cmocka_unit_test(rounds_owe_each_kind_that_can_come),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

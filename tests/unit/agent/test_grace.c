#include <stdlib.h>

#include "agent/agent.h"
#include "support.h"

static uint64_t grace_ms_after_a_save_of(double seconds, bool given)
{
    el_agent_options options = {.grace_s = 25, .grace_given = given};
    el_agent *agent = calloc(1, sizeof *agent);
    assert_non_null(agent);
    agent->options = &options;
    agent->phase = EL_AGENT_WORKING;
    el_agent_note_save(agent, seconds);
    el_agent_note_save(agent, 0);
    el_agent_stop(agent, EL_EXIT_LEFT, el_farewell_of(EL_DEPARTURE_LEFT, "left"));
    uint64_t grace_ms = agent->deadline_ms;
    free(agent);
    return grace_ms;
}

static void the_default_allows_for_two_of_the_longest_save(void **state)
{
    (void)state;
    assert_int_equal(grace_ms_after_a_save_of(0.01, false), 25000);
    assert_int_equal(grace_ms_after_a_save_of(40, false), 105000);
    assert_int_equal(grace_ms_after_a_save_of(40, true), 25000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_default_allows_for_two_of_the_longest_save)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

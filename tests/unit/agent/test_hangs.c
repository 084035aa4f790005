#include "agent/agent.h"
#include "support.h"

static void the_limit_follows_recent_steps(void **state)
{
    (void)state;
    el_hangs hangs = {0};
    uint64_t now_ms = 1000000;
    el_hangs_note_step(&hangs, 1, now_ms);
    assert_int_equal(el_hangs_limit_ms(&hangs, 0, false), 600000);
    el_hangs_note_step(&hangs, 1, now_ms += 100);
    assert_int_equal(el_hangs_limit_ms(&hangs, 0, false), 60000);
    assert_int_equal(el_hangs_limit_ms(&hangs, 2.5, false), 2500);

    /* The wait for a new generation is no step. */
    el_hangs_note_step(&hangs, 2, now_ms += 500000);
    assert_int_equal(el_hangs_limit_ms(&hangs, 0, false), 60000);
    el_hangs_note_step(&hangs, 2, now_ms += 30000);
    assert_in_range(el_hangs_limit_ms(&hangs, 0, false), 300000, 300100);
    for (int i = 0; i < 200; i++)
        el_hangs_note_step(&hangs, 2, now_ms += 100);
    assert_int_equal(el_hangs_limit_ms(&hangs, 0, false), 60000);
}

static void a_script_gets_as_long_as_under_ddp(void **state)
{
    (void)state;
    el_hangs hangs = {0};
    el_hangs_note_step(&hangs, 1, 1000);
    el_hangs_note_step(&hangs, 1, 1100);
    assert_int_equal(el_hangs_limit_ms(&hangs, 0, true), 600000);
    assert_int_equal(el_hangs_limit_ms(&hangs, 2.5, true), 2500);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_limit_follows_recent_steps),
                                       cmocka_unit_test(a_script_gets_as_long_as_under_ddp)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "support.h"
#include "trainer/core/sum/assignment.h"
#include "trainer/core/sum/stragglers.h"

enum { WORLD = 3, MICRO_US = 10000 };

/* Plays one window of steps, in which each rank works through `threads` micro-batches at a time.
 * Gives the last rank's share of the last step. */
static size_t play(el_stragglers *stragglers, size_t micro_count, size_t threads,
                   const uint64_t *slowness)
{
    el_error err;
    el_assignment assignment;
    assert_ok(el_assignment_init(&assignment, micro_count, &err));
    while (!el_stragglers_due(stragglers)) {
        uint64_t steps = stragglers->steps;
        size_t dealt = 0;
        for (size_t rank = 0; rank < WORLD; rank++) {
            stragglers->steps = steps;
            el_assignment_reset(&assignment, micro_count);
            el_assignment_deal(&assignment, rank, WORLD, el_stragglers_costs(stragglers), NULL);
            dealt += assignment.queued;
            size_t rounds = (assignment.queued + threads - 1) / threads;
            el_stragglers_record(stragglers, rank, rounds * MICRO_US * slowness[rank],
                                 assignment.queued);
        }
        assert_int_equal(dealt, micro_count);
    }
    el_stragglers_judge(stragglers);
    size_t last_share = assignment.queued;
    el_assignment_deinit(&assignment);
    return last_share;
}

static void a_slow_rank_gets_less_until_it_is_well(void **state)
{
    (void)state;
    el_error err;
    el_stragglers stragglers;
    assert_ok(el_stragglers_init(&stragglers, WORLD, &err));
    assert_int_equal(play(&stragglers, 21, 1, (uint64_t[]){1, 1, 3}), 7);
    assert_int_equal(stragglers.count, 1);
    assert_int_equal(play(&stragglers, 21, 1, (uint64_t[]){1, 1, 3}), 3);
    assert_int_equal(play(&stragglers, 21, 1, (uint64_t[]){1, 1, 100}), 3);
    assert_int_equal(play(&stragglers, 21, 1, (uint64_t[]){1, 1, 1}), 0);
    assert_int_equal(stragglers.count, 0);
    assert_int_equal(play(&stragglers, 21, 1, (uint64_t[]){1, 1, 1}), 7);
    el_stragglers_deinit(&stragglers);
}

static void uneven_assignments_of_like_ranks_name_nobody(void **state)
{
    (void)state;
    el_error err;
    el_stragglers stragglers;
    assert_ok(el_stragglers_init(&stragglers, WORLD, &err));
    for (size_t threads = 1; threads <= 8; threads++)
        for (size_t micro_count = 1; micro_count <= 30; micro_count++) {
            play(&stragglers, micro_count, threads, (uint64_t[]){1, 1, 1});
            if (stragglers.count > 0)
                fail_msg("%zu micro-batches, %zu threads", micro_count, threads);
        }
    el_stragglers_deinit(&stragglers);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_slow_rank_gets_less_until_it_is_well),
        cmocka_unit_test(uneven_assignments_of_like_ranks_name_nobody),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

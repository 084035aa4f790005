/* The save machine's clocks and short cuts. The simulator runs it among peers and faults. */
#include "support.h"

#include "trainer/core/save/machine.h"

static el_seat seats[] = {{.node = "a"}, {.node = "b"}, {.node = "b"}, {.node = "c"}};

static el_save_actions on(el_save_machine *m, el_save_event event)
{
    return el_save_machine_step(m, &event, 0);
}

#define ON(m, name) on(m, (el_save_event){.kind = EL_SAVE_ON_##name})

/* A boundary after step 5, at which no other rank has anything to say. */
static el_save_actions follow(el_save_machine *m, size_t world, el_save_boundary at,
                              uint64_t now_ms)
{
    bool due = at.ballot.due;
    at.ballot = el_save_machine_vote(m, now_ms);
    at.ballot.due = due;
    at.step = 5;
    at.version = 10;
    at.generation = &(el_generation){.seats = seats, .world = world};
    return el_save_machine_step(m, &(el_save_event){EL_SAVE_ON_BOUNDARY, .boundary = at}, now_ms);
}

static const el_save_boundary due = {.ballot.due = true};

static void a_group_of_one_saves_without_a_vote(void **state)
{
    (void)state;
    el_save_machine m = {0};
    assert_true(follow(&m, 1, due, 0).write);
    assert_true(ON(&m, STORE_DONE).publish);
    el_save_actions last = ON(&m, STORE_DONE);
    assert_true(last.report_saved && last.prune);
    (void)ON(&m, STORE_DONE);
    assert_int_equal(m.phase, EL_SAVE_IDLE);
    assert_false(follow(&m, 1, due, 0).write);
}

static void a_slow_save_skips_the_next_and_is_warned_of_ever_less_often(void **state)
{
    (void)state;
    el_save_machine m = {0};
    assert_true(follow(&m, 2, due, 0).write);
    const uint64_t times_ms[] = {9999, 10000, 19999, 20000, 39999};
    for (size_t i = 0; i < EL_COUNT(times_ms); i++) {
        el_save_actions actions = follow(&m, 2, due, times_ms[i]);
        assert_false(actions.write || actions.call_roll);
        assert_int_equal(actions.warn_slow, i % 2);
    }
}

static void the_best_is_awaited_until_its_save_fails_or_is_overdue(void **state)
{
    (void)state;
    const el_save_boundary best = {.hold_ms = 600000};
    el_save_machine slow = {0};
    assert_true(follow(&slow, 2, best, 1000).write);
    el_save_machine failed = slow;
    assert_int_equal(follow(&slow, 2, best, best.hold_ms + 999).verdict, EL_SAVE_STAY);
    assert_int_equal(follow(&slow, 2, best, best.hold_ms + 1000).hold, EL_HOLD_OVERDUE);
    assert_int_equal(follow(&slow, 2, best, best.hold_ms + 1001).verdict, EL_SAVE_GO_ON);

    (void)ON(&failed, STORE_FAILED);
    el_save_actions actions = follow(&failed, 2, best, 2000);
    assert_true(actions.hold == EL_HOLD_FAILED && !actions.write);
}

static void a_final_save_that_hangs_is_overdue_unless_only_its_pruning_does(void **state)
{
    (void)state;
    const el_save_boundary final = {.need = EL_SAVE_FINAL};
    el_save_machine m = {.options.final_ms = 5000};
    assert_true(follow(&m, 1, final, 1000).write);
    assert_int_equal(follow(&m, 1, final, 5999).verdict, EL_SAVE_STAY);
    el_save_machine pruning = m;
    assert_int_equal(follow(&m, 1, final, 6000).verdict, EL_SAVE_OVERDUE);
    (void)ON(&pruning, STORE_DONE);
    assert_true(ON(&pruning, STORE_DONE).prune);
    assert_int_equal(follow(&pruning, 1, final, 6000).verdict, EL_SAVE_GO_ON);
}

static void a_final_save_is_tried_again_ever_later_and_afresh_after_a_regroup(void **state)
{
    (void)state;
    const el_save_boundary final = {.need = EL_SAVE_FINAL};
    el_save_machine m = {.options.final_ms = 5000};
    assert_true(follow(&m, 2, final, 0).write);
    assert_true(ON(&m, REGROUP).cancel);
    assert_int_equal(follow(&m, 2, final, 0).verdict, EL_SAVE_STAY);
    (void)ON(&m, STORE_FAILED);
    const uint64_t delays_ms[EL_FINAL_TRIES] = {0, 1000, 2000, 4000};
    for (size_t i = 0; i < EL_FINAL_TRIES; i++) {
        el_save_actions actions = follow(&m, 2, final, 0);
        assert_true(actions.write && actions.delay_ms == delays_ms[i]);
        (void)ON(&m, STORE_FAILED);
    }
    assert_int_equal(follow(&m, 2, final, 0).verdict, EL_SAVE_UNSAVED);
}

static void a_failure_is_told_even_if_another_ranks_came_first(void **state)
{
    (void)state;
    el_save_machine m = {0};
    assert_true(follow(&m, 2, due, 0).write);
    const el_save_boundary other_failed = {.ballot = {.working = true, .failed = true}};
    assert_true(on(&m, (el_save_event){EL_SAVE_ON_BOUNDARY, .boundary = other_failed}).cancel);
    el_save_machine sound = m;
    (void)ON(&sound, CANCELLED);
    assert_false(el_save_machine_vote(&sound, 0).failed);
    (void)ON(&m, STORE_FAILED);
    assert_true(el_save_machine_vote(&m, 0).failed);
}

static void a_save_that_another_group_has_overtaken_is_taken_again_but_only_once(void **state)
{
    (void)state;
    el_save_machine m = {0};
    assert_true(follow(&m, 2, due, 0).write);
    (void)ON(&m, OVERTAKEN);
    assert_true(follow(&m, 2, (el_save_boundary){0}, 0).write);
    (void)ON(&m, OVERTAKEN);
    el_save_vote vote = el_save_machine_vote(&m, 0);
    assert_true(vote.failed && !vote.owed);
}

static void a_request_is_served_by_a_save_that_has_begun_unless_that_fails(void **state)
{
    (void)state;
    el_save_machine m = {0};
    assert_false(el_save_is_requested(&m, 5, 4));
    assert_true(el_save_is_requested(&m, 5, 5));
    assert_true(follow(&m, 2, due, 0).write);
    assert_false(el_save_is_requested(&m, 5, 6));
    (void)ON(&m, STORE_FAILED);
    assert_true(el_save_is_requested(&m, 5, 6));
}

static void each_shard_has_its_copies_on_as_many_nodes_and_one_first_copy(void **state)
{
    (void)state;
    const el_generation generation = {.seats = seats, .world = EL_COUNT(seats)};
    for (size_t replicas = 0; replicas <= 4; replicas++) {
        for (size_t shard = 0; shard < generation.world; shard++) {
            size_t copies = 0, firsts = 0, publishers = 0;
            for (size_t rank = 0; rank < generation.world; rank++) {
                el_shard_duty duty = el_shard_duty_of(&generation, rank, replicas);
                publishers += duty.publishes;
                if (!el_shard_duty_covers(&duty, duty.written, shard)) continue;
                assert_true(el_shard_duty_covers(&duty, duty.kept, shard));
                copies++;
                firsts += el_shard_duty_covers(&duty, duty.own, shard);
            }
            assert_int_equal(copies, EL_MIN(EL_MAX(replicas, 1), 3));
            assert_int_equal(firsts, 1);
            assert_int_equal(publishers, replicas > 0 ? 3 : 1);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_group_of_one_saves_without_a_vote),
        cmocka_unit_test(a_slow_save_skips_the_next_and_is_warned_of_ever_less_often),
        cmocka_unit_test(the_best_is_awaited_until_its_save_fails_or_is_overdue),
        cmocka_unit_test(a_final_save_that_hangs_is_overdue_unless_only_its_pruning_does),
        cmocka_unit_test(a_final_save_is_tried_again_ever_later_and_afresh_after_a_regroup),
        cmocka_unit_test(a_failure_is_told_even_if_another_ranks_came_first),
        cmocka_unit_test(a_save_that_another_group_has_overtaken_is_taken_again_but_only_once),
        cmocka_unit_test(a_request_is_served_by_a_save_that_has_begun_unless_that_fails),
        cmocka_unit_test(each_shard_has_its_copies_on_as_many_nodes_and_one_first_copy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "ranks.h"
#include "trainer/core/sum/assignment.h"

enum { MICRO_LIMIT = 10000 };

static void open_assignments(el_assignment *assignments, size_t count, size_t micro_count)
{
    el_error err;
    for (size_t i = 0; i < count; i++) {
        assignments[i] = (el_assignment){0};
        assert_ok(el_assignment_init(&assignments[i], MICRO_LIMIT, &err));
        el_assignment_reset(&assignments[i], micro_count);
    }
}

static void close_assignments(el_assignment *assignments, size_t count)
{
    for (size_t i = 0; i < count; i++)
        el_assignment_deinit(&assignments[i]);
}

/* What a group does with the tree. */
static void pool_holders(el_assignment *assignments, size_t world)
{
    for (size_t rank = 0; rank < world; rank++)
        el_assignment_list_held(&assignments[rank]);
    for (size_t i = 0; i < assignments[0].micro_count; i++) {
        for (size_t rank = 1; rank < world; rank++)
            assignments[0].holders[i] += assignments[rank].holders[i];
        for (size_t rank = 1; rank < world; rank++)
            assignments[rank].holders[i] = assignments[0].holders[i];
    }
}

static size_t compute(el_assignment *assignment)
{
    size_t count = 0;
    for (size_t index; el_assignment_take(assignment, &index); count++)
        el_assignment_count_add(assignment, index, 0);
    return count;
}

/* Deals and computes what has no holder, evenly. Returns how much that was. */
static size_t complete_task(el_assignment *assignments, size_t world)
{
    size_t total = 0, least = SIZE_MAX, most = 0;
    pool_holders(assignments, world);
    for (size_t rank = 0; rank < world; rank++) {
        el_assignment_deal(&assignments[rank], rank, world, NULL, NULL);
        size_t count = compute(&assignments[rank]);
        total += count;
        least = EL_MIN(least, count);
        most = EL_MAX(most, count);
    }
    assert_in_range(most - least, 0, 1);
    pool_holders(assignments, world);
    for (size_t i = 0; i < assignments[0].micro_count; i++)
        assert_int_equal(assignments[0].holders[i], 1);
    return total;
}

static void each_micro_batch_goes_to_one_rank_at_any_world_size(void **unused)
{
    (void)unused;
    el_assignment assignments[RANK_LIMIT];
    open_assignments(assignments, RANK_LIMIT, 0);
    for (size_t world = 1; world <= RANK_LIMIT; world++) {
        for (size_t micro_count = 1; micro_count < 20; micro_count++) {
            for (size_t rank = 0; rank < world; rank++)
                el_assignment_reset(&assignments[rank], micro_count);
            assert_int_equal(complete_task(assignments, world), micro_count);
        }
    }
    close_assignments(assignments, RANK_LIMIT);
}

static void only_a_lost_ranks_work_is_done_again(void **unused)
{
    (void)unused;
    el_assignment assignments[3];
    open_assignments(assignments, 3, 10);
    complete_task(assignments, 3);
    assert_int_equal(complete_task(assignments + 1, 2), 4);
    close_assignments(assignments, 3);
}

static void a_rank_that_returns_with_work_that_was_redone_is_noticed(void **unused)
{
    (void)unused;
    el_assignment assignments[3];
    open_assignments(assignments, 3, 10);
    complete_task(assignments, 3);
    complete_task(assignments, 2);
    assert_true(el_assignment_disjoint(&assignments[0]));
    pool_holders(assignments, 3);
    assert_false(el_assignment_disjoint(&assignments[0]));
    close_assignments(assignments, 3);
}

static void a_missing_or_repeated_add_is_inconsistent(void **unused)
{
    (void)unused;
    el_assignment assignment;
    size_t index;
    open_assignments(&assignment, 1, 2);
    el_assignment_deal(&assignment, 0, 1, NULL, NULL);
    assert_true(el_assignment_take(&assignment, &index));
    assert_false(el_assignment_all_taken(&assignment));
    for (size_t adds = 0; adds < 4; adds++) {
        assert_int_equal(el_assignment_consistent(&assignment, 2), adds == 2);
        el_assignment_count_add(&assignment, index, adds % 2);
    }

    assert_true(el_assignment_take(&assignment, &index));
    el_assignment_reset(&assignment, 2);
    for (size_t i = 0; i < 2; i++) {
        el_assignment_count_add(&assignment, i, 0);
        el_assignment_count_add(&assignment, i, 0);
    }
    assert_false(el_assignment_consistent(&assignment, 2));
    close_assignments(&assignment, 1);
}

static el_status compute_on_thread(test_rank *thread, void *assignment)
{
    (void)thread;
    compute(assignment);
    return EL_OK;
}

static void threads_never_take_the_same_micro_batch(void **unused)
{
    (void)unused;
    el_assignment assignment;
    open_assignments(&assignment, 1, MICRO_LIMIT);
    el_assignment_deal(&assignment, 0, 1, NULL, NULL);
    test_group *threads = group_create(4);
    group_run(threads, compute_on_thread, &assignment);
    assert_true(el_assignment_all_taken(&assignment) && el_assignment_consistent(&assignment, 1));
    group_destroy(threads);
    close_assignments(&assignment, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_micro_batch_goes_to_one_rank_at_any_world_size),
        cmocka_unit_test(only_a_lost_ranks_work_is_done_again),
        cmocka_unit_test(a_rank_that_returns_with_work_that_was_redone_is_noticed),
        cmocka_unit_test(a_missing_or_repeated_add_is_inconsistent),
        cmocka_unit_test(threads_never_take_the_same_micro_batch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

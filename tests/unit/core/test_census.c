#include "support.h"
#include "trainer/core/state/census.h"

#define CENSUS(...)                                                                                \
    el_census_take((el_holding[]){__VA_ARGS__},                                                    \
                   sizeof((el_holding[]){__VA_ARGS__}) / sizeof(el_holding))

static void the_newest_state_wins_even_with_one_holder(void **state)
{
    (void)state;
    el_census census = CENSUS({4, 1}, {0, 0}, {6, 2}, {4, 1});
    assert_true(el_holding_equal(census.best, (el_holding){6, 2}));
    assert_int_equal(census.source, 2);
    assert_false(census.level || census.disputed);
    assert_true(CENSUS({6, 2}, {6, 2}).level);
    census = CENSUS({0, 0}, {0, 0});
    assert_false(census.best.held || census.level || census.disputed);
}

static void the_source_is_of_the_majority_wherever_the_others_sit(void **state)
{
    (void)state;
    for (size_t first = 0; first < 5; first++)
        for (size_t second = 0; second < 5; second++) {
            el_holding ranks[] = {{6, 2}, {6, 2}, {6, 2}, {6, 2}, {6, 2}};
            ranks[first].checksum = ranks[second].checksum = 9;
            el_census census = el_census_take(ranks, 5);
            assert_int_equal(ranks[census.source].checksum, 2);
            assert_false(census.level || census.disputed);
        }
}

static void half_is_no_majority_and_those_behind_do_not_count(void **state)
{
    (void)state;
    assert_true(CENSUS({6, 1}, {6, 2}).disputed);
    assert_true(CENSUS({6, 1}, {6, 2}, {6, 3}).disputed);
    assert_true(CENSUS({6, 1}, {6, 1}, {6, 2}, {6, 3}).disputed);
    assert_true(CENSUS({6, 1}, {6, 2}, {4, 1}, {0, 1}).disputed);
    assert_int_equal(CENSUS({6, 1}, {6, 2}).best.held, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_newest_state_wins_even_with_one_holder),
        cmocka_unit_test(the_source_is_of_the_majority_wherever_the_others_sit),
        cmocka_unit_test(half_is_no_majority_and_those_behind_do_not_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

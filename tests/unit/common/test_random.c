#include "support.h"

#include "common/base/random.h"

static void a_permutation_takes_every_value_once(void **unused)
{
    (void)unused;
    const uint64_t counts[] = {1, 2, 3, 4, 5, 15, 16, 17, 1000, 4096, 4097, 60000};
    for (size_t i = 0; i < EL_COUNT(counts); i++) {
        for (uint64_t key = 0; key < 3; key++) {
            bool seen[60000] = {false};
            for (uint64_t position = 0; position < counts[i]; position++) {
                uint64_t value = el_random_permute(key, counts[i], position);
                assert_true(value < counts[i] && !seen[value]);
                seen[value] = true;
            }
        }
    }
}

static void over_many_keys_each_value_comes_first_about_as_often(void **unused)
{
    (void)unused;
    unsigned firsts[10] = {0};
    for (uint64_t key = 0; key < 10000; key++)
        firsts[el_random_permute(key, EL_COUNT(firsts), 0)]++;
    for (size_t i = 0; i < EL_COUNT(firsts); i++)
        assert_in_range(firsts[i], 880, 1120);
}

/* Every trained result depends on these. */
static void the_values_never_change(void **unused)
{
    (void)unused;
    assert_int_equal(el_random(0, 0), 0xa706dd2f4d197e6fU);
    assert_int_equal(el_random(7, UINT64_MAX), 0x74b5abcc66b8bdc1U);
    assert_int_equal(el_random_named(7, "shuffle"), 0x33728e3d0051cee4U);
    assert_true(el_random_unit(7, 1) == 0x1.4ca60bfa671d9p-1);
    assert_int_equal(el_random_permute(7, 10, 3), 0);
    assert_int_equal(el_random_permute(7, 60000, 0), 35888);
    assert_int_equal(el_random_permute(7, 60000, 59999), 6806);
    assert_int_equal(el_random_permute(7, 1281167, 12345), 384928);
}

static void tokens_differ_and_fit_a_double(void **unused)
{
    (void)unused;
    el_token previous = 0;
    for (int i = 0; i < 100; i++) {
        el_token token = el_token_create();
        assert_in_range(token, 1, (UINT64_C(1) << 53) - 1);
        assert_int_not_equal(token, previous);
        previous = token;
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_permutation_takes_every_value_once),
        cmocka_unit_test(over_many_keys_each_value_comes_first_about_as_often),
        cmocka_unit_test(the_values_never_change),
        cmocka_unit_test(tokens_differ_and_fit_a_double),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

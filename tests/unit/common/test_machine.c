#include "support.h"

#include "common/base/machine.h"
#include "common/base/random.h"

static void a_copy_past_the_cache_moves_just_its_bytes_at_any_alignment(void **unused)
{
    (void)unused;
    enum { ROOM = 8192 };
    static uint8_t from[ROOM];
    static uint8_t to[ROOM];
    static uint8_t expected[ROOM];
    for (size_t i = 0; i < ROOM; i++)
        from[i] = (uint8_t)(el_random(1, i) | 1);
    const size_t lengths[] = {0, 1, 4095, 4096, 4097, 4159, 7001};
    for (size_t offset = 0; offset < 65; offset++) {
        for (size_t i = 0; i < EL_COUNT(lengths); i++) {
            memset(to, 0, ROOM);
            memset(expected, 0, ROOM);
            el_copy_past_cache(to + offset, from + offset / 3, lengths[i]);
            memcpy(expected + offset, from + offset / 3, lengths[i]);
            assert_memory_equal(to, expected, ROOM);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_copy_past_the_cache_moves_just_its_bytes_at_any_alignment),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

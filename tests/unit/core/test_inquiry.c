/* Inquiries among made-up devices, one letter for each rank. */
#include "support.h"

#include "common/base/text.h"
#include "trainer/core/check/inquiry.h"
#include "trainer/core/check/suspicion.h"

enum { MICROS = 12, RANK_LIMIT = 12, BAD_MICRO = 7 };

enum {
    SOUND = '.',
    WRONG = 'w',   /* in the same way every time, and unlike any other */
    ERRATIC = 'e', /* differently every time */
    ONCE = 'o',    /* the first time only */
    UNLIKE = 'u',  /* sound, with other numerics */
    STALE = 's',   /* wrong, but like any other that is */
    NANS = 'n',
};

typedef struct {
    const char *devices;
    bool has_bad_data;
    el_seat seats[RANK_LIMIT];
    el_generation generation;
    el_inquiry inquiry;
    uint64_t owners[MICROS];
    uint64_t computed[RANK_LIMIT];
} group;

static void form(group *g, const char *devices, size_t ranks_per_node, el_check_standing standing)
{
    el_error err;
    size_t world = strlen(devices);
    g->devices = devices;
    g->generation = (el_generation){.seats = g->seats, .world = world};
    assert_ok(el_inquiry_regroup(&g->inquiry, &g->generation, MICROS, &err));
    for (size_t rank = 0; rank < world; rank++) {
        el_format(g->seats[rank].node, EL_NAME_BYTES, "%zu of %zu", rank / ranks_per_node, world);
        g->inquiry.members[rank] = (el_member){devices[rank] == UNLIKE, standing, 0};
        g->computed[rank] = 0;
    }
    for (size_t micro = 0; micro < MICROS; micro++)
        g->owners[micro] = micro % world;
}

static bool is_finite(const group *g, size_t rank, size_t micro)
{
    return g->devices[rank] != NANS && !(g->has_bad_data && micro == BAD_MICRO);
}

static el_finding compute(group *g, size_t rank, size_t micro, uint64_t round)
{
    char device = g->devices[rank];
    uint64_t error = device == WRONG || (device == ONCE && round == 0) ? rank + 1 : 0;
    if (device == ERRATIC) error = el_random(rank, g->computed[rank]++);
    if (device == STALE) error = UINT32_MAX;
    if (device == UNLIKE) error = UINT64_MAX;
    return el_finding_of(el_random(error, micro), is_finite(g, rank, micro));
}

static el_inquiry_verdict conclude(group *g)
{
    el_inquiry *q = &g->inquiry;
    el_inquiry_verdict verdict = q->count > 0 ? EL_VERDICT_OPEN : EL_VERDICT_PASSED;
    for (uint64_t round = 0; verdict == EL_VERDICT_OPEN; round++) {
        assert_true(round < 2);
        for (size_t i = 0; i < q->count; i++)
            for (size_t role = 0; role < EL_ROLES; role++) {
                size_t rank = q->checks[i].ranks[role];
                q->results[i].findings[role] =
                    rank == EL_NOBODY ? 0 : compute(g, rank, q->checks[i].micro, round);
            }
        verdict = el_inquiry_judge(q);
    }
    return verdict;
}

static el_inquiry_verdict cross_check(group *g, uint64_t turn)
{
    el_inquiry_cross_check(&g->inquiry, g->owners, MICROS, true, turn);
    return conclude(g);
}

static el_inquiry_verdict trace_nan(group *g)
{
    bool had_nan[RANK_LIMIT] = {0};
    uint64_t suspects[MICROS];
    for (size_t micro = 0; micro < MICROS; micro++)
        had_nan[g->owners[micro]] |= !is_finite(g, g->owners[micro], micro);
    for (size_t micro = 0; micro < MICROS; micro++)
        suspects[micro] = had_nan[g->owners[micro]] ? g->owners[micro] : EL_NOBODY;
    el_inquiry_not_finite(&g->inquiry, suspects, MICROS);
    return conclude(g);
}

static void assert_blames_the_unsound(const group *g)
{
    for (size_t rank = 0; rank < g->generation.world; rank++)
        assert_int_equal(g->inquiry.records[rank].faulty,
                         g->devices[rank] != SOUND && g->devices[rank] != UNLIKE);
}

static void each_mix_of_devices_gets_its_verdict(void **state)
{
    (void)state;
    static const struct {
        const char *devices;
        el_check_standing standing;
        el_inquiry_verdict verdict;
    } cases[] = {
        {"...", EL_COLD, EL_VERDICT_PASSED},
        {".u.u", EL_COLD, EL_VERDICT_PASSED},
        {".u", EL_COLD, EL_VERDICT_PASSED},
        {".w.", EL_COLD, EL_VERDICT_FAULTY},
        {"..o", EL_CHECKED, EL_VERDICT_FAULTY},
        {".e", EL_CHECKED, EL_VERDICT_FAULTY},
        {"o.", EL_WARM, EL_VERDICT_FAULTY},
        {".w", EL_CHECKED, EL_VERDICT_UNSETTLED},
        {".wu", EL_CHECKED, EL_VERDICT_UNSETTLED},
        {"..o", EL_COLD, EL_VERDICT_WARMING_UP},
        {"ee", EL_WARM, EL_VERDICT_NONDETERMINISTIC},
        {"www", EL_CHECKED, EL_VERDICT_NONDETERMINISTIC},
    };
    for (size_t i = 0; i < EL_COUNT(cases); i++) {
        group g = {0};
        form(&g, cases[i].devices, 1, cases[i].standing);
        assert_int_equal(cross_check(&g, i), cases[i].verdict);
        if (cases[i].verdict == EL_VERDICT_FAULTY) assert_blames_the_unsound(&g);
        el_inquiry_deinit(&g.inquiry);
    }
}

static void one_faulty_device_is_always_found_and_no_sound_one_blamed(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 2000; seed++) {
        size_t world = 3 + el_random(seed, 0) % (RANK_LIMIT - 2);
        char devices[RANK_LIMIT + 1] = {0};
        memset(devices, SOUND, world);
        char fault = "weon"[seed % 4];
        devices[el_random(seed, 1) % world] = fault;
        group g = {.has_bad_data = false};
        size_t ranks_per_node = 1 + el_random(seed, 2) % 4;
        /* A node's only worker against one other node is the next test's. */
        if (world == ranks_per_node + 1) ranks_per_node = 1;
        form(&g, devices, ranks_per_node, EL_CHECKED);
        assert_int_equal(fault == NANS ? trace_nan(&g) : cross_check(&g, seed), EL_VERDICT_FAULTY);
        assert_blames_the_unsound(&g);
        el_inquiry_deinit(&g.inquiry);
    }
}

static void a_node_does_not_outvote_another_with_its_own_ranks(void **state)
{
    (void)state;
    const char *mixes[] = {"ss..", "..ss", "ss.", "..s"};
    for (size_t i = 0; i < EL_COUNT(mixes); i++) {
        group g = {0};
        form(&g, mixes[i], 2, EL_CHECKED);
        assert_int_equal(cross_check(&g, i), EL_VERDICT_UNSETTLED);
        el_inquiry_deinit(&g.inquiry);
    }
    group g = {0};
    form(&g, "..ss..", 2, EL_CHECKED);
    assert_int_equal(cross_check(&g, 0), EL_VERDICT_FAULTY);
    assert_blames_the_unsound(&g);
    el_inquiry_deinit(&g.inquiry);
}

static void bad_data_is_the_same_micro_batch_at_any_world_size(void **state)
{
    (void)state;
    const char *mixes[] = {".", "..", "...", ".u", "............"};
    for (size_t i = 0; i < EL_COUNT(mixes); i++) {
        group g = {.has_bad_data = true};
        form(&g, mixes[i], 1, EL_CHECKED);
        assert_int_equal(trace_nan(&g), EL_VERDICT_BAD_DATA);
        size_t bad = 0;
        for (size_t check = 0; check < g.inquiry.count; check++)
            if (el_inquiry_is_bad_data(&g.inquiry, check)) {
                assert_int_equal(g.inquiry.checks[check].micro, BAD_MICRO);
                bad++;
            }
        assert_int_equal(bad, 1);
        el_inquiry_deinit(&g.inquiry);
    }
}

static void devices_with_nans_go_even_if_they_are_the_most_or_the_data_is_bad_too(void **state)
{
    (void)state;
    group g = {0};
    form(&g, "n.n", 1, EL_CHECKED);
    assert_int_equal(trace_nan(&g), EL_VERDICT_FAULTY);
    assert_blames_the_unsound(&g);
    g.has_bad_data = true;
    form(&g, "n..", 1, EL_CHECKED);
    assert_int_equal(trace_nan(&g), EL_VERDICT_FAULTY);
    assert_blames_the_unsound(&g);
    el_inquiry_deinit(&g.inquiry);
}

static void a_fault_that_follows_the_rank_is_the_programs(void **state)
{
    (void)state;
    group g = {0};
    form(&g, "w...", 1, EL_CHECKED);
    assert_int_equal(cross_check(&g, 0), EL_VERDICT_FAULTY);
    form(&g, "w..", 1, EL_CHECKED);
    assert_int_equal(cross_check(&g, 0), EL_VERDICT_NONDETERMINISTIC);
    el_inquiry_cross_check(&g.inquiry, g.owners, MICROS, true, 0);
    assert_int_equal(g.inquiry.count, 0);
    el_inquiry_deinit(&g.inquiry);
}

static void only_a_newcomer_is_checked_between_the_periodic_checks(void **state)
{
    (void)state;
    group g = {0};
    form(&g, "....", 2, EL_CHECKED);
    g.inquiry.members[2].standing = EL_COLD;
    el_inquiry_cross_check(&g.inquiry, g.owners, MICROS, false, 0);
    assert_int_equal(g.inquiry.count, 1);
    assert_int_equal(g.inquiry.checks->ranks[EL_REPEATER], 2);
    assert_in_range(g.inquiry.checks->ranks[EL_OWNER], 0, 1);
    assert_int_equal(conclude(&g), EL_VERDICT_PASSED);
    el_inquiry_cross_check(&g.inquiry, g.owners, MICROS, false, 0);
    assert_int_equal(g.inquiry.count, 0);
    el_inquiry_deinit(&g.inquiry);
}

static void a_suspect_step_waits_for_a_save_on_the_last_node_or_the_third_time(void **state)
{
    (void)state;
    el_suspicion suspicion = {0};
    assert_false(el_suspicion_demands_save(&suspicion, 0, 1));
    el_suspicion_note_loss(&suspicion, 8);
    el_suspicion_note_loss(&suspicion, 9);
    assert_true(el_suspicion_demands_save(&suspicion, 9, 1));
    assert_false(el_suspicion_demands_save(&suspicion, 9, 2));
    el_suspicion_note_loss(&suspicion, 9);
    assert_true(el_suspicion_demands_save(&suspicion, 9, 5));
    assert_false(el_suspicion_demands_save(&suspicion, 10, 1));

    el_suspicion_note_loss(&suspicion, 10);
    el_suspicion_note_cross_check(&suspicion, 11);
    assert_false(el_suspicion_demands_save(&suspicion, 10, 5));
    el_suspicion_note_cross_check(&suspicion, 10);
    assert_true(el_suspicion_demands_save(&suspicion, 10, 5));

    el_suspicion_inherit(&suspicion, &(el_fatal_steps){{300, 220, 100}}, 200);
    assert_false(el_suspicion_demands_save(&suspicion, 200, 1));
    el_suspicion_note_loss(&suspicion, 250);
    assert_true(el_suspicion_demands_save(&suspicion, 300, 5));
    assert_true(el_suspicion_demands_save(&suspicion, 220, 5));
    assert_false(el_suspicion_covers(&suspicion, 100));
}

static void earlier_losses_do_not_push_out_a_fatal_step(void **state)
{
    (void)state;
    el_fatal_steps fatal = {0};
    assert_false(el_fatal_steps_add(&fatal, 0));
    assert_true(el_fatal_steps_add(&fatal, 300));
    assert_false(el_fatal_steps_add(&fatal, 300));
    for (int64_t step = 1; step < 10; step++)
        assert_true(el_fatal_steps_add(&fatal, step));
    el_fatal_steps_merge(&fatal, &(el_fatal_steps){{300, 200, 2}});
    const el_fatal_steps expected = {{300, 200, 9, 8}};
    assert_memory_equal(&fatal, &expected, sizeof fatal);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_mix_of_devices_gets_its_verdict),
        cmocka_unit_test(earlier_losses_do_not_push_out_a_fatal_step),
        cmocka_unit_test(one_faulty_device_is_always_found_and_no_sound_one_blamed),
        cmocka_unit_test(a_node_does_not_outvote_another_with_its_own_ranks),
        cmocka_unit_test(bad_data_is_the_same_micro_batch_at_any_world_size),
        cmocka_unit_test(devices_with_nans_go_even_if_they_are_the_most_or_the_data_is_bad_too),
        cmocka_unit_test(a_fault_that_follows_the_rank_is_the_programs),
        cmocka_unit_test(only_a_newcomer_is_checked_between_the_periodic_checks),
        cmocka_unit_test(a_suspect_step_waits_for_a_save_on_the_last_node_or_the_third_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

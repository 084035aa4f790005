#include "chaos/inject/planner.h"
#include "support.h"

enum { SEEDS = 50 };

static el_planner planner_for(const char *faults, int64_t min, int64_t max, uint64_t seed)
{
    el_planner planner = {.seed = seed, .nodes = {min, max}, .workers_per_node = 2};
    el_error err;
    assert_ok(el_fault_set_parse(faults, &planner.asked, &err));
    return planner;
}

/* Plans a fault and applies it to *nodes, checking what must hold of every plan. */
static el_fault_plan advance(el_planner *planner, size_t *nodes)
{
    el_fault_plan plan = el_planner_next(planner, *nodes);
    assert_true(plan.seat < *nodes && plan.local_rank < planner->workers_per_node);
    assert_true(plan.delay_steps >= 0 && plan.delay_steps < 1);
    assert_true(*nodes >= el_fault_class_of(plan.kind)->least_nodes);
    if (el_fault_is(plan.kind, EL_AT_ALL | EL_LETHAL)) *nodes = 0;
    if (el_fault_removes_node(plan.kind)) --*nodes;
    *nodes += plan.new_nodes;
    assert_in_range(*nodes, (size_t)planner->nodes.min, (size_t)planner->nodes.max);
    return plan;
}

static void each_round_holds_every_kind_in_a_shuffled_order(void **state)
{
    (void)state;
    el_fault_set openers = {0};
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        el_planner planner = planner_for("kill-worker,kill-node,join", 2, 8, seed);
        size_t nodes = 3;
        for (int round = 0; round < 5; round++) {
            el_fault_set seen = {0};
            for (int i = 0; i < 3; i++) {
                el_fault_kind kind = advance(&planner, &nodes).kind;
                seen.has[kind] = true;
                if (i == 0) openers.has[kind] = true;
            }
            assert_memory_equal(&seen, &planner.asked, sizeof seen);
        }
    }
    assert_true(openers.has[EL_KILL_WORKER] && openers.has[EL_KILL_NODE] &&
                openers.has[EL_JOIN_NODE]);
}

static void any_mix_stays_in_range_and_shows_every_asked_kill(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 15 * (uint64_t)SEEDS; seed++) {
        el_planner planner = {
            .seed = seed, .nodes = {2, 2 + (int64_t)seed % 4}, .workers_per_node = 1};
        uint64_t mix = 1 + seed % 15;
        for (size_t kind = 0; kind < EL_FAULT_KINDS; kind++)
            planner.asked.has[kind] = mix >> kind & 1;
        size_t nodes = 2;
        el_fault_set seen = {0};
        for (int i = 0; i < 20; i++)
            seen.has[advance(&planner, &nodes).kind] = true;
        if (mix == 1 << EL_JOIN_NODE) continue;
        seen.has[EL_JOIN_NODE] = planner.asked.has[EL_JOIN_NODE];
        assert_memory_equal(&seen, &planner.asked, sizeof seen);
    }
}

static void kills_and_joins_alternate_in_a_narrow_range(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        el_planner planner = planner_for("kill-node,join", 2, 3, seed);
        size_t nodes = 3;
        for (size_t i = 0; i < 20; i++) {
            assert_int_equal(advance(&planner, &nodes).kind, i % 2 ? EL_JOIN_NODE : EL_KILL_NODE);
            assert_int_equal(nodes, 2 + i % 2);
        }
    }
}

static void a_node_is_replaced_when_nothing_else_is_possible(void **state)
{
    (void)state;
    const char *const lists[] = {"kill-node", "join", "kill-node,join"};
    for (size_t i = 0; i < EL_COUNT(lists); i++) {
        el_planner planner = planner_for(lists[i], 3, 3, 1);
        size_t nodes = 3;
        for (int fault = 0; fault < 3; fault++)
            assert_int_equal(advance(&planner, &nodes).kind, EL_KILL_NODE);
    }
}

static void kill_all_restarts_on_another_number_of_nodes(void **state)
{
    (void)state;
    el_planner planner = planner_for("kill-all", 1, 4, 1);
    size_t nodes = 2;
    for (int i = 0; i < 100; i++) {
        size_t before = nodes;
        advance(&planner, &nodes);
        assert_int_not_equal(nodes, before);
    }
}

static void rank_0_dies_first_and_then_anyone_at_any_phase(void **state)
{
    (void)state;
    size_t seats[4] = {0};
    size_t phases[4] = {0};
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        el_planner planner = planner_for("kill-node", 4, 4, seed);
        size_t nodes = 4;
        assert_int_equal(advance(&planner, &nodes).seat, 0);
        el_fault_plan second = advance(&planner, &nodes);
        seats[second.seat]++;
        phases[(size_t)(4 * second.delay_steps)]++;
    }
    for (size_t i = 0; i < 4; i++)
        assert_true(seats[i] > 0 && phases[i] > 0);
}

static void a_seed_fixes_the_series(void **state)
{
    (void)state;
    el_planner first = planner_for("kill-worker,kill-node,join,kill-all", 2, 8, 7);
    el_planner second = first;
    size_t nodes[] = {4, 4};
    for (int i = 0; i < 100; i++) {
        el_fault_plan a = advance(&first, &nodes[0]);
        el_fault_plan b = advance(&second, &nodes[1]);
        assert_true(a.kind == b.kind && a.seat == b.seat && a.local_rank == b.local_rank &&
                    a.new_nodes == b.new_nodes && a.delay_steps == b.delay_steps);
    }
}

static void every_kind_comes_as_often_as_asked_and_finds_enough_nodes(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        el_planner planner = planner_for("all,cut-etcd/4,crash-save@save-pruning", 1, 3, seed);
        planner.spares_a_node = true;
        size_t nodes = 1;
        size_t counts[EL_FAULT_KINDS] = {0};
        el_fault_plan plan = advance(&planner, &nodes);
        for (size_t i = 0; planner.round <= 8; i++, plan = advance(&planner, &nodes)) {
            counts[plan.kind]++;
            assert_int_equal(el_fault_is(plan.kind, EL_AT_ALL | EL_LETHAL), i < 2);
            if (plan.kind == EL_CRASH_SAVE) assert_int_equal(plan.point, EL_POINT_SAVE_PRUNING);
            if (plan.kind == EL_CRASH_STEP) assert_true(el_fault_has_point(plan.kind, plan.point));
        }
        assert_int_equal(counts[EL_CUT_ETCD], 2);
        assert_int_equal(counts[EL_CUT_LINK], 8);
        assert_int_equal(counts[EL_DRAIN], 8);
    }
}

static void the_plan_ends_when_a_survivor_rules_out_every_kind(void **state)
{
    (void)state;
    el_planner planner = planner_for("kill-all", 2, 4, 1);
    planner.spares_a_node = true;
    size_t nodes = 3;
    assert_int_equal(advance(&planner, &nodes).kind, EL_KILL_ALL);
    assert_false(planner.ended);
    advance(&planner, &nodes);
    assert_true(planner.ended);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_round_holds_every_kind_in_a_shuffled_order),
        cmocka_unit_test(any_mix_stays_in_range_and_shows_every_asked_kill),
        cmocka_unit_test(kills_and_joins_alternate_in_a_narrow_range),
        cmocka_unit_test(a_node_is_replaced_when_nothing_else_is_possible),
        cmocka_unit_test(kill_all_restarts_on_another_number_of_nodes),
        cmocka_unit_test(rank_0_dies_first_and_then_anyone_at_any_phase),
        cmocka_unit_test(a_seed_fixes_the_series),
        cmocka_unit_test(every_kind_comes_as_often_as_asked_and_finds_enough_nodes),
        cmocka_unit_test(the_plan_ends_when_a_survivor_rules_out_every_kind),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

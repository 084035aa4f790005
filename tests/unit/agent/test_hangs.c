#include "agent/supervise/hangs.h"
#include "support.h"

enum { START_MS = 1000000, TICK_MS = 50, LIMIT_MS = 2000 };

static const el_hang_rules GIVEN = {.timeout_s = LIMIT_MS / 1000.0};

static void the_limit_follows_recent_steps(void **state)
{
    (void)state;
    el_hang_rules rules = {0};
    uint64_t now_ms = START_MS;
    el_hangs_note_step(&rules, 1, now_ms);
    assert_int_equal(el_hangs_limit_ms(&rules), 600000);
    el_hangs_note_step(&rules, 1, now_ms += 100);
    assert_int_equal(el_hangs_limit_ms(&rules), 60000);

    /* The wait for a new generation is no step. */
    el_hangs_note_step(&rules, 2, now_ms += 500000);
    assert_int_equal(el_hangs_limit_ms(&rules), 60000);
    el_hangs_note_step(&rules, 2, now_ms += 30000);
    assert_in_range(el_hangs_limit_ms(&rules), 300000, 300100);
    for (int i = 0; i < 200; i++)
        el_hangs_note_step(&rules, 2, now_ms += 100);
    assert_int_equal(el_hangs_limit_ms(&rules), 60000);
    rules.timeout_s = 2.5;
    assert_int_equal(el_hangs_limit_ms(&rules), 2500);
}

static void a_script_gets_as_long_as_under_ddp(void **state)
{
    (void)state;
    el_hang_rules rules = {.is_script = true};
    el_hangs_note_step(&rules, 1, 1000);
    el_hangs_note_step(&rules, 1, 1100);
    assert_int_equal(el_hangs_limit_ms(&rules), 600000);
    rules.timeout_s = 2.5;
    assert_int_equal(el_hangs_limit_ms(&rules), 2500);
}

/* A worker that was last active at START_MS. */
typedef struct {
    el_hang_watch watch;
    el_turn turn;
    bool holds_state, may_lose_a_holder;
    int warnings, remarks;
} idler;

static idler start_idling(bool holds_state, bool may_lose_a_holder)
{
    return (idler){{.active_ms = START_MS},
                   {.now_ms = START_MS},
                   .holds_state = holds_state,
                   .may_lose_a_holder = may_lose_a_holder};
}

/* Takes turns that are `gap_ms` apart. Returns after how long it is killed, or 0 if it is not. */
static uint64_t idle(idler *w, uint64_t for_ms, uint64_t gap_ms)
{
    for (uint64_t waited_ms = gap_ms; waited_ms <= for_ms; waited_ms += gap_ms) {
        w->turn = el_turn_after(w->turn, w->turn.now_ms + gap_ms);
        w->remarks += el_hangs_discount_pauses(&w->watch, w->turn);
        el_hang_verdict verdict =
            el_hangs_judge(&GIVEN, &w->watch, w->holds_state, w->may_lose_a_holder, w->turn.now_ms);
        if (verdict.kind == EL_HANG_KILL) return waited_ms;
        w->warnings += verdict.kind == EL_HANG_SPARED;
    }
    return 0;
}

static void a_holder_that_can_be_spared_is_killed_at_the_limit(void **state)
{
    (void)state;
    idler w = start_idling(true, true);
    assert_false(el_hangs_is_stalled(&GIVEN, &w.watch, START_MS + LIMIT_MS / 2));
    assert_true(el_hangs_is_stalled(&GIVEN, &w.watch, START_MS + LIMIT_MS / 2 + 1));
    assert_int_equal(idle(&w, 60000, TICK_MS), LIMIT_MS + TICK_MS);
    assert_int_equal(w.warnings, 0);
}

static void the_last_holder_and_a_worker_without_state_get_ten_times_as_long(void **state)
{
    (void)state;
    idler last = start_idling(true, false);
    assert_int_equal(idle(&last, 60000, TICK_MS), 10 * LIMIT_MS + TICK_MS);
    assert_int_equal(last.warnings, 1);
    idler empty = start_idling(false, false);
    assert_int_equal(idle(&empty, 60000, TICK_MS), 10 * LIMIT_MS + TICK_MS);
    assert_int_equal(empty.warnings, 0);
}

static void a_joiner_that_holds_up_a_holder_is_killed_at_the_limit(void **state)
{
    (void)state;
    el_node peer = {.instance = 2};
    const el_view view = {.nodes = &peer, .node_count = 1};
    assert_false(el_hangs_may_lose_a_joiner(&view));
    assert_false(el_hangs_may_lose_a_joiner(NULL));
    peer.holds_state = true;
    idler w = start_idling(false, el_hangs_may_lose_a_joiner(&view));
    assert_int_equal(idle(&w, 60000, TICK_MS), LIMIT_MS + TICK_MS);
}

static void after_a_stall_of_all_the_slowest_to_recover_gets_one_more_limit(void **state)
{
    (void)state;
    idler w = start_idling(true, false);
    assert_int_equal(idle(&w, 5000, TICK_MS), 0);
    w.may_lose_a_holder = true;
    assert_int_equal(idle(&w, 60000, TICK_MS), LIMIT_MS + TICK_MS);
}

static void the_limit_starts_again_after_a_pause_of_the_agent(void **state)
{
    (void)state;
    idler w = start_idling(true, true);
    assert_int_equal(idle(&w, 1900, TICK_MS), 0);
    assert_int_equal(idle(&w, 600, 600), 0);
    assert_int_equal(idle(&w, 60000, TICK_MS), LIMIT_MS + TICK_MS);
}

static void announced_work_has_no_limit_but_is_remarked_on(void **state)
{
    (void)state;
    idler w = start_idling(true, true);
    w.watch.busy_ms = START_MS;
    assert_int_equal(idle(&w, 1500000, TICK_MS), 0);
    assert_int_equal(w.remarks, 2);
    w.watch.busy_ms = 0;
    assert_int_equal(idle(&w, 60000, TICK_MS), LIMIT_MS + TICK_MS);
}

static void a_holder_may_be_lost_only_while_another_is_known_to_get_on(void **state)
{
    (void)state;
    el_seat seats[] = {{.worker = 11}, {.worker = 12}};
    const el_node self = {.instance = 1, .holds_state = true, .stalled = true};
    el_node nodes[] = {
        self, {.instance = 2, .holds_state = true, .workers = &seats[1], .worker_count = 1}};
    el_view view = {.nodes = nodes, .node_count = 2, .generation = {.seats = seats, .world = 2}};
    assert_true(el_hangs_may_lose_a_holder(&GIVEN, &view, &nodes[0]));
    nodes[0].stalled = false; /* the view is older than the stall */
    assert_false(el_hangs_may_lose_a_holder(&GIVEN, &view, &self));
    nodes[0] = self;
    nodes[1].workers = &(el_seat){.worker = 13}; /* a spare */
    assert_false(el_hangs_may_lose_a_holder(&GIVEN, &view, &self));
    nodes[1].workers = &seats[1];
    assert_false(el_hangs_may_lose_a_holder(&GIVEN, NULL, &nodes[0]));
    nodes[1].stalled = true;
    assert_false(el_hangs_may_lose_a_holder(&GIVEN, &view, &nodes[0]));
    nodes[1] = (el_node){.instance = 2};
    assert_false(el_hangs_may_lose_a_holder(&GIVEN, &view, &nodes[0]));
    view.generation.world = 1;
    assert_true(el_hangs_may_lose_a_holder(&GIVEN, &view, &nodes[0]));
    assert_false(el_hangs_may_lose_a_holder(&(el_hang_rules){0}, &view, &nodes[0]));
}

static void output_stalls_when_it_stops_growing_but_not_through_a_pause(void **state)
{
    (void)state;
    el_output_watch watch = {0};
    assert_false(el_hangs_output_has_stalled(&watch, 10, 2, (el_turn){5000, TICK_MS}));
    assert_false(el_hangs_output_has_stalled(&watch, 10, 2, (el_turn){7000, TICK_MS}));
    assert_true(el_hangs_output_has_stalled(&watch, 10, 2, (el_turn){7050, TICK_MS}));
    assert_false(el_hangs_output_has_stalled(&watch, 11, 2, (el_turn){7100, TICK_MS}));
    assert_false(el_hangs_output_has_stalled(&watch, 11, 2, (el_turn){17100, 10000}));
}

/* Returns after how many seconds a worker that never gets ready is killed; 0 if not within a day.
 */
static uint64_t watch_start(el_hang_rules *rules, unsigned *remarks)
{
    el_hang_watch watch = {0};
    *remarks = 0;
    for (uint64_t s = 0; s < 86400; s++) {
        el_hang_verdict verdict = el_hangs_judge_start(rules, &watch, START_MS + 1000 * s);
        *remarks += verdict.kind == EL_HANG_SPARED;
        if (verdict.kind == EL_HANG_KILL) return s;
    }
    return 0;
}

static void a_start_has_a_limit_once_one_has_shown_how_long_it_takes(void **state)
{
    (void)state;
    el_hang_rules rules = GIVEN;
    unsigned remarks;
    assert_int_equal(watch_start(&rules, &remarks), 0);
    assert_in_range(remarks, 86400 / 600, 86400 / 600 + 4);

    el_hangs_note_ready(&rules, &(el_hang_watch){.started_ms = START_MS}, START_MS + 5000);
    assert_int_equal(watch_start(&rules, &remarks), 601);
    assert_int_equal(remarks, 4);
    assert_int_equal(watch_start(&rules, &remarks), 1201);
    el_hangs_note_ready(&rules, &(el_hang_watch){.started_ms = START_MS}, START_MS + 900000);
    assert_int_equal(watch_start(&rules, &remarks), 9001);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_limit_follows_recent_steps),
        cmocka_unit_test(a_script_gets_as_long_as_under_ddp),
        cmocka_unit_test(a_holder_that_can_be_spared_is_killed_at_the_limit),
        cmocka_unit_test(the_last_holder_and_a_worker_without_state_get_ten_times_as_long),
        cmocka_unit_test(a_joiner_that_holds_up_a_holder_is_killed_at_the_limit),
        cmocka_unit_test(after_a_stall_of_all_the_slowest_to_recover_gets_one_more_limit),
        cmocka_unit_test(the_limit_starts_again_after_a_pause_of_the_agent),
        cmocka_unit_test(announced_work_has_no_limit_but_is_remarked_on),
        cmocka_unit_test(a_holder_may_be_lost_only_while_another_is_known_to_get_on),
        cmocka_unit_test(a_start_has_a_limit_once_one_has_shown_how_long_it_takes),
        cmocka_unit_test(output_stalls_when_it_stops_growing_but_not_through_a_pause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

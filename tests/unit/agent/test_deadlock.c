/* Nodes a and b have one worker each. The test plays a's worker, and b's key. */
#include "agent/deadlock.h"
#include "support.h"

enum { TICK_MS = 50, LIMIT_MS = 60000, HOUR_MS = 3600000, OURS = 11, THEIRS = 12 };

typedef struct {
    el_deadlock_watch watch;
    el_local_node node;
    el_seat seats[2];
    el_node keys[2];
    el_view view;
    el_verdict verdicts[EL_WATCH_LIMIT];
    el_deadlock_facts facts;
    uint64_t now_ms;
    el_token suspect;
    bool peer_gives_up_first;
    el_status status;
    el_error err;
} pair;

static void set_up(pair *p)
{
    *p = (pair){.node.key = {.name = "a", .instance = 1},
                .seats = {{"a", .worker = OURS}, {"b", .worker = THEIRS}},
                .keys[1] = {.name = "b",
                            .instance = 2,
                            .workers = p->seats + 1,
                            .worker_count = 1,
                            .news = "waits for votes"},
                .view = {.nodes = p->keys,
                         .node_count = 2,
                         .generation = {.token = 71, .seats = p->seats, .world = 2}},
                .facts = {.view = &p->view, .verdicts = p->verdicts},
                .now_ms = 1000000};
    el_deadlock_init(&p->watch, &(el_agent_options){.heartbeat_timeout_s = 3, .grace_s = 25});
}

/* Returns whether the worker is told to give its generation up. */
static bool take_turn(pair *p)
{
    el_token aborts[EL_WORKER_LIMIT];
    p->now_ms += TICK_MS;
    p->status = el_deadlock_service(&p->watch, &p->facts, &p->node, (el_turn){p->now_ms, TICK_MS},
                                    aborts, &p->err);
    p->keys[0] = p->node.key;
    return aborts[0] == p->view.generation.token;
}

/* Returns after how long the worker's wait is ended; 0 if not within an hour. */
static uint64_t wait_for_peer(pair *p)
{
    for (int64_t ms = TICK_MS; ms < HOUR_MS; ms += TICK_MS) {
        const el_worker_message message = {
            EL_WORKER_WAITING, .waiting = {p->view.generation.token, "sums", p->suspect, ms}};
        if (ms % 500 == 0) el_deadlock_hear(&p->watch, 0, OURS, &message, p->now_ms);
        if (p->peer_gives_up_first && ms == LIMIT_MS - 1000) {
            p->view.generation.token++;
            p->view.generation.world = 1;
        }
        if (take_turn(p) || p->status != EL_OK) return (uint64_t)ms;
    }
    return 0;
}

static void deadlock_once(pair *p)
{
    p->keys[1].stuck = ++p->view.generation.token;
    assert_in_range(wait_for_peer(p), LIMIT_MS, LIMIT_MS + 1000);
}

static void break_group(pair *p, el_token suspect, bool out_of_step)
{
    const el_worker_message message = {
        EL_WORKER_BROKEN, .broken = {++p->view.generation.token, "why", suspect, out_of_step}};
    assert_false(take_turn(p));
    el_deadlock_hear(&p->watch, 0, OURS, &message, p->now_ms);
    assert_false(take_turn(p));
}

static void a_wait_for_a_rank_that_is_at_work_has_no_limit(void **state)
{
    (void)state;
    pair p;
    set_up(&p);
    assert_int_equal(wait_for_peer(&p), 0);
    assert_int_equal(p.node.key.stuck, 71);
    /* Nor does a key count that may be stale. */
    p.keys[1].stuck = 71;
    p.facts.etcd_away = true;
    assert_int_equal(wait_for_peer(&p), 0);
    for (int i = 0; i < 40; i++)
        assert_false(take_turn(&p));
    assert_int_equal(p.node.key.stuck, 0);
}

static void only_the_third_deadlock_without_a_step_is_an_error(void **state)
{
    (void)state;
    pair p;
    set_up(&p);
    for (int i = 0; i < 4; i++) {
        p.facts.step = i / 2;
        deadlock_once(&p);
        assert_int_equal(p.status, EL_OK);
    }
    p.peer_gives_up_first = true;
    deadlock_once(&p);
    assert_int_equal(p.status, EL_IO);
    assert_string_equal(p.err.message, "the same ranks have deadlocked 3 times after step 1: "
                                       "node a waits for sums; node b waits for votes");
}

static void so_is_being_out_of_step_three_times(void **state)
{
    (void)state;
    pair p;
    set_up(&p);
    for (int i = 0; i < 10; i++) {
        break_group(&p, 0, i >= 7);
        assert_int_equal(p.status, i == 9 ? EL_IO : EL_OK);
    }
}

static uint64_t time_shunned(pair *p)
{
    uint64_t began_ms = p->now_ms;
    while (p->node.key.shunned[0] == THEIRS)
        assert_false(take_turn(p));
    return p->now_ms - began_ms;
}

static void a_worker_that_cannot_be_reached_is_shunned_for_ever_longer(void **state)
{
    (void)state;
    pair p;
    set_up(&p);
    for (int i = 0; i < 3; i++) {
        assert_int_equal(p.node.key.shunned[0], 0);
        break_group(&p, THEIRS, false);
    }
    assert_in_range(time_shunned(&p), 2 * LIMIT_MS - 1000, 2 * LIMIT_MS);
    p.suspect = THEIRS;
    deadlock_once(&p);
    assert_in_range(time_shunned(&p), 3 * LIMIT_MS, 4 * LIMIT_MS);
}

static void a_silent_member_or_a_deadline_ends_the_wait(void **state)
{
    (void)state;
    pair p;
    set_up(&p);
    p.facts.etcd_away = true;
    p.verdicts[3] = (el_verdict){.instance = 2, .state = EL_PEER_SILENT};
    assert_in_range(wait_for_peer(&p), 5000, 5500);
    p.view.generation.world = 1;
    assert_int_equal(wait_for_peer(&p), 0);
    p.facts.hung_out_of_time = 2;
    assert_int_equal(wait_for_peer(&p), 0);
    p.facts.hung_out_of_time = 1;
    assert_in_range(wait_for_peer(&p), 1, 1500);
    p.facts.hung_out_of_time = 0;
    p.facts.out_of_time = true;
    assert_in_range(wait_for_peer(&p), 1, 1500);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_wait_for_a_rank_that_is_at_work_has_no_limit),
        cmocka_unit_test(only_the_third_deadlock_without_a_step_is_an_error),
        cmocka_unit_test(so_is_being_out_of_step_three_times),
        cmocka_unit_test(a_worker_that_cannot_be_reached_is_shunned_for_ever_longer),
        cmocka_unit_test(a_silent_member_or_a_deadline_ends_the_wait),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "common/base/text.h"
#include "rendezvous/seating.h"
#include "scene.h"

/* Plans the next generation, and makes it the present one. Empty `seats` expect no change. */
static void expect_plan(scene *s, int64_t min, int64_t max, const char *seats, const char *reason)
{
    el_generation next;
    assert_true(el_seating_plan(&s->store.view, (el_range){min, max}, &next));
    assert_seats(&next, seats);
    if (reason) assert_string_equal(next.reason, reason);
    next.token = el_token_create();
    if (next.world > 0) store_put(&s->store, EL_KEY_GENERATION, el_generation_to_json(&next));
    el_generation_deinit(&next);
}

/* Of the present generation, as it has come back from etcd. */
static void expect_changes(const scene *s, const char *expected)
{
    const el_changes *changes = &s->store.view.generation.changes;
    char text[256] = "";
    for (size_t i = 0; i < changes->count; i++)
        el_append(text, sizeof text, "%s%s %s", i > 0 ? ", " : "", changes->items[i].node,
                  el_change_name(changes->items[i].kind));
    assert_string_equal(text, expected);
}

static void nothing_forms_until_the_minimum_is_ready(void **state)
{
    scene *s = *state;
    expect_plan(s, 1, 4, "", NULL);
    s->actors[B].self.worker_count = 0;
    scene_publish(s, "ab");
    assert_int_equal(el_seating_ready_nodes(&s->store.view), 1);
    expect_plan(s, 2, 4, "", NULL);
    scene_publish(s, "c");
    expect_plan(s, 2, 4, "a c", "node a joined; node c joined");
    expect_plan(s, 2, 4, "", NULL);
}

static void the_limits_count_nodes_and_not_workers(void **state)
{
    scene *s = *state;
    s->actors[A].self.worker_count = 2;
    scene_publish(s, "a");
    expect_plan(s, 2, 2, "", NULL);
    scene_publish(s, "b");
    expect_plan(s, 2, 2, "a a b", "node a joined; node b joined");
}

static void spares_wait_above_the_maximum_and_step_in_by_seniority(void **state)
{
    scene *s = *state;
    scene_publish(s, "badc");
    expect_plan(s, 1, 2, "b a", NULL);
    store_depart(&s->store, "b", &drained);
    expect_plan(s, 1, 2, "a d", "node b was drained; node d joined");
    expect_changes(s, "b left, d joined");
}

static void an_older_node_that_gets_ready_late_displaces_no_member(void **state)
{
    scene *s = *state;
    s->actors[A].self.worker_count = 0;
    scene_publish(s, "abc");
    expect_plan(s, 1, 2, "b c", NULL);
    s->actors[A].self.worker_count = 1;
    scene_publish(s, "a");
    expect_plan(s, 1, 2, "", NULL);
}

static void a_holder_of_state_is_seated_before_empty_members(void **state)
{
    scene *s = *state;
    scene_publish(s, "ab");
    expect_plan(s, 1, 2, "a b", NULL);
    scene_hold(s, "c");
    expect_plan(s, 1, 2, "c a", "node b gave its seat to a holder of state; node c joined");
    expect_changes(s, "b displaced, c joined");
    scene_hold(s, "a");
    expect_plan(s, 1, 2, "", NULL);
}

static void holders_below_the_minimum_wait_and_then_go_on(void **state)
{
    scene *s = *state;
    scene_hold(s, "ab");
    expect_plan(s, 2, 4, "a b", NULL);
    store_remove(&s->store, "a", NULL);
    expect_plan(s, 2, 4, "b (waiting)",
                "node a let its lease run out: it is down, or cannot reach etcd");
    expect_changes(s, "a lease_expired");
    expect_plan(s, 2, 4, "", NULL);
    scene_publish(s, "c");
    expect_plan(s, 2, 4, "b c", "node c joined");
}

static void a_replaced_worker_is_explained_by_its_nodes_news(void **state)
{
    scene *s = *state;
    actor *b = &s->actors[B];
    scene_hold(s, "ab");
    expect_plan(s, 1, 4, "a b", NULL);
    actor_restart_worker(b);
    el_copy(b->self.news, sizeof b->self.news, "lost a worker");
    b->self.news_kind = EL_CHANGE_WORKER_HUNG;
    scene_publish(s, "b");
    expect_plan(s, 1, 4, "a b", "node b lost a worker; node b has a new worker");
    expect_changes(s, "b worker_hung, b new_worker");
}

static void a_broken_generation_is_formed_again_once(void **state)
{
    scene *s = *state;
    el_node *b = &s->actors[B].self;
    scene_publish(s, "ab");
    expect_plan(s, 1, 4, "a b", NULL);
    b->broken = s->store.view.generation.token;
    el_copy(b->news, sizeof b->news, "lost a connection");
    b->news_kind = EL_CHANGE_LOST_CONNECTION;
    scene_publish(s, "b");
    expect_plan(s, 1, 4, "a b", "node b lost a connection");
    expect_changes(s, "b lost_connection");
    expect_plan(s, 1, 4, "", NULL);
}

static void a_reason_names_only_the_first_few_changes(void **state)
{
    scene *s = *state;
    scene_publish(s, "abcdef");
    expect_plan(s, 1, 8, "a b c d e f",
                "node a joined; node b joined; node c joined; node d joined; and 2 more");
    expect_changes(s, "a joined, b joined, c joined, d joined");
}

static void a_new_run_does_not_mention_the_nodes_of_the_last(void **state)
{
    scene *s = *state;
    scene_publish(s, "a");
    expect_plan(s, 1, 4, "a", NULL);
    store_remove(&s->store, "a", NULL);
    scene_publish(s, "b");
    expect_plan(s, 1, 4, "b", "node b joined");
    assert_int_equal(s->store.view.generation.number, 2);
}

static void the_number_is_above_any_that_a_node_has_seen(void **state)
{
    scene *s = *state;
    s->actors[B].self.seen_generation = 41;
    scene_publish(s, "ab");
    expect_plan(s, 1, 1, "a", NULL);
    assert_int_equal(s->store.view.generation.number, 42);
}

static void a_members_settings_beat_those_of_an_older_node(void **state)
{
    scene *s = *state;
    actor_deinit(&s->actors[A]);
    scene_publish(s, "ab");
    expect_plan(s, 1, 4, "b", NULL);
    actor_change_settings(&s->actors[A]);
    scene_publish(s, "a");
    assert_string_equal(el_seating_authority(&s->store.view)->name, "b");
    expect_plan(s, 1, 4, "", NULL);
}

static void in_an_emptied_etcd_a_holders_settings_beat_a_newcomers(void **state)
{
    scene *s = *state;
    actor_change_settings(&s->actors[A]);
    scene_publish(s, "a");
    scene_hold(s, "bc");
    expect_plan(s, 1, 4, "b c", NULL);
}

static void values_that_cannot_be_decoded_seat_nobody(void **state)
{
    scene *s = *state;
    store_put(&s->store, EL_KEY_GENERATION, json_string("nonsense"));
    store_put(&s->store, EL_KEY_NODES "x", NULL);
    store_put(&s->store, EL_KEY_NODES "y", json_pack("{s:[i]}", "workers", 3));
    scene_publish(s, "a");
    expect_plan(s, 1, 4, "a", "node a joined");
}

static void quarantine(scene *s, const char *name)
{
    s->actors[*name - 'a'].self.quarantine = (el_quarantine_claim){.id = 1, .reason = "hung"};
    scene_publish(s, name);
}

static void a_node_in_quarantine_is_seated_only_to_reach_the_minimum(void **state)
{
    scene *s = *state;
    scene_hold(s, "abcd");
    expect_plan(s, 2, 4, "a b c d", NULL);
    quarantine(s, "a");
    expect_plan(s, 2, 4, "b c d", "node a is quarantined: it hung");
    expect_changes(s, "a quarantined");
    quarantine(s, "b");
    expect_plan(s, 3, 4, "", NULL); /* the member stays, although the other is older */
    expect_plan(s, 2, 4, "c d", NULL);
    store_depart(&s->store, "d", &drained);
    expect_plan(s, 2, 4, "c a", NULL);
    scene_publish(s, "e");
    expect_plan(s, 2, 4, "c e", NULL);
}

static void the_last_holder_in_quarantine_stays_until_a_member_has_the_state(void **state)
{
    scene *s = *state;
    scene_hold(s, "a");
    quarantine(s, "a");
    expect_plan(s, 1, 4, "a", NULL);
    scene_publish(s, "b");
    scene_hold(s, "c"); /* which may be an old state */
    expect_plan(s, 1, 4, "a c b", NULL);
    scene_hold(s, "b");
    expect_plan(s, 1, 4, "b c", NULL);
    store_depart(&s->store, "b", &drained);
    assert_false(el_view_has_holder(&s->store.view, s->actors[C].self.instance));
    store_depart(&s->store, "c", &drained);
    scene_publish(s, "d");
    expect_plan(s, 1, 1, "a", NULL);
}

static void a_node_in_quarantine_brings_its_shards_until_a_member_has_the_state(void **state)
{
    scene *s = *state;
    s->actors[A].self.keeps_shards = true;
    quarantine(s, "a");
    scene_publish(s, "b");
    expect_plan(s, 1, 4, "a b", NULL);
    scene_hold(s, "ab");
    expect_plan(s, 1, 4, "b", NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scene_test(nothing_forms_until_the_minimum_is_ready),
        scene_test(the_limits_count_nodes_and_not_workers),
        scene_test(spares_wait_above_the_maximum_and_step_in_by_seniority),
        scene_test(an_older_node_that_gets_ready_late_displaces_no_member),
        scene_test(a_holder_of_state_is_seated_before_empty_members),
        scene_test(holders_below_the_minimum_wait_and_then_go_on),
        scene_test(a_replaced_worker_is_explained_by_its_nodes_news),
        scene_test(a_broken_generation_is_formed_again_once),
        scene_test(a_reason_names_only_the_first_few_changes),
        scene_test(a_new_run_does_not_mention_the_nodes_of_the_last),
        scene_test(the_number_is_above_any_that_a_node_has_seen),
        scene_test(a_members_settings_beat_those_of_an_older_node),
        scene_test(in_an_emptied_etcd_a_holders_settings_beat_a_newcomers),
        scene_test(a_node_in_quarantine_is_seated_only_to_reach_the_minimum),
        scene_test(the_last_holder_in_quarantine_stays_until_a_member_has_the_state),
        scene_test(a_node_in_quarantine_brings_its_shards_until_a_member_has_the_state),
        scene_test(values_that_cannot_be_decoded_seat_nobody),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

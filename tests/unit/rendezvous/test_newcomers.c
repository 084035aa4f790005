#include "rendezvous/seating.h"
#include "scene.h"

enum { GATHER_MS = 2000 };

/* Forms the next generation, which must have these seats; none if they are empty. */
static el_token seat(scene *s, const char *seats)
{
    el_generation next;
    assert_true(el_seating_plan(&s->store.view, (el_range){1, 8}, &next));
    assert_seats(&next, seats);
    next.token = el_token_create();
    if (next.world > 0) store_put(&s->store, EL_KEY_GENERATION, el_generation_to_json(&next));
    el_generation_deinit(&next);
    return s->store.view.generation.token;
}

static void a_newcomer_restarts_nobody_once_a_node_has_finished_but_a_loss_does(void **state)
{
    scene *s = *state;
    scene_publish(s, "ab");
    s->actors[A].self.finished = seat(s, "a b");
    scene_publish(s, "ac");
    seat(s, "");
    store_remove(&s->store, "b", "died");
    seat(s, "a c");
    scene_publish(s, "d");
    seat(s, "a c d");
}

static void provisional_settings_are_the_job_s_only_until_a_node_overrules(void **state)
{
    scene *s = *state;
    s->actors[A].self.provisional = true;
    scene_publish(s, "ab");
    assert_string_equal(el_seating_authority(&s->store.view)->name, "a");
    s->actors[B].self.overrules = true;
    scene_publish(s, "b");
    assert_string_equal(el_seating_authority(&s->store.view)->name, "b");
}

static void nodes_are_ranked_by_their_places_and_then_by_age(void **state)
{
    scene *s = *state;
    s->actors[A].self.place = 3;
    s->actors[B].self.place = 1;
    s->actors[C].self.place = s->actors[D].self.place = 2;
    scene_publish(s, "adbc");
    seat(s, "b d c a");
}

/* Steps A until it proposes, while the others come one by one. Returns how long that took. */
static uint64_t gather(scene *s, const char *comers, uint64_t every_ms)
{
    for (uint64_t waited_ms = 0; waited_ms < 100000; waited_ms += 10, s->now_ms += 10) {
        if (*comers && waited_ms % every_ms == 0) scene_publish(s, (char[]){*comers++, '\0'});
        el_facts facts = actor_facts(&s->actors[A], &s->store.view);
        facts.gather_ms = GATHER_MS;
        el_action action = el_membership_step(&s->actors[A].membership, &facts, s->now_ms);
        store_apply(&s->store, &s->actors[A], &action);
        if (action.kind == EL_ACT_PROPOSE) return waited_ms;
    }
    return UINT64_MAX;
}

static void newcomers_share_one_restart_but_a_loss_waits_for_nobody(void **state)
{
    scene *s = *state;
    assert_in_range(gather(s, "abc", 1500), 3000 + GATHER_MS, 3100 + GATHER_MS);
    assert_seats(&s->store.view.generation, "a b c");
    store_remove(&s->store, "b", "died");
    assert_in_range(gather(s, "d", 1), 0, 100);
    assert_seats(&s->store.view.generation, "a c d");
}

static void gathering_ends_at_the_maximum(void **state)
{
    scene *s = *state;
    s->actors[A].membership.nodes.max = 2;
    assert_in_range(gather(s, "ab", 500), 500, 600);
}

static void a_stream_of_newcomers_cannot_put_the_start_off_for_ever(void **state)
{
    assert_in_range(gather(*state, "abcdef", 1900), 5 * GATHER_MS, 5 * GATHER_MS + 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scene_test(a_newcomer_restarts_nobody_once_a_node_has_finished_but_a_loss_does),
        scene_test(provisional_settings_are_the_job_s_only_until_a_node_overrules),
        scene_test(nodes_are_ranked_by_their_places_and_then_by_age),
        scene_test(newcomers_share_one_restart_but_a_loss_waits_for_nobody),
        scene_test(gathering_ends_at_the_maximum),
        scene_test(a_stream_of_newcomers_cannot_put_the_start_off_for_ever),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

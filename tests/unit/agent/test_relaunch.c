#include "agent/supervise/relaunch_protocol.h"
#include "rendezvous/seating.h"
#include "scene.h"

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

static void clear(scene *s, const char *names)
{
    el_relaunch_notes notes = {.cleared = s->store.view.generation.token};
    for (const char *name = names; *name; name++)
        el_relaunch_write_notes(&s->actors[*name - 'a'].self, &notes);
    scene_publish(s, names);
}

static el_relaunch_survey look(const scene *s)
{
    return el_relaunch_look(&s->store.view);
}

static void nobody_starts_until_every_member_has_cleared_this_generation(void **state)
{
    scene *s = *state;
    assert_false(look(s).cleared);
    scene_publish(s, "ab");
    seat(s, "a b");
    clear(s, "a");
    assert_false(look(s).cleared);
    assert_string_equal(look(s).awaited->name, "b");
    clear(s, "b");
    assert_true(look(s).cleared);
    assert_string_equal(look(s).first->name, "a");
    scene_publish(s, "c");
    seat(s, "a b c");
    clear(s, "c");
    assert_false(look(s).cleared);
}

static void a_namesake_does_not_answer_for_a_member_that_has_gone(void **state)
{
    scene *s = *state;
    scene_publish(s, "ab");
    seat(s, "a b");
    actor_restart_worker(&s->actors[A]);
    clear(s, "ab");
    assert_false(look(s).cleared);
    assert_null(look(s).first);
}

static void the_job_is_finished_only_once_every_member_is(void **state)
{
    scene *s = *state;
    scene_publish(s, "ab");
    el_token generation = s->actors[A].self.finished = seat(s, "a b");
    clear(s, "ab");
    assert_false(look(s).finished);
    s->actors[B].self.finished = generation;
    scene_publish(s, "b");
    assert_true(look(s).finished);
}

static void the_job_is_stalled_only_if_all_that_still_work_are(void **state)
{
    scene *s = *state;
    scene_publish(s, "abc");
    s->actors[A].self.finished = seat(s, "a b c");
    s->actors[B].self.stalled = true;
    clear(s, "abc");
    assert_false(look(s).stalled);
    s->actors[C].self.stalled = true;
    scene_publish(s, "c");
    assert_true(look(s).stalled);
}

/* Whether A is to blame. */
static bool blames(scene *s, el_failure a, el_failure b)
{
    el_relaunch_write_notes(&s->actors[A].self, &(el_relaunch_notes){.failure = a});
    el_relaunch_write_notes(&s->actors[B].self, &(el_relaunch_notes){.failure = b});
    scene_publish(s, "ab");
    return el_relaunch_is_to_blame(&s->store.view, &s->actors[A].self);
}

static void a_kill_is_blamed_first_and_then_the_earliest_failure(void **state)
{
    scene *s = *state;
    assert_true(blames(s, (el_failure){3, 10, false}, (el_failure){0}));
    assert_true(blames(s, (el_failure){3, 10, false}, (el_failure){3, 20, false}));
    assert_false(blames(s, (el_failure){3, 20, false}, (el_failure){3, 10, false}));
    assert_true(blames(s, (el_failure){3, 20, true}, (el_failure){3, 10, false}));
    assert_false(blames(s, (el_failure){3, 10, false}, (el_failure){3, 20, true}));
    assert_true(blames(s, (el_failure){3, 20, false}, (el_failure){2, 10, true}));
    assert_false(blames(s, (el_failure){3, 10, true}, (el_failure){4, 20, false}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scene_test(nobody_starts_until_every_member_has_cleared_this_generation),
        scene_test(a_namesake_does_not_answer_for_a_member_that_has_gone),
        scene_test(the_job_is_finished_only_once_every_member_is),
        scene_test(the_job_is_stalled_only_if_all_that_still_work_are),
        scene_test(a_kill_is_blamed_first_and_then_the_earliest_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

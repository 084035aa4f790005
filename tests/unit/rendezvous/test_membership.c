#include "scene.h"

static el_action decide(scene *s, size_t who)
{
    actor *a = &s->actors[who];
    el_facts facts = actor_facts(a, &s->store.view);
    return el_membership_step(&a->membership, &facts, s->now_ms);
}

/* Steps one machine, and carries out its action. */
static el_action_kind step(scene *s, size_t who)
{
    el_action action = decide(s, who);
    store_apply(&s->store, &s->actors[who], &action);
    return action.kind;
}

#define expect(s, who, kind) assert_int_equal(step(s, who), kind)

/* Lets time pass until the agent does something, which must be `kind`. Returns how much. */
static uint64_t delay_before(scene *s, size_t who, el_action_kind kind)
{
    uint64_t start_ms = s->now_ms;
    el_action_kind done;
    while ((done = step(s, who)) == EL_ACT_NONE && s->now_ms < start_ms + 100000)
        s->now_ms += 10;
    assert_int_equal(done, kind);
    return s->now_ms - start_ms;
}

/* Registers the first `count` agents, and has them adopt a generation. */
static void form(scene *s, size_t count)
{
    for (size_t i = 0; i < count; i++)
        expect(s, i, EL_ACT_PUBLISH);
    expect(s, A, EL_ACT_PROPOSE);
    for (size_t i = 0; i < count; i++) {
        expect(s, i, EL_ACT_ADOPT);
        expect(s, i, EL_ACT_NONE);
    }
}

static void judge(scene *s, size_t who, const char *name, const char *why_gone)
{
    s->actors[who].verdicts[0] = verdict_of(el_view_node(&s->store.view, name), why_gone);
}

/* Makes agent B a second process under A's name. */
static void make_namesake(scene *s)
{
    actor_deinit(&s->actors[B]);
    actor_init(&s->actors[B], "a", (el_range){1, 8});
}

static void a_change_to_a_node_is_published_once_and_keeps_its_seniority(void **state)
{
    scene *s = *state;
    form(s, 2);
    s->actors[A].self.version++;
    expect(s, A, EL_ACT_PUBLISH);
    expect(s, A, EL_ACT_NONE);
    assert_seats(&s->store.view.generation, "a b");
}

static void an_agent_that_cannot_write_still_adopts(void **state)
{
    scene *s = *state;
    form(s, 1);
    actor *b = &s->actors[B];
    el_facts facts = actor_facts(b, &s->store.view);
    facts.can_write = false;
    assert_int_equal(el_membership_step(&b->membership, &facts, 0).kind, EL_ACT_ADOPT);
    assert_int_equal(el_membership_step(&b->membership, &facts, 0).kind, EL_ACT_NONE);
}

static void a_write_that_was_lost_is_asked_for_again(void **state)
{
    scene *s = *state;
    assert_int_equal(decide(s, A).kind, EL_ACT_PUBLISH);
    expect(s, A, EL_ACT_PUBLISH);
    el_action lost = decide(s, A);
    assert_int_equal(lost.kind, EL_ACT_PROPOSE);
    expect(s, A, EL_ACT_PROPOSE);
    assert_int_not_equal(s->store.view.generation.token, lost.generation.token);
    el_generation_deinit(&lost.generation);
}

static void a_name_is_refused_once_its_holder_proves_alive(void **state)
{
    scene *s = *state;
    make_namesake(s);
    expect(s, A, EL_ACT_PUBLISH);
    expect(s, B, EL_ACT_NONE);
    const el_node *watched[EL_WATCH_LIMIT];
    assert_int_equal(el_membership_watch_list(&s->store.view, &s->actors[B].self, watched), 1);
    assert_int_equal(watched[0]->instance, s->actors[A].self.instance);
    judge(s, B, "a", NULL);
    expect(s, B, EL_ACT_NAME_TAKEN);
}

static void a_dead_holders_name_is_taken_over(void **state)
{
    scene *s = *state;
    make_namesake(s);
    expect(s, A, EL_ACT_PUBLISH);
    judge(s, B, "a", "died");
    expect(s, B, EL_ACT_REMOVE);
    expect(s, B, EL_ACT_PUBLISH);
    expect(s, B, EL_ACT_PROPOSE);
    assert_int_equal(el_generation_rank(&s->store.view.generation, s->actors[B].workers[0].worker),
                     0);
}

static void an_evicted_node_learns_why_and_rejoins_past_the_old_verdict(void **state)
{
    scene *s = *state;
    form(s, 2);
    judge(s, A, "b", "went silent");
    expect(s, A, EL_ACT_REMOVE);
    expect(s, A, EL_ACT_PROPOSE);
    assert_string_equal(s->store.view.generation.reason, "node b went silent");
    expect(s, B, EL_ACT_ADOPT);
    el_action action = decide(s, B);
    assert_int_equal(action.kind, EL_ACT_EVICTED);
    assert_string_equal(action.why, "went silent");
    expect(s, B, EL_ACT_PUBLISH);
    expect(s, A, EL_ACT_ADOPT);
    expect(s, A, EL_ACT_PROPOSE);
    assert_seats(&s->store.view.generation, "a b");
}

static uint64_t pause_after_losing_key(scene *s, const char *why)
{
    expect(s, B, EL_ACT_NONE);
    store_remove(&s->store, "b", why);
    expect(s, B, EL_ACT_EVICTED);
    return delay_before(s, B, EL_ACT_PUBLISH);
}

static void repeated_evictions_back_off_up_to_a_limit_and_are_forgiven(void **state)
{
    scene *s = *state;
    form(s, 2);
    const uint64_t pauses_ms[] = {0, 250, 500, 1000, 2000, 4000, 8000, 16000, 16000};
    for (size_t i = 0; i < EL_COUNT(pauses_ms); i++)
        assert_int_equal(pause_after_losing_key(s, "went silent"), pauses_ms[i]);
    s->now_ms += 61000;
    assert_int_equal(pause_after_losing_key(s, "went silent"), 0);
}

static void leases_that_run_out_cause_no_back_off(void **state)
{
    scene *s = *state;
    form(s, 2);
    for (int i = 0; i < 4; i++)
        assert_int_equal(pause_after_losing_key(s, NULL), 0);
}

static void other_settings_are_refused_only_by_a_live_node(void **state)
{
    scene *s = *state;
    form(s, 1);
    actor_change_settings(&s->actors[B]);
    expect(s, B, EL_ACT_ADOPT);
    expect(s, B, EL_ACT_PUBLISH);
    expect(s, B, EL_ACT_NONE);
    judge(s, B, "a", NULL);
    expect(s, B, EL_ACT_OTHER_SETTINGS);
    judge(s, A, "b", NULL);
    expect(s, A, EL_ACT_NONE);

    judge(s, B, "a", "died");
    expect(s, B, EL_ACT_REMOVE);
    expect(s, B, EL_ACT_PROPOSE);
    assert_seats(&s->store.view.generation, "b");
}

static void the_oldest_proposes_at_once_and_the_others_in_turn(void **state)
{
    scene *s = *state;
    scene_publish(s, "abc");
    for (size_t who = A; who <= C; who++) {
        assert_int_equal(delay_before(s, who, EL_ACT_PROPOSE), 150 * who);
        el_view_delete(&s->store.view, EL_KEY_GENERATION);
    }
}

static void a_holder_gives_members_whose_leases_ran_out_time_to_return(void **state)
{
    scene *s = *state;
    form(s, 2);
    scene_hold(s, "ab");
    store_remove(&s->store, "b", NULL);
    assert_int_equal(delay_before(s, A, EL_ACT_PROPOSE), 3000);
}

static void a_newcomer_to_an_emptied_etcd_also_waits_for_the_members(void **state)
{
    scene *s = *state;
    expect(s, A, EL_ACT_PUBLISH);
    s->actors[B].self.seen_generation = 9;
    scene_hold(s, "b");
    assert_int_equal(delay_before(s, A, EL_ACT_PROPOSE), 3000);
}

static void numbers_keep_rising_when_etcd_is_emptied(void **state)
{
    scene *s = *state;
    form(s, 1);
    s->actors[A].self.holds_state = true;
    el_view_clear(&s->store.view);
    expect(s, A, EL_ACT_EVICTED);
    expect(s, A, EL_ACT_PUBLISH);
    s->actors[A].self.seen_generation = 9;
    assert_int_equal(delay_before(s, A, EL_ACT_PROPOSE), 3000);
    assert_int_equal(s->store.view.generation.number, 10);
}

static void each_node_watches_the_next_three_round_the_circle(void **state)
{
    scene *s = *state;
    scene_publish(s, "abcdef");
    const el_node *watched[EL_WATCH_LIMIT];
    assert_int_equal(el_membership_watch_list(&s->store.view, &s->actors[E].self, watched), 3);
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(watched[i]->name[0], "fab"[i]);
}

static void an_earlier_runs_ending_is_ignored(void **state)
{
    scene *s = *state;
    store_put(&s->store, EL_KEY_END, el_ending_to_json(&(el_ending){.token = 5, .failed = true}));
    form(s, 2);
    store_put(&s->store, EL_KEY_END, el_ending_to_json(&(el_ending){.token = 6}));
    expect(s, B, EL_ACT_END);
    expect(s, B, EL_ACT_NONE);
}

static void the_end_of_a_job_with_other_settings_is_not_ours(void **state)
{
    scene *s = *state;
    form(s, 1);
    actor_change_settings(&s->actors[B]);
    expect(s, B, EL_ACT_ADOPT);
    expect(s, B, EL_ACT_PUBLISH);
    store_put(&s->store, EL_KEY_END, el_ending_to_json(&(el_ending){.token = 5}));
    expect(s, B, EL_ACT_NONE);
    expect(s, A, EL_ACT_END);
}

static void nor_is_the_end_of_one_that_left_before_settings_were_compared(void **state)
{
    scene *s = *state;
    assert_int_equal(decide(s, B).kind, EL_ACT_PUBLISH); /* which does not reach etcd */
    store_put(&s->store, EL_KEY_END, el_ending_to_json(&(el_ending){.token = 5}));
    expect(s, B, EL_ACT_PUBLISH);
}

static void a_node_that_is_still_loading_ends_only_with_a_failure(void **state)
{
    scene *s = *state;
    actor_deinit(&s->actors[A]);
    s->actors[A].self.worker_count = 0;
    expect(s, A, EL_ACT_PUBLISH);
    store_put(&s->store, EL_KEY_END, el_ending_to_json(&(el_ending){.token = 5}));
    expect(s, A, EL_ACT_NONE);
    store_put(&s->store, EL_KEY_END, el_ending_to_json(&(el_ending){.token = 6, .failed = true}));
    expect(s, A, EL_ACT_END);
}

static void the_end_is_recorded_before_the_farewell(void **state)
{
    scene *s = *state;
    form(s, 2);
    s->actors[A].ending = (el_ending){.token = 5, .step = 70, .detail = "digest"};
    s->actors[A].farewell = &(el_farewell){EL_DEPARTURE_JOB_ENDED, 0, "finished"};
    expect(s, A, EL_ACT_RECORD_END);
    expect(s, A, EL_ACT_END);
    expect(s, A, EL_ACT_REMOVE);
    expect(s, A, EL_ACT_GONE);
    expect(s, B, EL_ACT_END);
    expect(s, B, EL_ACT_NONE);
    assert_int_equal(s->store.view.ending.step, 70);
    assert_string_equal(s->store.view.ending.detail, "digest");
}

static void the_others_read_a_farewells_kind_and_step(void **state)
{
    scene *s = *state;
    form(s, 2);
    s->actors[A].farewell = &(el_farewell){EL_DEPARTURE_STOPPED_AND_SAVED, 70, "gave up"};
    expect(s, A, EL_ACT_REMOVE);
    const el_farewell *read = &el_view_departure(&s->store.view, "a")->farewell;
    assert_int_equal(read->kind, EL_DEPARTURE_STOPPED_AND_SAVED);
    assert_int_equal(read->step, 70);
    assert_string_equal(read->text, "gave up");
}

static void a_farewell_leaves_a_namesakes_key_alone(void **state)
{
    scene *s = *state;
    make_namesake(s);
    expect(s, A, EL_ACT_PUBLISH);
    s->actors[B].farewell = &(el_farewell){EL_DEPARTURE_GAVE_UP, 0, "was refused"};
    expect(s, B, EL_ACT_GONE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scene_test(a_change_to_a_node_is_published_once_and_keeps_its_seniority),
        scene_test(an_agent_that_cannot_write_still_adopts),
        scene_test(a_write_that_was_lost_is_asked_for_again),
        scene_test(a_name_is_refused_once_its_holder_proves_alive),
        scene_test(a_dead_holders_name_is_taken_over),
        scene_test(an_evicted_node_learns_why_and_rejoins_past_the_old_verdict),
        scene_test(repeated_evictions_back_off_up_to_a_limit_and_are_forgiven),
        scene_test(leases_that_run_out_cause_no_back_off),
        scene_test(other_settings_are_refused_only_by_a_live_node),
        scene_test(the_oldest_proposes_at_once_and_the_others_in_turn),
        scene_test(a_holder_gives_members_whose_leases_ran_out_time_to_return),
        scene_test(a_newcomer_to_an_emptied_etcd_also_waits_for_the_members),
        scene_test(numbers_keep_rising_when_etcd_is_emptied),
        scene_test(each_node_watches_the_next_three_round_the_circle),
        scene_test(an_earlier_runs_ending_is_ignored),
        scene_test(the_end_of_a_job_with_other_settings_is_not_ours),
        scene_test(nor_is_the_end_of_one_that_left_before_settings_were_compared),
        scene_test(a_node_that_is_still_loading_ends_only_with_a_failure),
        scene_test(the_end_is_recorded_before_the_farewell),
        scene_test(the_others_read_a_farewells_kind_and_step),
        scene_test(a_farewell_leaves_a_namesakes_key_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

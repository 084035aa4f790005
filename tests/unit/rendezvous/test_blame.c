#include "rendezvous/seating.h"
#include "scene.h"

/* Seats those holders of state as the present generation. */
static void begin(scene *s, const char *names)
{
    el_generation first;
    scene_hold(s, names);
    assert_true(el_seating_plan(&s->store.view, (el_range){1, 8}, &first));
    first.token = 1;
    store_put(&s->store, EL_KEY_GENERATION, el_generation_to_json(&first));
    el_generation_deinit(&first);
}

/* With `contested`, the accused are alive, and say so. */
static void complain(scene *s, char accuser, const char *accused, bool contested)
{
    el_node *node = &s->actors[accuser - 'a'].self;
    node->complaint = 1;
    for (; *accused; accused++) {
        el_node *other = &s->actors[*accused - 'a'].self;
        node->unreachable[node->unreachable_count++] = other->instance;
        other->contests = contested;
        store_publish(&s->store, other);
    }
    store_publish(&s->store, node);
}

static void expect(const scene *s, const char *seats, const char *reason)
{
    el_generation next;
    assert_true(el_seating_plan(&s->store.view, (el_range){1, 8}, &next));
    assert_seats(&next, seats);
    assert_contains(next.reason, reason);
    el_generation_deinit(&next);
}

static void a_node_that_does_not_answer_goes_whatever_its_rank(void **state)
{
    scene *s = *state;
    begin(s, "ab");
    complain(s, 'b', "a", false);
    assert_true(el_seating_bars_a_member(&s->store.view));
    expect(s, "b", "node a was silent");
}

/* Node d is in as many complaints as any, but on the larger side. */
static void the_larger_side_is_found_from_few_complaints(void **state)
{
    scene *s = *state;
    begin(s, "abcdefgh");
    complain(s, 'a', "d", true);
    complain(s, 'd', "bc", true);
    complain(s, 'e', "a", true);
    complain(s, 'f', "a", true);
    complain(s, 'g', "b", true);
    complain(s, 'h', "c", true);
    expect(s, "d e f g h", "is cut off");
}

static void an_answer_to_an_earlier_complaint_is_none(void **state)
{
    scene *s = *state;
    begin(s, "ab");
    complain(s, 'b', "a", true);
    expect(s, "a", "node b is cut off");
    actor *b = &s->actors[B];
    const el_node *frozen = el_view_node(&s->store.view, "a");
    (void)el_membership_update_complaints(&b->membership, &s->store.view, b->verdicts, &b->self);
    assert_int_equal(b->self.unreachable_count, 0);
    b->verdicts[0] = (el_verdict){
        .instance = frozen->instance, .created = frozen->created, .state = EL_PEER_SILENT};
    (void)el_membership_update_complaints(&b->membership, &s->store.view, b->verdicts, &b->self);
    store_publish(&s->store, &b->self);
    expect(s, "b", "node a was silent");
}

static void a_node_that_has_just_woken_does_not_answer(void **state)
{
    scene *s = *state;
    begin(s, "ab");
    complain(s, 'b', "a", false);
    actor *a = &s->actors[A];
    for (int woken = 1; woken >= 0; woken--) {
        a->self.has_just_woken = woken;
        (void)el_membership_update_complaints(&a->membership, &s->store.view, a->verdicts,
                                              &a->self);
        store_publish(&s->store, &a->self);
        expect(s, woken ? "b" : "a", woken ? "node a was silent" : "node b is cut off");
    }
}

static void a_node_that_hears_nobody_goes_itself(void **state)
{
    scene *s = *state;
    begin(s, "abcd");
    complain(s, 'a', "bcd", true);
    assert_int_equal(el_seating_ready_nodes(&s->store.view), 3);
    expect(s, "b c d", "node a is cut off from node");
}

static void nobody_goes_for_the_sake_of_a_node_in_quarantine(void **state)
{
    scene *s = *state;
    begin(s, "a");
    s->actors[B].self.quarantine.id = 1;
    scene_hold(s, "b");
    complain(s, 'c', "b", true);
    expect(s, "a c", "node c joined");
}

static void of_one_cut_link_the_younger_end_goes(void **state)
{
    scene *s = *state;
    begin(s, "abc");
    complain(s, 'b', "a", true);
    expect(s, "a c", "node b is cut off from node a");
    complain(s, 'a', "b", true);
    expect(s, "a c", "node b is cut off from node a");
}

static void newcomers_do_not_outvote_a_holder(void **state)
{
    scene *s = *state;
    begin(s, "a");
    scene_publish(s, "bc");
    complain(s, 'b', "a", true);
    complain(s, 'c', "a", true);
    expect(s, "", "");
}

static void a_node_is_not_barred_for_one_that_goes_anyway(void **state)
{
    scene *s = *state;
    begin(s, "abc");
    scene_publish(s, "d");
    complain(s, 'a', "bcd", true);
    expect(s, "b c d", "node d joined");
}

static void a_node_that_could_not_train_has_no_say(void **state)
{
    scene *s = *state;
    begin(s, "ab");
    actor_change_settings(&s->actors[C]);
    scene_publish(s, "c");
    complain(s, 'c', "ab", false);
    expect(s, "", "");
}

static void only_a_first_death_removes_a_key(void **state)
{
    scene *s = *state;
    begin(s, "ab");
    actor *a = &s->actors[A];
    a->membership.adopted = 1;
    s->actors[B].self.survivor = true;
    scene_publish(s, "b");
    a->verdicts[0] = verdict_of(el_view_node(&s->store.view, "b"), "died");
    el_facts facts = actor_facts(a, &s->store.view);
    assert_int_equal(el_membership_step(&a->membership, &facts, 1).kind, EL_ACT_NONE);
    assert_true(
        el_membership_update_complaints(&a->membership, &s->store.view, a->verdicts, &a->self));
    assert_int_equal(a->self.unreachable_count, 1);
    assert_false(
        el_membership_update_complaints(&a->membership, &s->store.view, a->verdicts, &a->self));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scene_test(a_node_that_does_not_answer_goes_whatever_its_rank),
        scene_test(an_answer_to_an_earlier_complaint_is_none),
        scene_test(the_larger_side_is_found_from_few_complaints),
        scene_test(a_node_that_has_just_woken_does_not_answer),
        scene_test(a_node_that_hears_nobody_goes_itself),
        scene_test(nobody_goes_for_the_sake_of_a_node_in_quarantine),
        scene_test(of_one_cut_link_the_younger_end_goes),
        scene_test(newcomers_do_not_outvote_a_holder),
        scene_test(a_node_is_not_barred_for_one_that_goes_anyway),
        scene_test(a_node_that_could_not_train_has_no_say),
        scene_test(only_a_first_death_removes_a_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

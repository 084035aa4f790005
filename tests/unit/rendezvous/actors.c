#include "actors.h"

#include "common/base/text.h"

void actor_init(actor *a, const char *name, el_range nodes)
{
    const el_address address = {"127.0.0.1", 1};
    *a = (actor){.self = {.instance = el_token_create(),
                          .address = address,
                          .workers = a->workers,
                          .worker_count = 1,
                          .settings = json_pack("{s:i}", "seed", 0)},
                 .membership = {.nodes = nodes, .seed = (uint64_t)el_token_create()}};
    el_copy(a->self.name, sizeof a->self.name, name);
    for (size_t i = 0; i < EL_COUNT(a->workers); i++) {
        a->workers[i] = (el_seat){.worker = el_token_create(), .address = address};
        el_copy(a->workers[i].node, sizeof a->workers[i].node, name);
    }
}

void actor_deinit(actor *a)
{
    json_decref(a->self.settings);
    a->self.settings = NULL;
}

void actor_change_settings(actor *a)
{
    json_decref(a->self.settings);
    a->self.settings = json_pack("{s:i}", "seed", 1);
    a->self.version++;
}

void actor_restart_worker(actor *a)
{
    a->workers[0].worker = el_token_create();
    a->self.holds_state = false;
    a->self.version++;
}

const el_farewell drained = {EL_DEPARTURE_DRAINED, 0, "was drained"};

el_verdict verdict_of(const el_node *node, const char *why)
{
    EL_ASSERT(node);
    el_verdict verdict = {.instance = node->instance,
                          .created = node->created,
                          .state = why ? EL_PEER_GONE : EL_PEER_ALIVE};
    if (why) el_copy(verdict.why, sizeof verdict.why, why);
    return verdict;
}

el_facts actor_facts(const actor *a, const el_view *view)
{
    return (el_facts){.view = view,
                      .can_write = true,
                      .self = &a->self,
                      .verdicts = a->verdicts,
                      .ending = &a->ending,
                      .farewell = a->farewell};
}

static void put(store *s, const char *key, json_t *value, int64_t created)
{
    s->revision++;
    assert_true(el_view_put(&s->view, key, value, created ? created : s->revision, s->revision));
    json_decref(value);
}

void store_put(store *s, const char *key, json_t *value)
{
    put(s, key, value, 0);
}

void store_publish(store *s, const el_node *node)
{
    char key[2 * EL_NAME_BYTES];
    el_format(key, sizeof key, EL_KEY_NODES "%s", node->name);
    const el_node *known = el_view_node(&s->view, node->name);
    put(s, key, el_node_to_json(node), known ? known->created : 0);
}

void store_depart(store *s, const char *name, const el_farewell *farewell)
{
    char key[2 * EL_NAME_BYTES];
    el_format(key, sizeof key, EL_KEY_NODES "%s", name);
    if (farewell) store_put(s, EL_KEY_DEPARTURE, el_departure_to_json(name, farewell));
    el_view_delete(&s->view, key);
}

void store_remove(store *s, const char *name, const char *why)
{
    el_farewell lost = el_farewell_of(EL_DEPARTURE_LOST, "%s", why ? why : "");
    store_depart(s, name, why ? &lost : NULL);
}

void store_apply(store *s, const actor *a, el_action *action)
{
    if (action->kind == EL_ACT_PUBLISH) store_publish(s, &a->self);
    if (action->kind == EL_ACT_REMOVE) {
        el_facts facts = actor_facts(a, &s->view);
        el_farewell farewell = el_membership_farewell(action, &facts);
        store_depart(s, action->node->name, &farewell);
    }
    if (action->kind == EL_ACT_RECORD_END) store_put(s, EL_KEY_END, el_ending_to_json(&a->ending));
    if (action->kind == EL_ACT_PROPOSE)
        store_put(s, EL_KEY_GENERATION, el_generation_to_json(&action->generation));
    el_generation_deinit(&action->generation);
}

void assert_seats(const el_generation *generation, const char *expected)
{
    char text[256] = "";
    for (size_t i = 0; i < generation->world; i++)
        el_append(text, sizeof text, "%s%s", i ? " " : "", generation->seats[i].node);
    if (generation->waiting) el_append(text, sizeof text, " (waiting)");
    assert_string_equal(text, expected);
}

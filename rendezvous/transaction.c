#include "rendezvous/transaction.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "rendezvous/base64.h"

static json_t *key(const el_prefix *prefix, const char *kind, const char *name)
{
    char text[sizeof prefix->text + 2 * (size_t)EL_NAME_BYTES];
    el_format(text, sizeof text, "%s%s%s", prefix->text, kind, name);
    return el_base64_encode(text);
}

static json_t *whole_range(const el_prefix *prefix)
{
    el_prefix end = *prefix;
    end.text[strlen(end.text) - 1]++;
    return json_pack("{s:o, s:o}", "key", key(prefix, "", ""), "range_end", key(&end, "", ""));
}

static json_t *read_all(const el_prefix *prefix)
{
    return json_pack("{s:o}", "request_range", whole_range(prefix));
}

/* Releases `value`. A lease of 0 is none. */
static json_t *put(json_t *name, json_t *value, int64_t lease)
{
    char *text = value ? json_dumps(value, JSON_COMPACT) : NULL;
    json_decref(value);
    json_t *request = json_pack("{s:{s:o, s:o, s:I}}", "request_put", "key", name, "value",
                                el_base64_encode(text), "lease", (json_int_t)lease);
    free(text);
    return request;
}

/* Holds while the key is the one in the view, or is absent if `node` is NULL. */
static json_t *is_registration(const el_prefix *prefix, const char *name, const el_node *node)
{
    return json_pack("{s:o, s:s, s:I}", "key", key(prefix, EL_KEY_NODES, name), "target", "CREATE",
                     "create_revision", (json_int_t)(node ? node->created : 0));
}

static json_t *is_unchanged(const el_prefix *prefix, const char *name, int64_t revision)
{
    return json_pack("{s:o, s:s, s:I}", "key", key(prefix, name, ""), "target", "MOD",
                     "mod_revision", (json_int_t)revision);
}

static json_t *is_generation(const el_prefix *prefix, const el_view *view)
{
    return is_unchanged(prefix, EL_KEY_GENERATION, view->generation_revision);
}

json_t *el_transaction_read(const el_prefix *prefix)
{
    return json_pack("{s:[o]}", "success", read_all(prefix));
}

/* These release `condition` and `operation`, and return false if either is NULL. */
static bool require(json_t *transaction, json_t *condition)
{
    return json_array_append_new(json_object_get(transaction, "compare"), condition) == 0;
}

static bool perform(json_t *transaction, json_t *operation)
{
    return json_array_append_new(json_object_get(transaction, "success"), operation) == 0;
}

static json_t *delete_key(json_t *name)
{
    return json_pack("{s:{s:o}}", "request_delete_range", "key", name);
}

json_t *el_transaction_set(const el_prefix *prefix, const char *name, json_t *value, int64_t lease)
{
    json_t *named = key(prefix, name, "");
    return json_pack("{s:[o, o]}", "success",
                     value ? put(named, json_incref(value), lease) : delete_key(named),
                     read_all(prefix));
}

json_t *el_transaction_swap(const el_prefix *prefix, const char *name, json_t *value,
                            int64_t revision)
{
    return json_pack("{s:[o], s:[o, o], s:[o]}", "compare", is_unchanged(prefix, name, revision),
                     "success", put(key(prefix, name, ""), json_incref(value), 0), read_all(prefix),
                     "failure", read_all(prefix));
}

static bool add_action(json_t *t, const el_prefix *prefix, const el_action *action,
                       const el_facts *facts, int64_t lease)
{
    const el_node *self = facts->self;
    if (action->kind == EL_ACT_PUBLISH)
        return perform(t, put(key(prefix, EL_KEY_NODES, self->name), el_node_to_json(self), lease));
    if (action->kind == EL_ACT_RECORD_END)
        return perform(t, put(key(prefix, EL_KEY_END, ""), el_ending_to_json(facts->ending), 0));
    if (action->kind == EL_ACT_PROPOSE)
        return require(t, is_generation(prefix, facts->view)) &&
               perform(t, put(key(prefix, EL_KEY_GENERATION, ""),
                              el_generation_to_json(&action->generation), 0));
    el_farewell farewell = el_membership_farewell(action, facts);
    const char *name = action->node->name;
    return require(t, is_registration(prefix, name, action->node)) &&
           perform(t, delete_key(key(prefix, EL_KEY_NODES, name))) &&
           perform(
               t, put(key(prefix, EL_KEY_DEPARTURE, ""), el_departure_to_json(name, &farewell), 0));
}

json_t *el_transaction_write(const el_prefix *prefix, const el_action *action,
                             const el_facts *facts, int64_t lease)
{
    /* Every write is fenced by the key under our name, so an evicted agent changes nothing. */
    const char *name = facts->self->name;
    json_t *t = json_pack("{s:[o], s:[], s:[o]}", "compare",
                          is_registration(prefix, name, el_view_node(facts->view, name)), "success",
                          "failure", read_all(prefix));
    if (t && add_action(t, prefix, action, facts, lease) && perform(t, read_all(prefix))) return t;
    json_decref(t);
    return NULL;
}

const json_t *el_transaction_keys(const json_t *reply)
{
    const json_t *responses = json_object_get(reply, "responses");
    const json_t *last = json_array_get(responses, json_array_size(responses) - 1);
    return json_object_get(json_object_get(last, "response_range"), "kvs");
}

json_t *el_watch_request(const el_prefix *prefix, int64_t start_revision)
{
    json_t *request = whole_range(prefix);
    if (json_object_set_new(request, "start_revision", json_integer(start_revision)) == 0)
        return json_pack("{s:o}", "create_request", request);
    json_decref(request);
    return NULL;
}

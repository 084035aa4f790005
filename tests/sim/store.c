/* What etcd holds, and as much of its JSON gateway as the agent uses. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/json.h"
#include "common/base/text.h"
#include "rendezvous/base64.h"
#include "rendezvous/view.h"
#include "sim.h"

typedef struct lease {
    struct lease *next;
    int64_t id; /* 0 once it has ended */
    int64_t seconds;
    uint64_t until_us;
    size_t node;
} lease;

typedef struct {
    json_t *name, *kv;
    int64_t created, modified, lease;
} key;

static struct {
    key keys[SIM_NODE_LIMIT + 4];
    size_t count;
    lease *leases;
    int64_t revision;
    json_t *history; /* by revision, from 2 */
    json_t *events;  /* of the revision that is being made */
    int64_t generation_number;
} store;

void sim_store_reset(void)
{
    memset(&store, 0, sizeof store);
    store.revision = 1;
    store.history = sim_keep(json_array());
}

void sim_store_empty(void)
{
    for (lease *l = store.leases; l; l = l->next)
        l->id = 0;
    sim_store_reset();
}

int64_t sim_store_revision(void)
{
    return store.revision;
}

json_t *sim_store_events(int64_t revision)
{
    return json_array_get(store.history, (size_t)revision - 2);
}

/* The gateway sends 64-bit numbers as strings. */
static json_t *number(int64_t value)
{
    char text[24];
    char *first = text + sizeof text;
    do
        *--first = (char)('0' + value % 10);
    while ((value /= 10) > 0);
    return json_stringn_nocheck(first, (size_t)(text + sizeof text - first));
}

static void record(json_t *event)
{
    if (!store.events) store.events = json_array();
    EL_ASSERT(json_array_append_new(store.events, event) == 0);
}

static void close_revision(void)
{
    if (!store.events) return;
    EL_ASSERT(json_array_append_new(store.history, json_pack("{s:o}", "events", store.events)) ==
              0);
    store.events = NULL;
    store.revision++;
    sim_gateway_notify();
}

static key *find_key(const json_t *request)
{
    const json_t *name = json_object_get(request, "key");
    for (size_t i = 0; i < store.count; i++)
        if (json_equal(store.keys[i].name, name)) return &store.keys[i];
    return NULL;
}

static void erase(key *k)
{
    if (!k) return;
    if (sim.tracing) {
        char *name = el_base64_decode(json_string_value(k->name));
        sim_trace("etcd deletes %s", name ? name : "a key");
        free(name);
    }
    record(json_pack("{s:s, s:{s:O, s:o}}", "type", "DELETE", "kv", "key", k->name, "mod_revision",
                     number(store.revision + 1)));
    *k = store.keys[--store.count];
}

static void inspect(const json_t *request)
{
    char *name = el_base64_decode(el_json_text(request, "key"));
    char *text = el_base64_decode(el_json_text(request, "value"));
    EL_ASSERT(name && text);
    json_t *value = json_loads(text, 0, NULL);
    if (el_ends_with(name, "/" EL_KEY_GENERATION)) {
        sim_check_swap(value, store.generation_number);
        store.generation_number = el_json_integer(value, "number");
    } else if (json_object_get(value, "workers")) {
        TRACE("etcd puts %s: workers %zu, complaints %zu%s%s, idle step %" PRId64, name,
              json_array_size(json_object_get(value, "workers")),
              json_array_size(json_object_get(value, "unreachable")),
              el_json_flag(value, "holds_state") ? ", holds state" : "",
              el_json_integer(value, "contests") > 0 ? ", contests" : "",
              el_json_integer(value, "idle_step"));
    } else {
        TRACE("etcd puts %s", name);
    }
    json_decref(value);
    free(name);
    free(text);
}

static void put(const json_t *request)
{
    inspect(request);
    key *k = find_key(request);
    if (!k) {
        EL_ASSERT(store.count < EL_COUNT(store.keys));
        k = &store.keys[store.count++];
        k->created = store.revision + 1;
    }
    k->name = json_object_get(request, "key");
    k->modified = store.revision + 1;
    k->lease = el_json_integer(request, "lease");
    k->kv = json_pack("{s:O, s:O, s:o, s:o}", "key", k->name, "value",
                      json_object_get(request, "value"), "create_revision", number(k->created),
                      "mod_revision", number(k->modified));
    record(json_pack("{s:o}", "kv", k->kv));
}

static lease *find_lease(int64_t id)
{
    lease *l = store.leases;
    while (l && l->id != id)
        l = l->next;
    return l;
}

static void end_lease(lease *l)
{
    for (size_t i = store.count; i-- > 0;)
        if (store.keys[i].lease == l->id) erase(&store.keys[i]);
    l->id = 0;
    close_revision();
}

static void check_lease(void *subject, uint64_t detail)
{
    lease *l = subject;
    if (l->id == 0) return;
    if (sim.now_us < l->until_us)
        sim_after(l->until_us - sim.now_us, check_lease, l, 0);
    else
        end_lease(l);
}

bool sim_store_expire_lease(size_t node)
{
    lease *l = store.leases;
    while (l && (l->node != node || l->id == 0))
        l = l->next;
    if (l) end_lease(l);
    return l != NULL;
}

static json_t *renew(lease *l)
{
    if (!l) return json_object();
    l->until_us = sim.now_us + (uint64_t)l->seconds * SECOND;
    return json_pack("{s:o, s:o}", "ID", number(l->id), "TTL", number(l->seconds));
}

static json_t *grant(const json_t *body, size_t node)
{
    lease *l = sim_allocate(sizeof *l);
    *l = (lease){store.leases, el_token_create(), el_json_integer(body, "TTL"), 0, node};
    store.leases = l;
    sim_after((uint64_t)l->seconds * SECOND, check_lease, l, 0);
    return renew(l);
}

static bool holds(const json_t *compare)
{
    const key *k = find_key(compare);
    if (el_same(el_json_text(compare, "target"), "CREATE"))
        return (k ? k->created : 0) == el_json_integer(compare, "create_revision");
    EL_ASSERT(el_same(el_json_text(compare, "target"), "MOD"));
    return (k ? k->modified : 0) == el_json_integer(compare, "mod_revision");
}

/* Every transaction ends by reading all keys, and no other response is looked at. */
static json_t *transact(const json_t *body)
{
    size_t i;
    const json_t *item;
    bool succeeded = true;
    json_array_foreach (json_object_get(body, "compare"), i, item)
        succeeded &= holds(item);
    const json_t *operations = json_object_get(body, succeeded ? "success" : "failure");
    json_array_foreach (operations, i, item) {
        int64_t id = el_json_integer(json_object_get(item, "request_put"), "lease");
        if (id != 0 && !find_lease(id)) return NULL;
    }
    json_array_foreach (operations, i, item) {
        const json_t *request = json_object_get(item, "request_put");
        if (request) put(request);
        request = json_object_get(item, "request_delete_range");
        if (request) erase(find_key(request));
    }
    close_revision();
    json_t *kvs = json_array();
    for (i = 0; i < store.count; i++)
        EL_ASSERT(json_array_append(kvs, store.keys[i].kv) == 0);
    return json_pack("{s:{s:o}, s:[{s:{s:o}}]}", "header", "revision", number(store.revision),
                     "responses", "response_range", "kvs", kvs);
}

json_t *sim_store_serve(const char *path, const json_t *body, size_t node)
{
    if (el_same(path, "kv/txn")) return transact(body);
    if (el_same(path, "lease/grant")) return grant(body, node);
    if (el_same(path, "lease/keepalive")) return renew(find_lease(el_json_integer(body, "ID")));
    sim_fail("there is no fake for etcd's %s", path);
}

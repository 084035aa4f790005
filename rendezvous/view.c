#include "rendezvous/view.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/json.h"
#include "common/base/text.h"

static json_t *integers_to_json(const int64_t *values, size_t count)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        if (json_array_append_new(list, json_integer(values[i])) == 0) continue;
        json_decref(list);
        return NULL;
    }
    return list;
}

/* Returns how many it has read. */
static size_t integers_from_json(const json_t *list, int64_t *out, size_t limit)
{
    size_t count = EL_MIN(json_array_size(list), limit);
    for (size_t i = 0; i < count; i++)
        out[i] = json_integer_value(json_array_get(list, i));
    return count;
}

static json_t *notes_to_json(const el_node *node)
{
    size_t count = EL_NOTE_LIMIT;
    while (count > 0 && node->notes[count - 1] == 0)
        count--;
    return integers_to_json(node->notes, count);
}

static json_t *claim_to_json(const el_quarantine_claim *claim)
{
    if (claim->id == 0) return json_null();
    return json_pack("{s:I, s:I, s:I, s:b, s:o}", "id", (json_int_t)claim->id, "seconds",
                     (json_int_t)claim->seconds, "until", (json_int_t)claim->until, "withholds",
                     claim->withholds, "reason", el_json_string(claim->reason));
}

static el_quarantine_claim claim_from_json(const json_t *value)
{
    int64_t seconds = el_json_integer(value, "seconds");
    el_quarantine_claim claim = {.id = el_json_integer(value, "id"),
                                 .seconds = EL_MIN(EL_MAX(seconds, 0), INT32_MAX),
                                 .until = el_json_integer(value, "until"),
                                 .withholds = el_json_flag(value, "withholds")};
    el_copy(claim.reason, sizeof claim.reason, el_json_text(value, "reason"));
    return claim.id != 0 ? claim : (el_quarantine_claim){0};
}

json_t *el_node_to_json(const el_node *node)
{
    return json_pack(
        "{s:I, s:I, s:s, s:i, s:o, s:b, s:I, s:O?, s:I, s:I, s:o, s:s, s:o, s:I, s:I, s:b, s:b, "
        "s:I, s:b, s:b, s:b, s:I, s:o, s:o, s:I, s:o, s:b}",
        "instance", (json_int_t)node->instance, "version", (json_int_t)node->version, "host",
        node->address.host, "port", node->address.port, "workers",
        el_seats_to_json(node->workers, node->worker_count), "holds_state", node->holds_state,
        "idle_step", (json_int_t)node->idle_step, "settings", node->settings, "seen_generation",
        (json_int_t)node->seen_generation, "broken", (json_int_t)node->broken, "news",
        el_json_string(node->news), "news_kind", el_change_name(node->news_kind), "unreachable",
        integers_to_json(node->unreachable, node->unreachable_count), "complaint",
        (json_int_t)node->complaint, "contests", (json_int_t)node->contests, "survivor",
        node->survivor, "stalled", node->stalled, "place", (json_int_t)node->place, "provisional",
        node->provisional, "overrules", node->overrules, "fixed_seats", node->fixed_seats,
        "finished", (json_int_t)node->finished, "notes", notes_to_json(node), "quarantine",
        claim_to_json(&node->quarantine), "stuck", (json_int_t)node->stuck, "fatal_steps",
        el_fatal_steps_to_json(&node->fatal_steps), "keeps_shards", node->keeps_shards);
}

/* One that a reader may raise without overflow. */
static int64_t read_counter(const json_t *value, const char *key)
{
    int64_t counter = el_json_integer(value, key);
    return counter < INT64_MAX / 2 ? counter : 0;
}

static el_node node_from_json(const char *name, const json_t *value, int64_t created)
{
    json_t *settings = json_object_get(value, "settings");
    el_node node = {.created = created,
                    .instance = el_json_integer(value, "instance"),
                    .version = el_json_integer(value, "version"),
                    .address.port = (uint16_t)el_json_integer(value, "port"),
                    .holds_state = el_json_flag(value, "holds_state"),
                    .keeps_shards = el_json_flag(value, "keeps_shards"),
                    .idle_step = el_json_integer(value, "idle_step"),
                    .settings = json_is_object(settings) ? json_incref(settings) : NULL,
                    .seen_generation = read_counter(value, "seen_generation"),
                    .broken = el_json_integer(value, "broken"),
                    .stuck = el_json_integer(value, "stuck"),
                    .news_kind = el_change_kind_in(value, "news_kind"),
                    .complaint = read_counter(value, "complaint"),
                    .contests = read_counter(value, "contests"),
                    .stalled = el_json_flag(value, "stalled"),
                    .survivor = el_json_flag(value, "survivor"),
                    .place = el_json_integer(value, "place"),
                    .provisional = el_json_flag(value, "provisional"),
                    .overrules = el_json_flag(value, "overrules"),
                    .fixed_seats = el_json_flag(value, "fixed_seats"),
                    .finished = el_json_integer(value, "finished")};
    node.quarantine = claim_from_json(json_object_get(value, "quarantine"));
    node.fatal_steps = el_fatal_steps_from_json(json_object_get(value, "fatal_steps"));
    node.unreachable_count = integers_from_json(json_object_get(value, "unreachable"),
                                                node.unreachable, EL_COMPLAINT_LIMIT);
    (void)integers_from_json(json_object_get(value, "notes"), node.notes, EL_NOTE_LIMIT);
    el_copy(node.name, sizeof node.name, name);
    el_copy(node.address.host, sizeof node.address.host, el_json_text(value, "host"));
    el_copy(node.news, sizeof node.news, el_json_text(value, "news"));
    (void)el_seats_from_json(json_object_get(value, "workers"), &node.workers, &node.worker_count);
    return node;
}

const el_node *el_view_node(const el_view *view, const char *name)
{
    for (size_t i = 0; i < view->node_count; i++)
        if (el_same(view->nodes[i].name, name)) return &view->nodes[i];
    return NULL;
}

static bool is_kept_out(const el_view *view, const el_node *node)
{
    if (node->quarantine.id == 0) return false;
    for (size_t i = 0; i < node->worker_count; i++)
        if (el_generation_rank(&view->generation, node->workers[i].worker) >= 0) return false;
    return true;
}

bool el_view_has_holder(const el_view *view, el_token except)
{
    for (size_t i = 0; i < view->node_count; i++) {
        const el_node *node = &view->nodes[i];
        if (node->holds_state && node->instance != except && !is_kept_out(view, node)) return true;
    }
    return false;
}

const el_departure *el_view_departure(const el_view *view, const char *name)
{
    const el_departure *latest = NULL;
    for (size_t i = 0; i < EL_DEPARTURES_KEPT; i++) {
        const el_departure *departure = &view->departures[i];
        if (el_same(departure->node, name) && (!latest || departure->revision > latest->revision))
            latest = departure;
    }
    return latest;
}

static void remove_node(el_view *view, size_t index)
{
    el_node *node = &view->nodes[index];
    free(node->workers);
    json_decref(node->settings);
    memmove(node, node + 1, (--view->node_count - index) * sizeof *node);
}

/* Nearly all nodes have the same, and jansson compares a value with itself at once. */
static void share_settings(const el_view *view, el_node *node)
{
    for (size_t i = 0; node->settings && i < view->node_count; i++) {
        json_t *other = view->nodes[i].settings;
        if (other == node->settings || !json_equal(other, node->settings)) continue;
        json_decref(node->settings);
        node->settings = json_incref(other);
        return;
    }
}

static bool put_node(el_view *view, const char *name, const json_t *value, int64_t created)
{
    el_node *grown = realloc(view->nodes, (view->node_count + 1) * sizeof *grown);
    if (!grown) return false;
    view->nodes = grown;
    size_t at = view->node_count++;
    for (; at > 0 && grown[at - 1].created > created; at--)
        grown[at] = grown[at - 1];
    grown[at] = node_from_json(name, value, created);
    share_settings(view, &grown[at]);
    /* An earlier departure under this name says nothing about how this node may go. */
    for (size_t i = 0; i < EL_DEPARTURES_KEPT; i++) {
        el_departure *departure = &view->departures[i];
        if (el_same(departure->node, name) && departure->revision < created)
            *departure = (el_departure){0};
    }
    return true;
}

static void put_departure(el_view *view, const json_t *value, int64_t revision)
{
    el_departure *oldest = &view->departures[0];
    for (size_t i = 0; i < EL_DEPARTURES_KEPT; i++) {
        if (view->departures[i].revision == revision) return;
        if (view->departures[i].revision < oldest->revision) oldest = &view->departures[i];
    }
    *oldest = el_departure_from_json(value, revision);
}

void el_view_delete(el_view *view, const char *key)
{
    view->changes++;
    if (el_starts_with(key, EL_KEY_NODES)) {
        const el_node *node = el_view_node(view, key + strlen(EL_KEY_NODES));
        if (node) remove_node(view, (size_t)(node - view->nodes));
    } else if (el_same(key, EL_KEY_GENERATION)) {
        el_generation_deinit(&view->generation);
        view->generation_revision = 0;
    } else if (el_same(key, EL_KEY_END)) {
        view->ending = (el_ending){0};
    } else {
        (void)json_object_del(view->mail, key);
    }
}

static bool put_mail(el_view *view, const char *key, const json_t *value, int64_t revision)
{
    if (!view->mail) view->mail = json_object();
    json_t *entry =
        json_pack("{s:I, s:o?}", "revision", (json_int_t)revision, "value", json_deep_copy(value));
    return json_object_set_new_nocheck(view->mail, key, entry) == 0;
}

bool el_view_put(el_view *view, const char *key, const json_t *value, int64_t created,
                 int64_t modified)
{
    el_view_delete(view, key);
    if (el_starts_with(key, EL_KEY_NODES))
        return put_node(view, key + strlen(EL_KEY_NODES), value, created);
    if (el_starts_with(key, EL_KEY_ORDERS) || el_same(key, EL_KEY_STOP) ||
        el_same(key, EL_KEY_RESUMED) || el_same(key, EL_KEY_ANSWER) || el_same(key, EL_KEY_RUN) ||
        el_same(key, EL_KEY_FAULTS))
        return put_mail(view, key, value, modified);
    if (el_same(key, EL_KEY_GENERATION)) {
        (void)el_generation_from_json(value, &view->generation);
        view->generation_revision = modified;
    } else if (el_same(key, EL_KEY_DEPARTURE)) {
        put_departure(view, value, modified);
    } else if (el_same(key, EL_KEY_END)) {
        view->ending_revision = modified;
        view->ending = el_ending_from_json(value);
    }
    return true;
}

void el_view_clear(el_view *view)
{
    while (view->node_count > 0)
        remove_node(view, view->node_count - 1);
    free(view->nodes);
    view->nodes = NULL;
    el_view_delete(view, EL_KEY_GENERATION);
    el_view_delete(view, EL_KEY_END);
    json_decref(view->mail);
    view->mail = NULL;
}

void el_view_forget_departures_after(el_view *view, int64_t revision)
{
    for (size_t i = 0; i < EL_DEPARTURES_KEPT; i++)
        if (view->departures[i].revision > revision) view->departures[i] = (el_departure){0};
}

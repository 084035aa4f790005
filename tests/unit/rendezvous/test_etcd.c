/* The client, and the transactions that a job sends through it, against a real etcd. */
#include "actors.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "rendezvous/base64.h"
#include "rendezvous/transaction.h"
#include "server.h"

static const el_prefix prefix = {"/elastic-train/job/"};

/* Replaces the view by the keys in a transaction's reply. Returns whether it succeeded. */
static bool transact(server *s, json_t *transaction, el_view *view)
{
    json_t *reply = server_call(s, "kv/txn", transaction);
    const json_t *keys = el_transaction_keys(reply);
    el_view_clear(view);
    for (size_t i = 0; i < json_array_size(keys); i++) {
        const json_t *kv = json_array_get(keys, i);
        char *key = el_base64_decode(el_json_text(kv, "key"));
        char *text = el_base64_decode(el_json_text(kv, "value"));
        json_t *value = json_loads(text, 0, NULL);
        assert_true(el_starts_with(key, prefix.text));
        assert_true(el_view_put(view, key + strlen(prefix.text), value,
                                el_etcd_integer(kv, "create_revision"),
                                el_etcd_integer(kv, "mod_revision")));
        json_decref(value);
        free(text);
        free(key);
    }
    bool succeeded = el_json_flag(reply, "succeeded");
    json_decref(reply);
    return succeeded;
}

static json_t *write_of(const actor *a, const el_view *view, el_action action, int64_t lease)
{
    el_facts facts = actor_facts(a, view);
    return el_transaction_write(&prefix, &action, &facts, lease);
}

static json_t *publication(const actor *a, const el_view *view, int64_t lease)
{
    return write_of(a, view, (el_action){.kind = EL_ACT_PUBLISH}, lease);
}

static json_t *proposal(actor *a, const el_view *view)
{
    el_generation alone = {
        .number = 1, .token = el_token_create(), .seats = a->workers, .world = 1};
    return write_of(a, view, (el_action){.kind = EL_ACT_PROPOSE, .generation = alone}, 0);
}

static json_t *removal(const actor *a, const el_view *view, const char *name)
{
    el_action action = {.kind = EL_ACT_REMOVE, .node = el_view_node(view, name), .why = "died"};
    return write_of(a, view, action, 0);
}

static void enrol(server *s, actor *a, const char *name, el_view *view)
{
    actor_init(a, name, (el_range){1, 2});
    actor_deinit(a); /* settings play no part here */
    assert_true(transact(s, publication(a, view, 0), view));
}

static int64_t lease_field(server *s, const char *path, const char *given, int64_t value,
                           const char *wanted)
{
    json_t *reply = server_call(s, path, json_pack("{s:I}", given, (json_int_t)value));
    int64_t field = el_etcd_integer(reply, wanted);
    json_decref(reply);
    return field;
}

static el_etcd_call *open_watch(server *s, int64_t start_revision)
{
    el_error err;
    el_etcd_call *watch;
    assert_ok(el_etcd_call_create(s->client, &watch, &err));
    assert_ok(el_etcd_start(watch, "watch", el_watch_request(&prefix, start_revision), 0, &err));
    el_etcd_result result = await_result(s->client, watch);
    assert_true(el_json_flag(result.reply, "created"));
    json_decref(result.reply);
    return watch;
}

static void expect_event(server *s, el_etcd_call *watch, int64_t revision)
{
    el_etcd_result result = await_result(s->client, watch);
    const json_t *events = json_object_get(result.reply, "events");
    assert_int_equal(json_array_size(events), 1);
    const json_t *kv = json_object_get(json_array_get(events, 0), "kv");
    assert_int_equal(el_etcd_integer(kv, "mod_revision"), revision);
    json_decref(result.reply);
}

static void endpoints_are_checked_without_calling_them(void **unused)
{
    (void)unused;
    el_error err;
    assert_ok(el_etcd_check_endpoints("127.0.0.1:1, https://[::1]:2/ ,http://localhost", &err));
    const char *bad[] = {"", "ftp://localhost", "http://me:secret@localhost", "localhost:port"};
    for (size_t i = 0; i < EL_COUNT(bad); i++) {
        char urls[64];
        el_format(urls, sizeof urls, "localhost:1,%s", bad[i]);
        assert_int_equal(el_etcd_check_endpoints(urls, &err), EL_INVALID);
        assert_contains(err.message, "endpoint 2");
        assert_null(strstr(err.message, "secret"));
    }
}

static void a_key_lives_as_long_as_its_lease(void **state)
{
    server *s = *state;
    el_view view = {0};
    actor a;
    enrol(s, &a, "a", &view);
    int64_t lease = lease_field(s, "lease/grant", "TTL", 60, "ID");
    assert_true(transact(s, publication(&a, &view, lease), &view));
    assert_int_equal(lease_field(s, "lease/keepalive", "ID", lease, "TTL"), 60);

    json_decref(server_call(s, "lease/revoke", json_pack("{s:I}", "ID", (json_int_t)lease)));
    assert_true(transact(s, el_transaction_read(&prefix), &view));
    assert_int_equal(view.node_count, 0);
    assert_int_equal(lease_field(s, "lease/keepalive", "ID", lease, "TTL"), 0);
    el_etcd_result result = server_try(s, "kv/txn", publication(&a, &view, lease));
    assert_true(result.failed);
    assert_int_equal(result.code, EL_ETCD_NOT_FOUND);
    el_view_clear(&view);
}

static void of_two_proposals_from_one_view_the_second_loses_and_sees_the_first(void **state)
{
    server *s = *state;
    el_view view = {0};
    actor a, b;
    enrol(s, &a, "a", &view);
    enrol(s, &b, "b", &view);
    for (int round = 0; round < 2; round++) {
        json_t *second = proposal(&b, &view);
        assert_true(transact(s, proposal(&a, &view), &view));
        assert_false(transact(s, second, &view));
        assert_seats(&view.generation, "a");
    }
    assert_true(transact(s, proposal(&b, &view), &view));
    assert_seats(&view.generation, "b");
    el_view_clear(&view);
}

static void an_evicted_agent_changes_nothing(void **state)
{
    server *s = *state;
    el_view view = {0};
    actor a, b;
    enrol(s, &a, "a", &view);
    enrol(s, &b, "b", &view);
    json_t *stale[] = {proposal(&b, &view), removal(&b, &view, "a"), publication(&b, &view, 0),
                       write_of(&b, &view, (el_action){.kind = EL_ACT_RECORD_END}, 0)};
    assert_true(transact(s, removal(&a, &view, "b"), &view));
    for (size_t i = 0; i < EL_COUNT(stale); i++)
        assert_false(transact(s, stale[i], &view));
    assert_int_equal(view.node_count, 1);
    assert_string_equal(el_view_departure(&view, "b")->farewell.text, "died");
    el_view_clear(&view);
}

static void a_late_eviction_spares_a_node_that_registered_again(void **state)
{
    server *s = *state;
    el_view view = {0};
    actor a, b;
    enrol(s, &a, "a", &view);
    enrol(s, &b, "b", &view);
    json_t *late = removal(&a, &view, "b");
    assert_true(transact(s, removal(&a, &view, "b"), &view));
    enrol(s, &b, "b", &view);
    assert_false(transact(s, late, &view));
    assert_int_equal(view.node_count, 2);
    el_view_clear(&view);
}

static void a_watch_delivers_past_and_new_writes_of_its_own_job(void **state)
{
    server *s = *state;
    int64_t past = server_put(s, "/elastic-train/job/x", "1");
    el_etcd_call *watch = open_watch(s, past);
    expect_event(s, watch, past);
    server_put(s, "/elastic-train/job0/x", "2");
    server_put(s, "/elastic-train/job-2/x", "3");
    expect_event(s, watch, server_put(s, "/elastic-train/job/x", "4"));

    server_kill(s);
    assert_true(await_result(s->client, watch).failed);
    el_etcd_call_destroy(watch);
}

static void a_watch_from_a_compacted_revision_fails(void **state)
{
    server *s = *state;
    int64_t first = server_put(s, "x", "1");
    json_int_t last = server_put(s, "x", "2");
    json_decref(server_call(s, "kv/compaction", json_pack("{s:I}", "revision", last)));
    el_etcd_call *watch = open_watch(s, first);
    el_etcd_result result = await_result(s->client, watch);
    assert_contains(result.why, "cancelled the watch");
    el_etcd_call_destroy(watch);
}

static void after_a_dead_endpoint_calls_go_to_the_next(void **state)
{
    server *s = *state;
    el_error err;
    char urls[128];
    el_format(urls, sizeof urls, "%s,%s", s->dead_url.text, s->url.text);
    assert_ok(el_etcd_set_endpoints(s->client, urls, &err));
    el_etcd_result result = server_try(s, "kv/txn", el_transaction_read(&prefix));
    assert_true(result.failed && result.code == 0);
    assert_contains(result.why, s->dead_url.text);
    server_put(s, "x", "1");
    server_put(s, "x", "2");
    assert_string_equal(el_etcd_local_address(s->client), "127.0.0.1");
}

static void call_with(server *s, const char *path, const char *body)
{
    json_decref(server_call(s, path, json_loads(body, 0, NULL)));
}

/* Setting a password, even to what it was, ends the user's tokens as their expiry would. */
static void a_call_or_a_watch_whose_token_has_ended_is_sent_again(void **state)
{
    server *s = *state;
    el_error err;
    const char *root = "{\"name\": \"root\", \"password\": \"word\"}";
    call_with(s, "auth/user/add", root);
    call_with(s, "auth/role/add", "{\"name\": \"root\"}");
    call_with(s, "auth/user/grant", "{\"user\": \"root\", \"role\": \"root\"}");
    call_with(s, "auth/enable", "{}");
    assert_true(server_try(s, "kv/txn", el_transaction_read(&prefix)).failed);
    assert_contains(el_etcd_refusal(s->client), "--etcd-user");

    el_etcd_access access = {.user = "root", .password = "word"};
    assert_ok(el_etcd_set_access(s->client, &access, &err));
    call_with(s, "auth/user/changepw", root);
    int64_t revision = server_put(s, "/elastic-train/job/x", "1");
    call_with(s, "auth/user/changepw", root);
    el_etcd_call *watch = open_watch(s, revision);
    expect_event(s, watch, revision);
    el_etcd_call_destroy(watch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(endpoints_are_checked_without_calling_them),
        etcd_test(a_key_lives_as_long_as_its_lease),
        etcd_test(of_two_proposals_from_one_view_the_second_loses_and_sees_the_first),
        etcd_test(an_evicted_agent_changes_nothing),
        etcd_test(a_late_eviction_spares_a_node_that_registered_again),
        etcd_test(a_watch_delivers_past_and_new_writes_of_its_own_job),
        etcd_test(a_watch_from_a_compacted_revision_fails),
        etcd_test(a_call_or_a_watch_whose_token_has_ended_is_sent_again),
        etcd_test(after_a_dead_endpoint_calls_go_to_the_next),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

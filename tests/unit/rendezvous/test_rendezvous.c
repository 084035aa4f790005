/* Drivers that find each other through a real etcd. */
#include "actors.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "rendezvous/rendezvous.h"
#include "server.h"

enum { NODE_LIMIT = 3, LONG_LEASE_SECONDS = 600 };

typedef struct {
    actor actor;
    el_rendezvous *driver; /* NULL unless the node is running */
    el_token adopted;
    size_t world;
    size_t told[EL_ACT_OUT_OF_MEMORY]; /* how often it got each kind of action */
} node;

typedef struct {
    el_etcd *client;
    node nodes[NODE_LIMIT];
} cluster;

static void open_cluster(cluster *c, const char *urls)
{
    el_error err;
    *c = (cluster){0};
    assert_ok(el_etcd_create(urls, &c->client, &err));
}

static node *start_node(cluster *c, char name, const char *job_id, int64_t lease_seconds)
{
    el_error err;
    const el_range nodes = {1, NODE_LIMIT};
    node *n = &c->nodes[name - 'a'];
    *n = (node){0};
    actor_init(&n->actor, (char[]){name, '\0'}, nodes);
    assert_ok(el_rendezvous_create(c->client, job_id, nodes, lease_seconds, &n->driver, &err));
    return n;
}

static void kill_node(node *n)
{
    el_rendezvous_destroy(n->driver);
    n->driver = NULL;
    actor_deinit(&n->actor);
}

static void close_cluster(cluster *c)
{
    for (size_t i = 0; i < NODE_LIMIT; i++)
        kill_node(&c->nodes[i]);
    el_etcd_destroy(c->client);
}

static const el_view *view_of(const node *n)
{
    return el_rendezvous_view(n->driver);
}

static void step_node(node *n)
{
    el_error err;
    el_action action;
    assert_ok(el_rendezvous_exchange(n->driver, el_now_ms(), &err));
    if (!view_of(n)) return;
    assert_ok(
        el_rendezvous_step(n->driver, actor_facts(&n->actor, NULL), el_now_ms(), &action, &err));
    n->told[action.kind]++;
    if (action.kind != EL_ACT_ADOPT) return;
    const el_generation *generation = &view_of(n)->generation;
    n->adopted = generation->token;
    n->world = generation->world;
    n->actor.self.seen_generation = generation->number;
    n->actor.self.version++;
}

static void turn(cluster *c, uint64_t deadline_ms, const char *awaited)
{
    el_error err;
    if (el_now_ms() > deadline_ms) fail_msg("waited in vain for %s", awaited);
    assert_ok(el_etcd_wait(c->client, NULL, 0, 5, &err));
    for (size_t i = 0; i < NODE_LIMIT; i++)
        if (c->nodes[i].driver) step_node(&c->nodes[i]);
}

#define run_until(c, condition)                                                                    \
    for (uint64_t deadline_ms = el_now_ms() + PATIENCE_MS; !(condition);)                          \
    turn(c, deadline_ms, #condition)

static bool agree(const node *a, const node *b, size_t world)
{
    return a->adopted == b->adopted && a->world == world;
}

static void leave(cluster *c, node *n, const char *why)
{
    el_farewell farewell = el_farewell_of(EL_DEPARTURE_LEFT, "%s", why);
    n->actor.farewell = &farewell;
    run_until(c, n->told[EL_ACT_GONE] > 0);
    n->actor.farewell = NULL;
    kill_node(n);
}

static void nodes_agree_as_others_come_and_go(void **state)
{
    cluster c;
    open_cluster(&c, ((server *)*state)->url.text);
    node *a = start_node(&c, 'a', "job", LONG_LEASE_SECONDS);
    node *b = start_node(&c, 'b', "job", LONG_LEASE_SECONDS);
    run_until(&c, agree(a, b, 2));
    node *late = start_node(&c, 'c', "job", LONG_LEASE_SECONDS);
    run_until(&c, agree(a, b, 3) && agree(a, late, 3));
    leave(&c, a, "was drained");
    run_until(&c, agree(b, late, 2));
    assert_string_equal(view_of(late)->generation.reason, "node a was drained");
    close_cluster(&c);
}

static void jobs_do_not_see_each_other(void **state)
{
    cluster c;
    open_cluster(&c, ((server *)*state)->url.text);
    node *a = start_node(&c, 'a', "job", LONG_LEASE_SECONDS);
    node *b = start_node(&c, 'b', "job2", LONG_LEASE_SECONDS);
    run_until(&c, a->adopted && b->adopted);
    assert_true(view_of(a)->node_count == 1 && view_of(b)->node_count == 1);
    close_cluster(&c);
}

static void a_dead_nodes_lease_runs_out_while_a_live_one_is_renewed(void **state)
{
    cluster c;
    open_cluster(&c, ((server *)*state)->url.text);
    node *a = start_node(&c, 'a', "job", 2);
    run_until(&c, a->world == 1);
    node *b = start_node(&c, 'b', "job", 3);
    run_until(&c, agree(a, b, 2));
    kill_node(b);
    run_until(&c, a->world == 1);
    assert_string_equal(view_of(a)->generation.reason,
                        "node b let its lease run out: it is down, or cannot reach etcd");
    assert_int_equal(a->told[EL_ACT_EVICTED], 0);
    close_cluster(&c);
}

static void the_watch_brings_news_without_a_read(void **state)
{
    cluster c;
    open_cluster(&c, ((server *)*state)->url.text);
    node *a = start_node(&c, 'a', "job", LONG_LEASE_SECONDS);
    run_until(&c, a->world == 1 && view_of(a)->nodes[0].version == a->actor.self.version);
    uint64_t ticket = el_rendezvous_request_read(a->driver);
    assert_false(el_rendezvous_served(a->driver, ticket));
    run_until(&c, el_rendezvous_served(a->driver, ticket));

    server_put(*state, "/elastic-train/job/end", "{\"token\": 5, \"outcome\": \"finished\"}");
    run_until(&c, a->told[EL_ACT_END] == 1);
    assert_false(el_rendezvous_served(a->driver, ticket + 1));
    close_cluster(&c);
}

static void a_dead_first_endpoint_is_passed_over(void **state)
{
    const server *s = *state;
    char urls[128];
    el_format(urls, sizeof urls, "%s,%s", s->dead_url.text, s->url.text);
    cluster c;
    open_cluster(&c, urls);
    node *a = start_node(&c, 'a', "job", LONG_LEASE_SECONDS);
    run_until(&c, a->world == 1 && !el_rendezvous_trouble(a->driver));
    close_cluster(&c);
}

static void the_view_outlasts_etcd_and_an_empty_one_is_filled_again(void **state)
{
    server *s = *state;
    cluster c;
    open_cluster(&c, s->url.text);
    node *a = start_node(&c, 'a', "job", LONG_LEASE_SECONDS);
    node *b = start_node(&c, 'b', "job", LONG_LEASE_SECONDS);
    run_until(&c, agree(a, b, 2));
    int64_t number = view_of(a)->generation.number;

    server_kill(s);
    run_until(&c, el_rendezvous_trouble(a->driver) && el_rendezvous_trouble(b->driver));
    assert_contains(el_rendezvous_trouble(a->driver), s->url.text);
    assert_int_equal(view_of(a)->generation.world, 2);

    server_start(s);
    run_until(&c, agree(a, b, 2) && view_of(a)->generation.number > number);
    run_until(&c, !el_rendezvous_trouble(a->driver));
    assert_true(a->told[EL_ACT_EVICTED] == 1 && b->told[EL_ACT_EVICTED] == 1);
    close_cluster(&c);
}

static void departures_from_before_etcd_was_emptied_do_not_hide_later_ones(void **state)
{
    server *s = *state;
    for (int i = 0; i < 50; i++)
        server_put(s, "other", "raises the revision");
    cluster c;
    open_cluster(&c, s->url.text);
    node *a = start_node(&c, 'a', "job", LONG_LEASE_SECONDS);
    const char *reasons[] = {"left the first time", "left the second time"};
    for (size_t i = 0; i < EL_COUNT(reasons); i++) {
        node *b = start_node(&c, 'b', "job", LONG_LEASE_SECONDS);
        run_until(&c, agree(a, b, 2));
        leave(&c, b, reasons[i]);
        run_until(&c, a->world == 1);
        assert_contains(view_of(a)->generation.reason, reasons[i]);
        server_kill(s);
        server_start(s);
    }
    close_cluster(&c);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        etcd_test(nodes_agree_as_others_come_and_go),
        etcd_test(jobs_do_not_see_each_other),
        etcd_test(a_dead_nodes_lease_runs_out_while_a_live_one_is_renewed),
        etcd_test(the_watch_brings_news_without_a_read),
        etcd_test(a_dead_first_endpoint_is_passed_over),
        etcd_test(the_view_outlasts_etcd_and_an_empty_one_is_filled_again),
        etcd_test(departures_from_before_etcd_was_emptied_do_not_hide_later_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include <stdlib.h>

#include "agent/heartbeats.h"
#include "common/base/clock.h"
#include "support.h"

enum { TIMEOUT_MS = 600000 };

typedef struct {
    el_heartbeats watcher, watched;
} pair;

static void serve_until_watchers(pair *p, size_t count)
{
    uint64_t deadline_ms = el_now_ms() + 60000;
    while (p->watched.watcher_count != count || !p->watcher.watches[EL_WATCH_LIMIT - 1].answered) {
        assert_true(el_now_ms() < deadline_ms);
        el_heartbeats_service(&p->watcher, (el_turn){.now_ms = el_now_ms()});
        el_heartbeats_service(&p->watched, (el_turn){.now_ms = el_now_ms()});
        assert_true(p->watcher.verdicts[EL_WATCH_LIMIT - 1].state < EL_PEER_SILENT);
        el_sleep_seconds(0.001);
    }
}

static void a_new_secret_replaces_every_connection_and_kills_nobody(void **state)
{
    (void)state;
    pair *p = calloc(1, sizeof *p);
    assert_non_null(p);
    const el_secret zeros = {0};
    const el_secret secret = {{1}};
    el_error err;
    el_address address;
    el_node node = {.instance = 2};
    el_heartbeats_init(&p->watcher, 1, TIMEOUT_MS);
    el_heartbeats_init(&p->watched, node.instance, TIMEOUT_MS);
    assert_int_equal(el_heartbeats_listen(&p->watcher, "127.0.0.1", &zeros, &address, &err), EL_OK);
    assert_int_equal(el_heartbeats_listen(&p->watched, "127.0.0.1", &zeros, &node.address, &err),
                     EL_OK);
    el_heartbeats_watch(&p->watcher, &(const el_node *){&node}, 1, el_now_ms());
    serve_until_watchers(p, 1);

    const el_watch *watch = &p->watcher.watches[EL_WATCH_LIMIT - 1];
    el_heartbeats_change_secret(&p->watched, &secret);
    assert_int_equal(p->watched.watcher_count, 1);
    el_heartbeats_change_secret(&p->watcher, &secret);
    assert_false(watch->answered);
    el_heartbeats_drop_outdated(&p->watched);
    assert_int_equal(p->watched.watcher_count, 0);
    serve_until_watchers(p, 1);

    el_heartbeats_change_secret(&p->watcher, &secret);
    el_heartbeats_drop_outdated(&p->watched);
    assert_true(watch->answered);
    assert_int_equal(p->watched.watcher_count, 1);
    el_heartbeats_deinit(&p->watcher);
    el_heartbeats_deinit(&p->watched);
    free(p);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_new_secret_replaces_every_connection_and_kills_nobody)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

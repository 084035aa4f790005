#include "server.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include "common/base/clock.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "rendezvous/base64.h"

static void hold_dead_port(server *s)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    s->dead_fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    EL_ASSERT(s->dead_fd >= 0);
    assert_int_equal(bind(s->dead_fd, (struct sockaddr *)&address, length), 0);
    assert_int_equal(getsockname(s->dead_fd, (struct sockaddr *)&address, &length), 0);
    el_format(s->dead_url.text, sizeof s->dead_url.text, "http://127.0.0.1:%d",
              ntohs(address.sin_port));
}

int make_server(void **state)
{
    el_error err;
    server *s = *state = calloc(1, sizeof *s);
    if (!s || make_test_folder(&s->folder) != 0) return -1;
    hold_dead_port(s);
    assert_ok(el_etcd_check_installed(&err));
    assert_ok(el_etcd_pick_url(&s->url, &err));
    assert_ok(el_etcd_create(s->url.text, &s->client, &err));
    assert_ok(el_etcd_call_create(s->client, &s->call, &err));
    server_start(s);
    return 0;
}

int remove_server(void **state)
{
    server *s = *state;
    server_kill(s);
    el_etcd_call_destroy(s->call);
    el_etcd_destroy(s->client);
    el_close(&s->dead_fd);
    int outcome = remove_test_folder(&s->folder);
    free(s);
    return outcome;
}

void server_kill(server *s)
{
    if (s->pid > 0) el_kill_and_reap(s->pid);
    s->pid = 0;
}

void server_start(server *s)
{
    el_error err;
    el_path data, log;
    assert_ok(el_path_join(&data, s->folder, "data", &err));
    assert_ok(el_path_join(&log, s->folder, "etcd.log", &err));
    assert_ok(el_etcd_spawn(s->url.text, data.text, log.text, &s->pid, &err));
    for (uint64_t deadline_ms = el_now_ms() + PATIENCE_MS;;) {
        el_etcd_result result = server_try(s, "kv/txn", json_object());
        json_decref(result.reply);
        if (!result.failed) return;
        if (el_now_ms() > deadline_ms) fail_msg("%s", result.why);
        assert_ok(el_etcd_wait(s->client, NULL, 0, 10, &err));
    }
}

el_etcd_result await_result(el_etcd *client, el_etcd_call *call)
{
    el_error err;
    el_etcd_result result;
    for (uint64_t deadline_ms = el_now_ms() + PATIENCE_MS; !el_etcd_take(call, &result);) {
        assert_true(el_now_ms() < deadline_ms);
        assert_ok(el_etcd_wait(client, NULL, 0, 100, &err));
    }
    return result;
}

el_etcd_result server_try(server *s, const char *path, json_t *body)
{
    el_error err;
    assert_ok(el_etcd_start(s->call, path, body, PATIENCE_MS / 2, &err));
    return await_result(s->client, s->call);
}

json_t *server_call(server *s, const char *path, json_t *body)
{
    el_etcd_result result = server_try(s, path, body);
    if (result.failed) fail_msg("%s", result.why);
    return result.reply;
}

int64_t server_put(server *s, const char *key, const char *value)
{
    json_t *reply = server_call(
        s, "kv/put",
        json_pack("{s:o, s:o}", "key", el_base64_encode(key), "value", el_base64_encode(value)));
    int64_t revision = el_etcd_integer(json_object_get(reply, "header"), "revision");
    json_decref(reply);
    return revision;
}

#include "agent/monitor/server.h"

#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>

#include "agent/monitor/event_reader.h"
#include "agent/monitor/metrics.h"
#include "agent/monitor/page.h"
#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "rendezvous/etcd_endpoints.h"

#define TEXT "text/plain; charset=utf-8"
#define JSON "application/json"
#define REALM "realm=\"Elastic Train\""

enum {
    CONNECTIONS = 64,
    CONNECTIONS_PER_CLIENT = 24,
    IDLE_S = 10,
    STUCK_MS = 60000, /* the agent's loop may wait 20 s for a lock */
    READING_MS = 250, /* of events, for one request */
    FRESH_S = 5,
};

struct el_server {
    struct MHD_Daemon *daemon;
    el_http_access access;
    pthread_mutex_t lock; /* guards the next two */
    json_t *status;
    uint64_t published_ms;
    pthread_mutex_t reader_lock;
    el_event_reader *reader;
};

typedef struct {
    unsigned code;
    const char *type;
    char *body; /* NULL if out of memory */
} reply;

el_status el_server_parse_address(const char *text, el_address *out, el_error *err)
{
    const char *colon = strrchr(text, ':');
    int64_t port;
    if (!colon || !el_parse_integer(colon + 1, &port) || port < 0 || port > UINT16_MAX)
        return el_fail(err, EL_INVALID, "expected ADDR:PORT, as in 127.0.0.1:9400, not \"%s\"",
                       text);
    int brackets = *text == '[' && colon[-1] == ']';
    *out = (el_address){.port = (int)port};
    el_format(out->host, sizeof out->host, "%.*s", (int)(colon - text) - 2 * brackets,
              text + brackets);
    if (!*out->host) el_copy(out->host, sizeof out->host, "0.0.0.0");
    if (el_same(out->host, "localhost")) el_copy(out->host, sizeof out->host, "127.0.0.1");
    return EL_OK;
}

void el_server_publish(el_server *server, json_t *status)
{
    pthread_mutex_lock(&server->lock);
    json_t *earlier = server->status;
    server->status = status;
    server->published_ms = el_now_ms();
    pthread_mutex_unlock(&server->lock);
    json_decref(earlier);
}

static reply say(unsigned code, const char *text)
{
    return (reply){code, TEXT, strdup(text)};
}

/* The folder knows the whole run, and the agent only what it has seen. But a folder that cannot be
 * written falls behind. */
static void add_history(json_t *data, el_event_reader *reader)
{
    el_error err;
    bool complete = false;
    if (el_event_reader_update(reader, el_now_ms() + READING_MS, &complete, &err) != EL_OK)
        (void)json_object_set_new(data, "trouble", el_json_string(err.message));
    (void)json_object_set_new(data, "loading", json_boolean(!complete));
    (void)json_object_set_new(data, "timeline",
                              el_timeline_to_json(el_event_reader_timeline(reader)));
    json_t *whole =
        el_job_progress_to_json(el_event_reader_tally(reader), el_json_real(data, "time"));
    if (complete && el_json_real(whole, "step_time") + FRESH_S > el_json_real(data, "step_time"))
        (void)json_object_update(data, whole);
    json_decref(whole);
}

/* While another request is reading, the page keeps the timeline that it has. */
static reply serve_data(el_server *server, json_t *data)
{
    if (pthread_mutex_trylock(&server->reader_lock) != 0)
        return say(MHD_HTTP_TOO_MANY_REQUESTS, "the events are being read\n");
    add_history(data, server->reader);
    pthread_mutex_unlock(&server->reader_lock);
    return (reply){MHD_HTTP_OK, JSON, json_dumps(data, JSON_COMPACT | JSON_REAL_PRECISION(13))};
}

static reply route(el_server *server, const char *path, json_t *status, uint64_t age_ms)
{
    if (el_same(path, "/"))
        return (reply){MHD_HTTP_OK, "text/html; charset=utf-8", el_page_render(NULL)};
    if (age_ms > STUCK_MS) return say(MHD_HTTP_SERVICE_UNAVAILABLE, "the agent is stuck\n");
    if (el_same(path, "/healthz")) return say(MHD_HTTP_OK, "ok\n");
    if (!status) return say(MHD_HTTP_SERVICE_UNAVAILABLE, "starting\n");
    if (el_same(path, "/readyz"))
        return el_json_flag(json_object_get(status, "self"), "ready")
                   ? say(MHD_HTTP_OK, "ok\n")
                   : say(MHD_HTTP_SERVICE_UNAVAILABLE,
                         "this node is neither a member with the state nor a spare\n");
    if (el_same(path, "/metrics"))
        return (reply){MHD_HTTP_OK, "text/plain; version=0.0.4; charset=utf-8",
                       el_metrics_render(status)};
    if (el_same(path, "/status")) return (reply){MHD_HTTP_OK, JSON, json_dumps(status, 0)};
    if (el_same(path, "/dashboard.json")) return serve_data(server, status);
    return say(MHD_HTTP_NOT_FOUND, "there are /, /status, /metrics, /healthz and /readyz\n");
}

static enum MHD_Result send_reply(struct MHD_Connection *connection, reply r)
{
    const char *const headers[][2] = {{"Content-Type", r.type},
                                      {"Cache-Control", "no-store"},
                                      {"Allow", "GET, HEAD"},
                                      {"X-Content-Type-Options", "nosniff"}};
    struct MHD_Response *response =
        r.body ? MHD_create_response_from_buffer(strlen(r.body), r.body, MHD_RESPMEM_MUST_COPY)
               : NULL;
    free(r.body);
    if (!response) return MHD_NO;
    enum MHD_Result result = MHD_YES;
    for (size_t i = 0; i < EL_COUNT(headers) && result == MHD_YES; i++)
        result = MHD_add_response_header(response, headers[i][0], headers[i][1]);
    if (result == MHD_YES && r.code == MHD_HTTP_UNAUTHORIZED)
        result = MHD_add_response_header(response, "WWW-Authenticate",
                                         el_http_access_may_prompt(connection) ? "Basic " REALM
                                                                               : "Bearer " REALM);
    if (result == MHD_YES) result = MHD_queue_response(connection, r.code, response);
    MHD_destroy_response(response);
    return result;
}

static bool is_public(const char *path)
{
    return el_same(path, "/healthz") || el_same(path, "/readyz") || el_same(path, "/metrics");
}

/* Answering before any body is read also closes the connection. */
static enum MHD_Result answer(void *user, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *body,
                              size_t *body_bytes, void **request)
{
    (void)version, (void)body, (void)body_bytes, (void)request;
    el_server *server = user;
    if (!el_same(method, "GET") && !el_same(method, "HEAD"))
        return send_reply(connection,
                          say(MHD_HTTP_METHOD_NOT_ALLOWED, "this is read-only; see elastic-ctl\n"));
    if (!is_public(path) && !el_http_access_admits(&server->access, connection))
        return send_reply(
            connection,
            say(MHD_HTTP_UNAUTHORIZED,
                "only /metrics, /healthz and /readyz are open; for the rest, forward "
                "this port to localhost, or give the token through a proxy with TLS\n"));
    pthread_mutex_lock(&server->lock);
    json_t *status = json_deep_copy(server->status); /* threads must not share its counts */
    uint64_t age_ms = el_now_ms() - server->published_ms;
    pthread_mutex_unlock(&server->lock);
    reply r = route(server, path, status, age_ms);
    json_decref(status);
    return send_reply(connection, r);
}

static el_status listen_at(el_server *server, const el_address *address, el_error *err)
{
    int fd;
    el_address bound;
    EL_TRY(el_listen_on_port(address->host, address->port, &fd, &bound, err));
    server->daemon = MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL,
        answer, server, MHD_OPTION_LISTEN_SOCKET, fd, MHD_OPTION_CONNECTION_LIMIT,
        (unsigned)CONNECTIONS, MHD_OPTION_PER_IP_CONNECTION_LIMIT, (unsigned)CONNECTIONS_PER_CLIENT,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_S, MHD_OPTION_END);
    if (!server->daemon) return el_fail(err, EL_IO, "libmicrohttpd does not start");
    bool is_v6 = strchr(bound.host, ':');
    el_log("the dashboard is at http://%s%s%s:%d/", is_v6 ? "[" : "", bound.host, is_v6 ? "]" : "",
           bound.port);
    if (!el_means_loopback(bound.host) && server->access.has_token)
        el_log("other machines get only its probes and metrics; through a proxy with TLS, the "
               "token in %s opens the rest",
               server->access.token_path.text);
    return EL_OK;
}

el_status el_server_start(const el_address *address, const el_http_access *access,
                          const char *work_dir, el_server **out, el_error *err)
{
    el_server *server = malloc(sizeof *server);
    if (!server) return el_fail_nomem(err, "starting the server");
    *server = (el_server){.access = *access,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .published_ms = el_now_ms(),
                          .reader_lock = PTHREAD_MUTEX_INITIALIZER};
    el_status status = el_event_reader_create(work_dir, &server->reader, err);
    if (status == EL_OK) status = listen_at(server, address, err);
    if (status != EL_OK) {
        el_server_stop(server);
        return status;
    }
    *out = server;
    return EL_OK;
}

void el_server_stop(el_server *server)
{
    if (!server) return;
    if (server->daemon) MHD_stop_daemon(server->daemon);
    el_event_reader_destroy(server->reader);
    json_decref(server->status);
    free(server);
}

#include "agent/status_feed.h"

#include "agent/monitor/status.h"
#include "common/base/clock.h"
#include "common/base/errand.h"
#include "common/base/json.h"
#include "rendezvous/orders.h"

enum { PUBLISH_MS = 250, ANSWER_TURN_MS = 300, ANSWER_TURNS = 5, STOP_PATIENCE_MS = 2000 };

static json_t *progress_of(const el_status_facts *facts, double now)
{
    el_range nodes = facts->node->options->nodes;
    json_t *progress = el_job_progress_to_json(&facts->log->progress, now);
    json_t *more =
        json_pack("{s:I, s:I, s:o, s:O?}", "min_nodes", (json_int_t)nodes.min, "max_nodes",
                  (json_int_t)nodes.max, "micro_batches",
                  facts->micro_batches > 0 ? json_integer(facts->micro_batches) : json_null(),
                  "speeds", facts->speeds);
    if (json_object_update_new(progress, more) == 0) return progress;
    json_decref(progress);
    return NULL;
}

/* The two times are known from the start, so that a job which never gets anywhere is noticed. */
static json_t *describe_self(el_status_feed *feed, const el_status_facts *facts,
                             const el_rendezvous *rendezvous, double now)
{
    const el_local_node *node = facts->node;
    const el_job_progress *progress = &facts->log->progress;
    if (!node->seated) feed->unseated_time = now;
    double saved = EL_MAX(el_json_real(progress->checkpoint, "time"), feed->unseated_time);
    double stepped = EL_MAX(el_json_real(progress->last_step, "time"), feed->start_time);
    bool etcd_up = el_rendezvous_view(rendezvous) && !el_rendezvous_trouble(rendezvous);
    bool plain = !facts->sees_steps;
    return json_pack("{s:s, s:b, s:b, s:b, s:b, s:o, s:o}", "name", node->key.name, "ready",
                     facts->ready, "seated", node->seated, "etcd_up", etcd_up, "plain", plain,
                     "unsaved_seconds", plain ? json_null() : json_real(now - saved),
                     "progress_time", plain ? json_null() : json_real(stepped));
}

static void publish(el_status_feed *feed, const el_status_facts *facts,
                    const el_rendezvous *rendezvous, uint64_t now_ms)
{
    if (!feed->server || now_ms < feed->publish_ms) return;
    feed->publish_ms = now_ms + PUBLISH_MS;
    double now = el_unix_seconds();
    json_t *progress = progress_of(facts, now);
    json_t *status = el_status_of_job(facts->node->options->job_id, el_rendezvous_view(rendezvous),
                                      progress, now);
    json_decref(progress);
    if (json_object_set_new(status, "self", describe_self(feed, facts, rendezvous, now)) == 0)
        el_server_publish(feed->server, status);
    else
        json_decref(status);
}

/* The oldest member goes first, as it has seen the most. The others stand in if it is frozen. */
static uint64_t turn_to_answer(const el_view *view, const el_node *own, bool seated)
{
    if (!seated) return ANSWER_TURNS + (uint64_t)(own - view->nodes);
    uint64_t turn = 0;
    for (const el_node *older = view->nodes; older < own; older++)
        turn += older->worker_count > 0 &&
                el_generation_rank(&view->generation, older->workers[0].worker) >= 0;
    return turn;
}

static el_status answer(el_status_feed *feed, const el_status_facts *facts,
                        el_rendezvous *rendezvous, uint64_t now_ms, el_error *err)
{
    const el_view *view = el_rendezvous_view(rendezvous);
    const el_node *own = view ? el_membership_own_key(view, &facts->node->key) : NULL;
    if (!own || !el_orders_are_unanswered(view)) {
        feed->answer_ms = 0;
        return EL_OK;
    }
    if (feed->answer_ms == 0)
        feed->answer_ms = now_ms + turn_to_answer(view, own, facts->node->seated) * ANSWER_TURN_MS;
    if (now_ms < feed->answer_ms || !el_rendezvous_can_write(rendezvous, now_ms)) return EL_OK;
    feed->answer_ms = 0;
    json_t *progress = progress_of(facts, el_unix_seconds());
    if (!progress) return el_fail_nomem(err, "answering elastic-ctl");
    el_status status = el_rendezvous_set(rendezvous, EL_KEY_ANSWER, progress, true, err);
    json_decref(progress);
    return status;
}

el_status el_status_feed_service(el_status_feed *feed, const el_status_facts *facts,
                                 el_rendezvous *rendezvous, uint64_t now_ms, el_error *err)
{
    publish(feed, facts, rendezvous, now_ms);
    return facts->working ? answer(feed, facts, rendezvous, now_ms, err) : EL_OK;
}

el_status el_status_feed_init(el_status_feed *feed, const el_agent_options *options, el_error *err)
{
    double now = el_unix_seconds();
    *feed = (el_status_feed){.start_time = now, .unseated_time = now};
    if (!options->http) return EL_OK;
    el_address address;
    el_status status = el_server_parse_address(options->http, &address, err);
    el_http_access access;
    if (status == EL_OK)
        status = el_http_access_init(&access, options->http_token_file, options->work_dir.text,
                                     options->has_secret ? &options->secret : NULL, err);
    if (status == EL_OK)
        status = el_server_start(&address, &access, options->work_dir.text, &feed->server, err);
    if (status != EL_OK) el_error_prefix(err, "--http %s", options->http);
    return status;
}

static void stop_server(void *server)
{
    el_server_stop(*(el_server **)server);
}

/* The server waits for its requests, which may be stuck reading the events. */
void el_status_feed_deinit(el_status_feed *feed)
{
    el_errand_call call = {stop_server, (void *)&feed->server, sizeof(el_server *)};
    if (feed->server) (void)el_errand_try(call, STOP_PATIENCE_MS);
}

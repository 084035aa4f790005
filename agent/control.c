/* What this node does for those who watch the job or steer it: --http, and elastic-ctl. */
#include "agent/agent.h"
#include "agent/etcd/endpoint_file.h"
#include "agent/monitor/status.h"
#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "rendezvous/orders.h"

enum {
    PUBLISH_MS = 250,
    ANSWER_TURN_MS = 300,
    ANSWER_TURNS = 5,
    UNHURRIED_S = 600, /* nothing is about to kill this node, so a long save may finish */
};

static json_t *progress_of(const el_agent *agent, double now)
{
    el_range nodes = agent->options->nodes;
    json_t *progress = el_job_progress_to_json(&agent->journal.progress, now);
    json_t *more =
        json_pack("{s:I, s:I, s:o, s:O?}", "min_nodes", (json_int_t)nodes.min, "max_nodes",
                  (json_int_t)nodes.max, "micro_batches",
                  agent->micro_batches > 0 ? json_integer(agent->micro_batches) : json_null(),
                  "speeds", agent->control.speeds);
    if (json_object_update_new(progress, more) == 0) return progress;
    json_decref(progress);
    return NULL;
}

static bool is_ready(const el_agent *agent)
{
    if (agent->phase != EL_AGENT_WORKING) return false;
    if (!agent->seated) return agent->patience.spare;
    return agent->self.relaunch.plain ? el_workers_running(agent) : agent->self.holds_state;
}

/* The two times are known from the start, so that a job which never gets anywhere is noticed. */
static json_t *describe_self(el_agent *agent, double now)
{
    const el_job_progress *progress = &agent->journal.progress;
    if (!agent->seated) agent->control.unseated_time = now;
    double saved = EL_MAX(el_json_real(progress->checkpoint, "time"), agent->control.unseated_time);
    double stepped = EL_MAX(el_json_real(progress->last_step, "time"), agent->control.start_time);
    bool etcd_up =
        el_rendezvous_view(agent->rendezvous) && !el_rendezvous_trouble(agent->rendezvous);
    bool plain = agent->self.relaunch.plain;
    return json_pack("{s:s, s:b, s:b, s:b, s:b, s:o, s:o}", "name", agent->self.name, "ready",
                     is_ready(agent), "seated", agent->seated, "etcd_up", etcd_up, "plain", plain,
                     "unsaved_seconds", plain ? json_null() : json_real(now - saved),
                     "progress_time", plain ? json_null() : json_real(stepped));
}

static void publish(el_agent *agent)
{
    if (!agent->control.server || agent->now_ms < agent->control.publish_ms) return;
    agent->control.publish_ms = agent->now_ms + PUBLISH_MS;
    double now = el_unix_seconds();
    json_t *progress = progress_of(agent, now);
    json_t *status = el_status_of_job(agent->options->job_id, el_rendezvous_view(agent->rendezvous),
                                      progress, now);
    json_decref(progress);
    if (json_object_set_new(status, "self", describe_self(agent, now)) == 0)
        el_server_publish(agent->control.server, status);
    else
        json_decref(status);
}

static void leave_unhurried(el_agent *agent, el_farewell farewell)
{
    el_agent_stop(agent, EL_EXIT_LEFT, farewell);
    if (agent->self.relaunch.plain) return;
    agent->allowed_s = EL_MAX(agent->allowed_s, UNHURRIED_S);
    agent->deadline_ms = agent->now_ms + (uint64_t)(agent->allowed_s * 1000);
}

void el_control_stop(el_agent *agent)
{
    if (agent->stopped || (agent->phase >= EL_AGENT_STOPPING && agent->exit_code != EL_EXIT_LEFT))
        return;
    agent->stopped = true;
    el_record_stop(agent);
    if (agent->phase == EL_AGENT_WORKING) el_log("elastic-ctl is stopping the job");
    if (agent->phase < EL_AGENT_STOPPING)
        leave_unhurried(agent, el_farewell_of(EL_DEPARTURE_STOPPED, "was stopped"));
}

/* Kubernetes ends every pod at the first exit 3, so that must not come while others are saving. */
bool el_control_awaits_save(const el_agent *agent)
{
    const el_view *view = el_rendezvous_view(agent->rendezvous);
    return view && el_orders_revision(view, EL_KEY_STOP) > 0 && !agent->left.saved &&
           el_view_has_holder(view, agent->self.instance);
}

void el_control_obey(el_agent *agent, const el_view *view)
{
    if (agent->phase == EL_AGENT_CONNECTING && el_control_awaits_save(agent)) return;
    if (el_orders_revision(view, EL_KEY_STOP) > 0) el_control_stop(agent);
    if (agent->phase != EL_AGENT_WORKING) return;
    el_order order = el_orders_for(view, agent->self.instance);
    if (order.drain != 0) {
        el_log("elastic-ctl is draining this node");
        leave_unhurried(agent, el_farewell_of(EL_DEPARTURE_DRAINED, "was drained"));
    }
    for (int64_t i = 0; i < agent->options->worker_count; i++) {
        el_worker *worker = &agent->slots[i].worker;
        if (!el_worker_ready(worker) || order.save_step == 0 || order.save_id == worker->save_id)
            continue;
        worker->save_id = order.save_id;
        el_worker_send(
            worker, json_pack("{s:s, s:I}", "type", "save", "step", (json_int_t)order.save_step));
    }
}

/* The oldest member goes first, as it has seen the most. The others stand in if it is frozen. */
static uint64_t turn_to_answer(const el_agent *agent, const el_view *view)
{
    uint64_t turn = 0;
    for (const el_node *older = view->nodes; older->instance != agent->self.instance; older++)
        turn += older->worker_count > 0 &&
                el_generation_rank(&view->generation, older->workers[0].worker) >= 0;
    return agent->seated
               ? turn
               : ANSWER_TURNS + (uint64_t)(el_membership_own_key(view, &agent->self) - view->nodes);
}

static el_status answer(el_agent *agent, el_error *err)
{
    const el_view *view = el_rendezvous_view(agent->rendezvous);
    if (!view || !el_membership_own_key(view, &agent->self) || !el_orders_are_unanswered(view)) {
        agent->control.answer_ms = 0;
        return EL_OK;
    }
    if (agent->control.answer_ms == 0)
        agent->control.answer_ms = agent->now_ms + turn_to_answer(agent, view) * ANSWER_TURN_MS;
    if (agent->now_ms < agent->control.answer_ms ||
        !el_rendezvous_can_write(agent->rendezvous, agent->now_ms))
        return EL_OK;
    agent->control.answer_ms = 0;
    json_t *progress = progress_of(agent, el_unix_seconds());
    if (!progress) return el_fail_nomem(err, "answering elastic-ctl");
    el_status status = el_rendezvous_set(agent->rendezvous, EL_KEY_ANSWER, progress, true, err);
    json_decref(progress);
    return status;
}

/* So that `elastic-ctl --work-dir` finds the job. A private etcd may come back on another port. */
static void signpost(el_agent *agent)
{
    const el_agent_options *options = agent->options;
    const char *urls = options->etcd ? options->etcd : agent->private_etcd.url.text;
    if (agent->phase != EL_AGENT_WORKING || agent->control.signposted == el_random_named(0, urls))
        return;
    agent->control.signposted = el_random_named(0, urls);
    el_error err;
    if (el_endpoint_file_write(options->work_dir.text, options->job_id, urls, !options->etcd,
                               &err) != EL_OK)
        el_warn("elastic-ctl will need --etcd and --job-id: %s", err.message);
}

el_status el_control_service(el_agent *agent, el_error *err)
{
    signpost(agent);
    publish(agent);
    return agent->phase == EL_AGENT_WORKING ? answer(agent, err) : EL_OK;
}

el_status el_control_init(el_agent *agent, el_error *err)
{
    const el_agent_options *options = agent->options;
    el_address address;
    agent->control.start_time = agent->control.unseated_time = el_unix_seconds();
    if (!options->http) return EL_OK;
    el_status status = el_server_parse_address(options->http, &address, err);
    el_http_access access;
    if (status == EL_OK)
        status = el_http_access_init(&access, options->http_token_file, options->work_dir.text,
                                     options->has_secret ? &options->secret : NULL, err);
    if (status == EL_OK)
        status =
            el_server_start(&address, &access, options->work_dir.text, &agent->control.server, err);
    if (status != EL_OK) el_error_prefix(err, "--http %s", options->http);
    return status;
}

void el_control_deinit(el_agent *agent)
{
    el_server_stop(agent->control.server);
    json_decref(agent->control.speeds);
}

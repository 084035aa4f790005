/* This node's workers: starting and restarting them, and what they have to say. */
#include <inttypes.h>
#include <signal.h>
#include <sys/wait.h>

#include "agent/agent.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/base/text.h"

enum {
    /* The survivors regroup first, before a new worker's start-up competes with them. */
    RESTART_DELAY_MS = 100,
    RESTART_DOUBLINGS = 6,
};

static size_t slot_count(const el_agent *agent)
{
    return (size_t)agent->options->worker_count;
}

json_t *el_workers_settings(const el_agent *agent, const el_secret *secret)
{
    el_range range = agent->options->nodes;
    return json_pack("{s:o, s:I, s:I}", "--nodes",
                     json_sprintf("%" PRId64 ":%" PRId64, range.min, range.max), "protocol version",
                     (json_int_t)EL_PROTOCOL_VERSION, EL_SECRET_SETTING,
                     (json_int_t)(secret ? el_secret_fingerprint(secret) : 0));
}

/* What nodes must agree on: the worker's settings, its starting point and the agent's own. */
static json_t *node_settings(const el_agent *agent, const json_t *message)
{
    json_t *settings = el_workers_settings(agent, &agent->peers.secret);
    json_t *earlier = json_object_get(agent->self.settings, EL_NUMERICS_SETTING);
    json_t *numerics = earlier && agent->options->allow_unlike
                           ? json_incref(earlier)
                           : json_string(el_json_text(message, "numerics"));
    if (json_object_set_new(settings, EL_NUMERICS_SETTING, numerics) == 0 &&
        json_object_set_new(settings, "starting point",
                            json_string(el_json_text(message, "start"))) == 0 &&
        json_object_update_missing(settings, json_object_get(message, "settings")) == 0)
        return settings;
    json_decref(settings);
    return NULL;
}

void el_workers_advise(el_error *err, const json_t *ours, const json_t *theirs)
{
    if (el_json_integer(ours, EL_SECRET_SETTING) != el_json_integer(theirs, EL_SECRET_SETTING))
        el_append(err->message, sizeof err->message,
                  "\nGive every node the same --secret-file or " EL_SECRET_VARIABLE
                  ", or none. Nodes that do not share their work folder need one, and "
                  "checkpoint.replicas too.");
    if (!el_same(el_json_text(ours, EL_NUMERICS_SETTING),
                 el_json_text(theirs, EL_NUMERICS_SETTING)))
        el_append(err->message, sizeof err->message,
                  "\nUnlike workers do not give the same bits; --allow-unlike accepts that.");
}

static el_status hear_ready(el_agent *agent, el_worker *worker, const json_t *message,
                            el_error *err)
{
    if (el_json_integer(message, "protocol") != EL_PROTOCOL_VERSION)
        return el_fail(err, EL_INVALID, "the worker's libelastic is from another release");
    json_t *settings = node_settings(agent, message);
    if (!settings) return el_fail_nomem(err, "reading a worker's settings");
    if (!agent->self.settings) agent->self.settings = json_incref(settings);
    el_error_set(err, EL_INVALID,
                 "a worker of %s differs from this node's first:", agent->options->job_path);
    size_t differences = el_json_differences(err->message, sizeof err->message, settings,
                                             agent->self.settings, "at the start");
    el_workers_advise(err, settings, agent->self.settings);
    json_decref(settings);
    if (differences > 0) return EL_INVALID;
    worker->port = (uint16_t)el_json_integer(message, "port");
    worker->active_ms = agent->now_ms;
    agent->micro_batches = el_json_integer(message, "micro_batches");
    return EL_OK;
}

static void hear_error(el_agent *agent, el_worker *worker, const json_t *message)
{
    const char *text = el_json_text(message, "message");
    int64_t code = el_json_integer(message, "exit_code");
    el_copy(worker->last_error, sizeof worker->last_error, text);
    if (!el_json_flag(message, "final")) return;
    worker->done = true;
    if (code == EL_EXIT_JOB_FAILED) {
        el_ending ending = {.token = el_token_create(), .failed = true};
        el_copy(ending.detail, sizeof ending.detail, text);
        el_agent_end(agent, &ending, true, false);
        return;
    }
    el_error err;
    el_error_set(&err, code == EL_EXIT_BAD_INPUT ? EL_INVALID : EL_IO, "%s", text);
    el_agent_fail(agent, &err);
    agent->self.news_kind = el_farewell_change(&agent->farewell);
    el_node_update(agent, agent->farewell.text);
}

static void hear_finished(el_agent *agent, el_worker *worker, const json_t *message)
{
    el_ending ending = {.token = el_token_create(), .step = el_json_integer(message, "step")};
    el_copy(ending.detail, sizeof ending.detail, el_json_text(message, "digest"));
    worker->done = true;
    worker->finished = !el_json_flag(message, "part");
    /* Only a member speaks for the job: a latecomer's may be shorter than the one now running, and
     * a part of a checkpoint may be from an end that the others have gone back from. */
    el_agent_end(agent, &ending, agent->seated && !el_json_flag(message, "part"),
                 el_json_flag(message, "already"));
}

static void hear_left(el_agent *agent, el_worker *worker, const json_t *message)
{
    worker->done = true;
    if (el_json_flag(message, "stopped")) el_control_stop(agent);
    if (el_json_flag(message, "last")) {
        agent->left.saved = true;
        agent->left.with_group = agent->seated;
    }
    agent->left.step = EL_MAX(agent->left.step, el_json_integer(message, "step"));
    agent->self.news_kind =
        *agent->farewell.text ? el_farewell_change(&agent->farewell) : EL_CHANGE_LEFT;
    el_node_update(agent,
                   *agent->farewell.text ? agent->farewell.text : "had a worker told to leave");
}

static void hear(el_agent *agent, el_worker *worker, const json_t *message)
{
    const char *type = el_json_text(message, "type");
    el_error err;
    if (agent->self.relaunch.plain) {
        if (agent->script.attempt.signalled_us != 0) return;
        if (el_script_go_in_place(agent, &err) != EL_OK) {
            el_agent_fail(agent, &err);
            return;
        }
        el_lone_move(agent);
    }
    if (el_same(type, "event")) {
        json_t *event = json_object_get(message, "event");
        if (el_same(el_json_text(event, "event"), "step")) {
            agent->step = el_json_integer(event, "step");
            el_hangs_note_step(&agent->hangs, el_json_integer(event, "generation"), agent->now_ms);
        }
        if (el_same(el_json_text(event, "event"), "checkpoint"))
            el_agent_note_save(agent, el_json_real(event, "seconds"));
        el_event_log_relay(&agent->journal, event);
    } else if (el_same(type, "active")) {
        worker->active_ms = agent->now_ms;
    } else if (el_same(type, "busy")) {
        worker->busy_ms = el_json_flag(message, "busy") ? agent->now_ms : 0;
    } else if (el_same(type, "speeds")) {
        json_decref(agent->control.speeds);
        agent->control.speeds = json_deep_copy(message);
    } else if (el_same(type, "save_failed")) {
        el_event_log_save_failed_elsewhere(&agent->journal, el_json_integer(message, "step"));
    } else if (el_same(type, "ready")) {
        if (hear_ready(agent, worker, message, &err) != EL_OK) el_agent_fail(agent, &err);
        el_node_update(agent, NULL);
    } else if (el_same(type, "holding")) {
        worker->holds_state = true;
        if (el_json_integer(message, "generation") == agent->generation) agent->regrouping = false;
        agent->step = el_json_integer(message, "step");
        el_node_update(agent, NULL);
    } else if (el_same(type, "broken")) {
        agent->broken.generation = el_json_integer(message, "generation");
        agent->broken.since_ms = agent->now_ms;
        el_format(agent->broken.why, sizeof agent->broken.why, "reports that %s",
                  el_json_text(message, "why"));
    } else if (el_same(type, "confirm")) {
        worker->confirmation.question = el_json_integer(message, "question");
        worker->confirmation.generation = el_json_integer(message, "generation");
        worker->confirmation.ticket = el_rendezvous_request_read(agent->rendezvous);
    } else if (el_same(type, "finished")) {
        hear_finished(agent, worker, message);
    } else if (el_same(type, "left")) {
        hear_left(agent, worker, message);
    } else if (el_same(type, "error")) {
        hear_error(agent, worker, message);
    }
}

static void answer_confirmation(el_agent *agent, el_worker *worker)
{
    if (worker->confirmation.question == 0) return;
    bool served = el_rendezvous_served(agent->rendezvous, worker->confirmation.ticket);
    if (!served && !el_rendezvous_trouble(agent->rendezvous)) return;
    const el_view *view = el_rendezvous_view(agent->rendezvous);
    bool current = served && view->generation.token == worker->confirmation.generation;
    el_worker_send(worker,
                   json_pack("{s:s, s:I, s:b}", "type", "confirmed", "question",
                             (json_int_t)worker->confirmation.question, "current", current));
    worker->confirmation.question = 0;
}

static void count_failure(el_agent *agent, el_worker_slot *slot, const char *how)
{
    const el_agent_options *options = agent->options;
    size_t local_rank = (size_t)(slot - agent->slots);
    const char *cause = slot->worker.last_error;
    /* Steps that are merely trained again do not count, or a crash at one step would never end. */
    if (slot->worker.holds_state && agent->journal.highest_step > slot->start_step)
        slot->failures = 0;
    if (++slot->failures <= options->max_restarts) {
        el_warn("worker %zu %s%s%s; starting another", local_rank, how, *cause ? ": " : "", cause);
        return;
    }
    el_error err;
    el_error_set(&err, EL_IO,
                 "worker %zu has failed %" PRId64 " time%s in a row (--max-restarts is %" PRId64
                 "); last it %s%s%s",
                 local_rank, slot->failures, el_plural((size_t)slot->failures),
                 options->max_restarts, how, *cause ? ": " : "", cause);
    el_agent_fail(agent, &err);
}

void el_workers_announce_loss(el_agent *agent, el_change_kind kind, const char *how)
{
    char news[sizeof agent->self.news];
    el_format(news, sizeof news, "lost a worker, which %s", how);
    agent->self.news_kind = kind;
    el_node_update(agent, news);
}

static void bury_unasked(el_agent *agent, el_worker_slot *slot, int wait_status, const char *how)
{
    el_error err;
    el_change_kind kind =
        WIFSIGNALED(wait_status) ? EL_CHANGE_WORKER_KILLED : EL_CHANGE_WORKER_FAILED;
    el_workers_announce_loss(agent, *slot->worker.hang ? EL_CHANGE_WORKER_HUNG : kind, how);
    if (!agent->options->script.program.path ||
        el_script_explain_exit(agent, (size_t)(slot - agent->slots), wait_status, &err))
        count_failure(agent, slot, how);
    else
        el_agent_fail(agent, &err);
}

static void bury(el_agent *agent, el_worker_slot *slot, pid_t pid, int wait_status)
{
    size_t local_rank = (size_t)(slot - agent->slots);
    el_logs_end(&agent->script.logs, local_rank);
    char how[128];
    el_describe_exit(how, sizeof how, wait_status);
    if (*slot->worker.hang) el_copy(how, sizeof how, slot->worker.hang);
    if (agent->self.relaunch.plain) {
        el_plain_bury(agent, local_rank, pid, wait_status);
    } else if (!slot->worker.done) {
        if (agent->phase == EL_AGENT_WORKING) bury_unasked(agent, slot, wait_status, how);
        el_event_log_worker_exited(&agent->journal, pid, local_rank, how);
    } else if (slot->worker.finished && wait_status != 0 && agent->options->script.program.path) {
        el_warn("the job is finished and saved, but worker %zu then %s", local_rank, how);
        agent->exit_code = EL_EXIT_GAVE_UP;
    }
    el_worker_stop(&slot->worker);
    el_node_update(agent, NULL);
    int64_t doublings = EL_MIN(EL_MAX(slot->failures - 1, 0), RESTART_DOUBLINGS);
    slot->restart_ms = agent->now_ms + ((uint64_t)RESTART_DELAY_MS << doublings);
}

el_status el_workers_start(el_agent *agent, size_t local_rank, const el_spawn_options *command,
                           el_error *err)
{
    el_worker_slot *slot = &agent->slots[local_rank];
    EL_TRY(el_worker_start(&slot->worker, command, agent->self.address.host, local_rank, err));
    slot->start_step = agent->journal.highest_step;
    el_event_log_write(&agent->journal,
                       json_pack("{s:s, s:i, s:i}", "event", "worker_started", "pid",
                                 (int)slot->worker.pid, "local_rank", (int)local_rank));
    return EL_OK;
}

static el_status restart(el_agent *agent, const el_worker_slot *slot, el_error *err)
{
    size_t local_rank = (size_t)(slot - agent->slots);
    if (agent->phase != EL_AGENT_WORKING || agent->self.relaunch.plain || slot->worker.pid != 0 ||
        agent->now_ms < slot->restart_ms)
        return EL_OK;
    if (agent->options->script.program.path)
        return el_script_start_worker(agent, local_rank, NULL, err);
    return el_workers_start(agent, local_rank,
                            &(el_spawn_options){.argv = &agent->options->trainer_argv}, err);
}

void el_workers_service(el_agent *agent)
{
    el_error err;
    el_logs_service(&agent->script.logs);
    for (el_worker_slot *slot = agent->slots; slot < agent->slots + slot_count(agent); slot++) {
        el_worker *worker = &slot->worker;
        pid_t pid = worker->pid;
        int wait_status;
        bool ended = !(agent->self.relaunch.plain && el_plain_is_stopping(agent, pid)) &&
                     el_worker_reap(worker, &wait_status);
        for (json_t *message; (message = el_worker_receive(worker)); json_decref(message))
            hear(agent, worker, message);
        answer_confirmation(agent, worker);
        if (ended) bury(agent, slot, pid, wait_status);
        if (restart(agent, slot, &err) != EL_OK) el_agent_fail(agent, &err);
    }
}

void el_workers_offer(el_agent *agent, const el_generation *generation)
{
    char secret[EL_KEY_TEXT_BYTES];
    el_secret_encode(&agent->peers.secret, secret);
    el_generation offer = *generation;
    offer.saved_step = el_run_record_of(el_rendezvous_view(agent->rendezvous)).saved_step;
    for (size_t i = 0; i < slot_count(agent); i++) {
        el_worker *worker = &agent->slots[i].worker;
        if (el_worker_ready(worker))
            el_worker_send(worker, json_pack("{s:s, s:s, s:I, s:o}", "type", "generation", "secret",
                                             secret, "worker", (json_int_t)worker->token,
                                             "generation", el_generation_to_json(&offer)));
    }
    if (generation->world > 0 && generation->seats[0].worker == agent->slots[0].worker.token &&
        (int64_t)generation->world > agent->micro_batches)
        el_warn("only %" PRId64 " of %zu workers can be busy, one for each micro-batch of a step; "
                "raise batch.global or lower batch.micro to use the rest",
                agent->micro_batches, generation->world);
}

void el_workers_dismiss(el_agent *agent, bool ask_to_leave)
{
    if (agent->self.relaunch.plain) {
        el_plain_stop(agent, agent->signal_number != 0 ? agent->signal_number : SIGTERM);
        return;
    }
    for (size_t i = 0; i < slot_count(agent); i++) {
        el_worker *worker = &agent->slots[i].worker;
        if (worker->done) continue;
        if (!el_worker_ready(worker) || (!ask_to_leave && !(agent->seated && worker->holds_state)))
            el_worker_stop(worker);
        else if (ask_to_leave)
            el_worker_send(worker, json_pack("{s:s, s:b}", "type", "leave", "all", agent->stopped));
    }
}

void el_workers_kill(el_agent *agent)
{
    for (size_t i = 0; i < slot_count(agent); i++)
        el_worker_stop(&agent->slots[i].worker);
}

bool el_workers_running(const el_agent *agent)
{
    for (size_t i = 0; i < slot_count(agent); i++)
        if (agent->slots[i].worker.pid > 0) return true;
    return false;
}

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "agent/agent.h"
#include "agent/process/sweep.h"
#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/cli/argv.h"
#include "rendezvous/relaunch.h"

enum {
    /* Below the ports that the kernel hands out and those of Kubernetes' services, so that nothing
     * takes it while the script is starting. */
    FIRST_STORE_PORT = 20000,
    STORE_PORTS = 9000,
    PORT_TRIES = 200,
    REMARK_MS = 10000,
    FINISHED_PATIENCE_MS = 5000, /* for etcd, once our own workers have finished */
};

static el_status describe_command(json_t *out, const el_program *program, el_argv_kind kind,
                                  el_error *err)
{
    if (json_object_set_new(out, "program", el_json_string(el_path_name(program->path))) != 0)
        return el_fail_nomem(err, "listing the settings");
    return el_argv_describe(out, (const char *const *)program->arguments, NULL, kind, err);
}

static el_status hash_command(const el_program *program, el_token *out, el_error *err)
{
    json_t *command = json_object();
    el_status status = describe_command(command, program, EL_ARGV_PLAIN, err);
    char *text = status == EL_OK ? json_dumps(command, JSON_SORT_KEYS) : NULL;
    json_decref(command);
    EL_TRY(status);
    if (!text) return el_fail_nomem(err, "listing the settings");
    *out = (el_token)(el_random_named(0, text) >> 11);
    free(text);
    return EL_OK;
}

el_status el_plain_enter(el_agent *agent, el_error *err)
{
    const el_agent_options *options = agent->options;
    el_node *self = &agent->self;
    self->relaunch.plain = true;
    self->settings = el_workers_settings(agent, options->has_secret ? &options->secret : NULL);
    const char *role = options->script.role ? options->script.role : "default";
    if (json_object_set_new(self->settings, "--role", el_json_string(role)) != 0)
        return el_fail_nomem(err, "listing the settings");
    EL_TRY(hash_command(&options->script.program, &self->relaunch.command, err));
    /* A job's name says that its nodes belong together. Without one, only their arguments do; and
     * paths may differ, as the program may yet turn out to run in place. */
    if (options->job_id_given) return EL_OK;
    return describe_command(self->settings, &options->script.program, EL_ARGV_IN_PLACE, err);
}

bool el_plain_has_run(const el_agent *agent)
{
    return agent->script.attempt.finished_ms != 0 || agent->script.runs_elsewhere;
}

/* They stand for places and not for processes, so ranks outlast a worker's failure. */
static void offer_seats(el_agent *agent)
{
    el_node *self = &agent->self;
    for (; (int64_t)self->worker_count < agent->options->worker_count; self->version++) {
        el_seat *seat = &agent->seats[self->worker_count++];
        *seat = (el_seat){.worker = el_token_create(), .address = self->address};
        el_copy(seat->node, sizeof seat->node, self->name);
    }
}

void el_plain_stop(el_agent *agent, int signal_number)
{
    el_attempt *attempt = &agent->script.attempt;
    if (attempt->signalled_us != 0 || !el_workers_running(agent)) return;
    attempt->signalled_us = (int64_t)(el_unix_seconds() * 1e6);
    attempt->kill_ms = agent->now_ms + (uint64_t)(agent->options->grace_s * 1000);
    for (int64_t i = 0; i < agent->options->worker_count; i++) {
        pid_t pid = agent->slots[i].worker.pid;
        if (pid > 0 && kill(-pid, signal_number) == 0) kill(-pid, SIGCONT);
    }
}

/* A shell that wraps the script dies at once, while the script may be saving. */
bool el_plain_is_stopping(const el_agent *agent, pid_t pid)
{
    return pid > 0 && agent->script.attempt.signalled_us != 0 &&
           (!el_has_ended(pid) || el_process_group_has_members(pid));
}

/* A job of one node also gets a new generation when etcd has lost its keys, and its workers have
 * nobody to meet again. Returns whether they go on in the new one. */
static bool carry_over(el_agent *agent, const el_generation *generation)
{
    el_attempt *attempt = &agent->script.attempt;
    if (agent->options->nodes.max > 1 || !agent->seated || attempt->generation.token == 0 ||
        attempt->superseded || *attempt->failure)
        return false;
    attempt->generation.token = agent->self.relaunch.cleared = generation->token;
    attempt->generation.number = generation->number;
    if (attempt->finished_ms != 0) agent->self.relaunch.finished = generation->token;
    agent->regrouping = false;
    agent->self.version++;
    return true;
}

void el_plain_adopt(el_agent *agent, const el_view *view)
{
    agent->script.attempt.remark_ms = agent->now_ms + REMARK_MS;
    agent->script.runs_elsewhere = el_relaunch_runs(view, agent->self.relaunch.command);
    if (carry_over(agent, &view->generation)) return;
    el_failure_adopt(agent, view);
    el_plain_stop(agent, SIGTERM);
}

void el_plain_bury(el_agent *agent, size_t local_rank, pid_t pid, int wait_status)
{
    el_attempt *attempt = &agent->script.attempt;
    if (wait_status != 0 && agent->phase == EL_AGENT_WORKING)
        el_failure_note_exit(agent, local_rank, pid, wait_status);
    if (wait_status != 0 || attempt->signalled_us != 0 ||
        ++attempt->exited_well < agent->options->worker_count)
        return;
    attempt->finished_ms = agent->now_ms;
    attempt->remark_ms = agent->now_ms + REMARK_MS;
    agent->self.relaunch.finished = attempt->generation.token;
    agent->self.version++;
}

static el_status choose_store_port(const el_agent *agent, int *out, el_error *err)
{
    el_address any = {.port = agent->options->script.store.port};
    el_copy(any.host, sizeof any.host, strchr(agent->self.address.host, ':') ? "::" : "0.0.0.0");
    *out = any.port;
    if (any.port != 0) {
        if (el_port_is_free(&any)) return EL_OK;
        return el_fail(err, EL_INVALID,
                       "--master-port %d is in use; leave it out to get a free one", any.port);
    }
    for (int i = 0; i < PORT_TRIES; i++) {
        *out = any.port = FIRST_STORE_PORT + (int)(el_token_create() / 2 % STORE_PORTS);
        if (any.port != agent->self.relaunch.store_port && el_port_is_free(&any)) return EL_OK;
    }
    return el_fail(err, EL_IO, "found no free port for the workers' store");
}

static el_status clear(el_agent *agent, const el_generation *generation, el_error *err)
{
    el_relaunch *relaunch = &agent->self.relaunch;
    int port = 0;
    if (generation->seats[0].worker == agent->seats[0].worker)
        EL_TRY(choose_store_port(agent, &port, err));
    relaunch->store_port = port;
    relaunch->cleared = generation->token;
    agent->self.stalled = false;
    agent->self.version++;
    return EL_OK;
}

static el_placing place(const el_agent *agent, const el_generation *generation,
                        const el_node *first)
{
    el_placing placing = {.first_rank =
                              (size_t)el_generation_rank(generation, agent->seats[0].worker),
                          .world = generation->world,
                          .nodes = el_generation_nodes(generation),
                          .store = first->address,
                          .restarts = agent->script.restarts};
    placing.node_rank = el_generation_nodes(
        &(el_generation){.seats = generation->seats, .world = placing.first_rank});
    if (*agent->options->script.store.host) placing.store = agent->options->script.store;
    placing.store.port = first->relaunch.store_port;
    return placing;
}

static el_status launch(el_agent *agent, const el_view *view, const el_node *first, el_error *err)
{
    el_attempt *attempt = &agent->script.attempt;
    EL_TRY(el_failure_judge(agent, view, err));
    el_generation_deinit(&attempt->generation);
    *attempt = (el_attempt){.started_ms = agent->now_ms, .output_ms = agent->now_ms};
    if (!el_generation_copy(&attempt->generation, &view->generation))
        return el_fail_nomem(err, "starting the workers");
    agent->regrouping = false;
    el_placing placing = place(agent, &view->generation, first);
    for (size_t i = 0; i < (size_t)agent->options->worker_count; i++)
        EL_TRY(el_script_start_worker(agent, i, &placing, err));
    return EL_OK;
}

static bool is_time_to_remark(el_agent *agent)
{
    if (agent->now_ms < agent->script.attempt.remark_ms) return false;
    agent->script.attempt.remark_ms = agent->now_ms + 3 * (uint64_t)REMARK_MS;
    return true;
}

/* A node whose workers have finished stays, as a failure elsewhere would need it again. */
static void await_end(el_agent *agent, const el_relaunch_survey *survey)
{
    bool cut_off = el_rendezvous_trouble(agent->rendezvous) &&
                   agent->now_ms - agent->script.attempt.finished_ms > FINISHED_PATIENCE_MS;
    if (cut_off)
        el_warn("this node's workers have finished; without etcd, nothing is known of the others");
    if (survey->finished || cut_off)
        el_agent_end(agent, &(el_ending){.token = el_token_create()}, !cut_off, false);
    else if (is_time_to_remark(agent))
        el_log("this node's workers have finished; waiting for the other nodes'");
}

static void kill_if_overdue(el_agent *agent)
{
    const el_attempt *attempt = &agent->script.attempt;
    if (attempt->signalled_us == 0 || agent->now_ms < attempt->kill_ms ||
        !el_workers_running(agent))
        return;
    el_warn("the workers did not stop within the grace time of %g s, and are killed",
            agent->options->grace_s);
    el_workers_kill(agent);
}

el_status el_plain_service(el_agent *agent, const el_view *view, el_error *err)
{
    offer_seats(agent);
    kill_if_overdue(agent);
    const el_generation *generation = &view->generation;
    if (!agent->seated || generation->token != agent->generation || generation->waiting)
        return EL_OK;
    if (generation->token == agent->script.attempt.generation.token) {
        el_failure_watch_output(agent, view);
        if (agent->script.attempt.finished_ms == 0) return EL_OK;
        el_relaunch_survey survey = el_relaunch_look(view);
        await_end(agent, &survey);
        return EL_OK;
    }
    if (el_workers_running(agent)) return EL_OK;
    if (agent->self.relaunch.cleared != generation->token) return clear(agent, generation, err);
    el_relaunch_survey survey = el_relaunch_look(view);
    if (survey.cleared) return launch(agent, view, survey.first, err);
    if (survey.awaited && is_time_to_remark(agent))
        el_log("waiting for node %s to stop its earlier workers", survey.awaited->name);
    return EL_OK;
}

const char *el_plain_quitter(const el_agent *agent, const el_view *view)
{
    const el_generation *last = &agent->script.attempt.generation;
    for (size_t i = 0; agent->self.relaunch.plain && i < last->world; i++) {
        const el_departure *departure = el_view_departure(view, last->seats[i].node);
        if (departure && departure->farewell.kind == EL_DEPARTURE_GAVE_UP) return departure->node;
    }
    return NULL;
}

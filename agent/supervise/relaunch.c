#include "agent/supervise/relaunch.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "agent/node_settings.h"
#include "agent/process/sweep.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/cli/argv.h"

enum {
    /* Below the ports that the kernel hands out and those of Kubernetes' services, so that nothing
     * takes it while the script is starting. */
    FIRST_STORE_PORT = 20000,
    STORE_PORTS = 9000,
    PORT_TRIES = 200,
    REMARK_MS = 10000,
    FINISHED_PATIENCE_MS = 5000, /* for etcd, once our own workers have finished */
};

void el_relaunch_init(el_relaunch *relaunch, el_workers *workers, el_local_node *node)
{
    *relaunch = (el_relaunch){.options = node->options, .workers = workers, .node = node};
}

void el_relaunch_deinit(el_relaunch *relaunch)
{
    el_generation_deinit(&relaunch->attempt.generation);
}

static void publish_notes(el_relaunch *relaunch)
{
    el_relaunch_write_notes(&relaunch->node->key, &relaunch->notes);
}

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

el_status el_relaunch_claim(el_relaunch *relaunch, el_error *err)
{
    const el_agent_options *options = relaunch->options;
    el_node *key = &relaunch->node->key;
    key->provisional = key->fixed_seats = true;
    key->settings =
        el_node_settings_create(options->nodes, options->has_secret ? &options->secret : NULL);
    const char *role = options->script.role ? options->script.role : "default";
    if (json_object_set_new(key->settings, "--role", el_json_string(role)) != 0)
        return el_fail_nomem(err, "listing the settings");
    EL_TRY(hash_command(&options->script.program, &relaunch->notes.command, err));
    publish_notes(relaunch);
    /* A job's name says that its nodes belong together. Without one, only their arguments do; and
     * paths may differ, as the program may yet turn out to run in place. */
    if (options->job_id_given) return EL_OK;
    return describe_command(key->settings, &options->script.program, EL_ARGV_IN_PLACE, err);
}

bool el_relaunch_has_signalled(const el_relaunch *relaunch)
{
    return relaunch->attempt.signalled_us != 0;
}

void el_relaunch_unclaim(el_relaunch *relaunch)
{
    el_local_node *node = relaunch->node;
    if (el_relaunch_has_signalled(relaunch)) el_workers_kill(relaunch->workers);
    json_decref(node->key.settings);
    node->key.settings = NULL;
    node->key.provisional = node->key.fixed_seats = false;
    node->key.finished = node->key.broken = node->broken.generation = 0;
    node->key.worker_count = 0;
    node->seated = node->regrouping = false;
    relaunch->notes = (el_relaunch_notes){0};
    publish_notes(relaunch);
}

/* They stand for places and not for processes, so ranks outlast a worker's failure. */
static void offer_seats(el_relaunch *relaunch)
{
    el_node *key = &relaunch->node->key;
    for (; key->worker_count < relaunch->workers->count; key->version++) {
        el_seat *seat = &relaunch->node->seats[key->worker_count++];
        *seat = (el_seat){.worker = el_token_create(), .address = key->address};
        el_copy(seat->node, sizeof seat->node, key->name);
    }
}

/* A job of one node also gets a new generation when etcd has lost its keys, and its workers have
 * nobody to meet again. Returns whether they go on in the new one. */
static bool carry_over(el_relaunch *relaunch, const el_generation *generation)
{
    el_attempt *attempt = &relaunch->attempt;
    el_local_node *node = relaunch->node;
    if (relaunch->options->nodes.max > 1 || !node->seated || attempt->generation.token == 0 ||
        attempt->superseded || *attempt->what)
        return false;
    attempt->generation.token = relaunch->notes.cleared = generation->token;
    attempt->generation.number = generation->number;
    if (attempt->finished_ms != 0) node->key.finished = generation->token;
    node->regrouping = false;
    publish_notes(relaunch);
    return true;
}

static void adopt(void *self, el_moment now)
{
    el_relaunch *relaunch = self;
    const el_view *view = el_rendezvous_view(now.rendezvous);
    relaunch->remark_ms = now.turn.now_ms + REMARK_MS;
    relaunch->runs_elsewhere = el_relaunch_runs(view, relaunch->notes.command);
    if (carry_over(relaunch, &view->generation)) return;
    if (el_attempt_supersede(&relaunch->attempt, view, now.turn.now_ms)) relaunch->failures = 0;
    el_attempt_stop(&relaunch->attempt, relaunch->workers, SIGTERM, now.turn.now_ms);
}

/* Asks for a new generation, and stops the rest of this one's workers. */
static void report_failure(el_relaunch *relaunch, uint64_t now_ms)
{
    el_attempt *attempt = &relaunch->attempt;
    el_local_node *node = relaunch->node;
    relaunch->notes.failure = attempt->failure;
    publish_notes(relaunch);
    node->key.broken = node->broken.generation = attempt->generation.token;
    el_local_node_set_news(node, attempt->news_kind, attempt->news);
    el_attempt_stop(attempt, relaunch->workers, SIGTERM, now_ms);
}

/* A shell that wraps the script dies at once when it is signalled, while the script may be saving.
 */
static bool may_reap(const void *self, pid_t pid)
{
    return !el_relaunch_has_signalled(self) ||
           (el_has_ended(pid) && !el_process_group_has_members(pid));
}

static el_status bury(void *self, const el_worker_exit *exit, el_moment now, el_stop_reason *stop,
                      el_error *err)
{
    (void)stop;
    (void)err;
    el_relaunch *relaunch = self;
    el_attempt *attempt = &relaunch->attempt;
    uint64_t now_ms = now.turn.now_ms;
    if (exit->wait_status != 0) {
        if (now.working && el_attempt_note_exit(attempt, relaunch->workers, exit, now_ms))
            report_failure(relaunch, now_ms);
    } else if (attempt->signalled_us == 0 && ++attempt->exited_well == relaunch->workers->count) {
        attempt->finished_ms = now_ms;
        relaunch->remark_ms = now_ms + REMARK_MS;
        relaunch->node->key.finished = attempt->generation.token;
        relaunch->node->key.version++;
    }
    return EL_OK;
}

/* Once the agent is stopping, the deadline is the lifecycle's. */
static el_status tend(void *self, el_moment now, el_error *err)
{
    (void)err;
    el_relaunch *relaunch = self;
    if (now.working && el_relaunch_has_signalled(relaunch) &&
        now.turn.now_ms >= relaunch->attempt.kill_ms && el_workers_running(relaunch->workers)) {
        el_workers_warn_overdue(relaunch->options->grace_s);
        el_workers_kill(relaunch->workers);
    }
    return EL_OK;
}

static el_status choose_store_port(const el_relaunch *relaunch, int *out, el_error *err)
{
    el_address any = {.port = relaunch->options->script.store.port};
    bool is_v6 = strchr(relaunch->node->key.address.host, ':');
    el_copy(any.host, sizeof any.host, is_v6 ? "::" : "0.0.0.0");
    *out = any.port;
    if (any.port != 0) {
        if (el_port_is_free(&any)) return EL_OK;
        return el_fail(err, EL_INVALID,
                       "--master-port %d is in use; leave it out to get a free one", any.port);
    }
    for (int i = 0; i < PORT_TRIES; i++) {
        *out = any.port = FIRST_STORE_PORT + (int)(el_token_create() / 2 % STORE_PORTS);
        if (any.port != relaunch->notes.store_port && el_port_is_free(&any)) return EL_OK;
    }
    return el_fail(err, EL_IO, "found no free port for the workers' store");
}

static el_status clear(el_relaunch *relaunch, const el_generation *generation, el_error *err)
{
    int port = 0;
    if (generation->seats[0].worker == relaunch->node->seats[0].worker)
        EL_TRY(choose_store_port(relaunch, &port, err));
    relaunch->notes.store_port = port;
    relaunch->notes.cleared = generation->token;
    publish_notes(relaunch);
    el_local_node_set_stalled(relaunch->node, false);
    return EL_OK;
}

/* Once all members have cleared: charges this node if it is to blame, and fails if it is spent. */
static el_status count_failure(el_relaunch *relaunch, const el_view *view, el_error *err)
{
    const el_attempt *attempt = &relaunch->attempt;
    int64_t allowed = relaunch->options->plain_max_restarts;
    if (!*attempt->what) return EL_OK;
    if (attempt->excused || !el_relaunch_is_to_blame(view, &relaunch->node->key)) {
        el_log(
            "that failure followed from another node, and does not count against --max-restarts");
        return EL_OK;
    }
    relaunch->restarts++;
    if (++relaunch->failures <= allowed) {
        el_log("restarting the workers (%" PRId64 " of %" PRId64 ")", relaunch->failures, allowed);
        return EL_OK;
    }
    return el_fail(err, EL_IO,
                   "%s has failed %" PRId64 " time%s in a row (--max-restarts is %" PRId64
                   "); last, %s",
                   relaunch->options->job_path, relaunch->failures,
                   el_plural((size_t)relaunch->failures), allowed, attempt->what);
}

static el_placing place(const el_relaunch *relaunch, const el_generation *generation,
                        const el_node *first)
{
    const el_address *asked = &relaunch->options->script.store;
    size_t first_rank = (size_t)el_generation_rank(generation, relaunch->node->seats[0].worker);
    el_generation before = {.seats = generation->seats, .world = first_rank};
    el_placing placing = {.first_rank = first_rank,
                          .world = generation->world,
                          .node_rank = el_generation_nodes(&before),
                          .nodes = el_generation_nodes(generation),
                          .store = *asked->host ? *asked : first->address,
                          .restarts = relaunch->restarts};
    placing.store.port = el_relaunch_read_notes(first).store_port;
    return placing;
}

static el_status launch(el_relaunch *relaunch, const el_view *view, const el_node *first,
                        uint64_t now_ms, el_error *err)
{
    el_attempt *attempt = &relaunch->attempt;
    EL_TRY(count_failure(relaunch, view, err));
    el_generation_deinit(&attempt->generation);
    *attempt = (el_attempt){.started_ms = now_ms, .output.changed_ms = now_ms};
    if (!el_generation_copy(&attempt->generation, &view->generation))
        return el_fail_nomem(err, "starting the workers");
    relaunch->node->regrouping = false;
    el_placing placing = place(relaunch, &view->generation, first);
    for (size_t i = 0; i < relaunch->workers->count; i++)
        EL_TRY(el_workers_start(relaunch->workers, i, relaunch->node->key.address.host, &placing,
                                err));
    return EL_OK;
}

static bool is_time_to_remark(el_relaunch *relaunch, uint64_t now_ms)
{
    if (now_ms < relaunch->remark_ms) return false;
    relaunch->remark_ms = now_ms + 3 * (uint64_t)REMARK_MS;
    return true;
}

static el_status await_launch(el_relaunch *relaunch, const el_view *view, uint64_t now_ms,
                              el_error *err)
{
    if (el_workers_running(relaunch->workers)) return EL_OK;
    if (relaunch->notes.cleared != view->generation.token)
        return clear(relaunch, &view->generation, err);
    el_relaunch_survey survey = el_relaunch_look(view);
    if (survey.cleared) return launch(relaunch, view, survey.first, now_ms, err);
    if (survey.awaited && is_time_to_remark(relaunch, now_ms))
        el_log("waiting for node %s to stop its earlier workers", survey.awaited->name);
    return EL_OK;
}

/* It is a hang only once no node's workers print. */
static void watch_output(el_relaunch *relaunch, const el_view *view, el_turn turn)
{
    el_attempt *attempt = &relaunch->attempt;
    double timeout_s = relaunch->options->hang_timeout_s;
    if (timeout_s == 0 || attempt->signalled_us != 0 || !el_workers_running(relaunch->workers))
        return;
    uint64_t bytes = 0;
    for (size_t i = 0; i < relaunch->workers->count; i++)
        bytes += el_logs_bytes(&relaunch->workers->logs, i);
    bool stalled = el_hangs_output_has_stalled(&attempt->output, bytes, timeout_s, turn);
    el_local_node_set_stalled(relaunch->node, stalled);
    if (stalled && el_relaunch_look(view).stalled &&
        el_attempt_note_silence(attempt, timeout_s, turn.now_ms))
        report_failure(relaunch, turn.now_ms);
}

/* A node whose workers have finished stays, as a failure elsewhere would need it again. */
static void await_end(el_relaunch *relaunch, el_moment now, el_stop_reason *stop)
{
    bool cut_off = el_rendezvous_trouble(now.rendezvous) &&
                   now.turn.now_ms - relaunch->attempt.finished_ms > FINISHED_PATIENCE_MS;
    if (cut_off)
        el_warn("this node's workers have finished; without etcd, nothing is known of the others");
    if (cut_off || el_relaunch_look(el_rendezvous_view(now.rendezvous)).finished)
        *stop = el_stop_on_ending(&(el_ending){.token = el_token_create()}, !cut_off);
    else if (is_time_to_remark(relaunch, now.turn.now_ms))
        el_log("this node's workers have finished; waiting for the other nodes'");
}

static el_status follow(void *self, el_moment now, el_stop_reason *stop, el_error *err)
{
    el_relaunch *relaunch = self;
    const el_view *view = el_rendezvous_view(now.rendezvous);
    const el_generation *generation = &view->generation;
    offer_seats(relaunch);
    if (!relaunch->node->seated || generation->token != relaunch->node->generation ||
        generation->waiting)
        return EL_OK;
    if (generation->token != relaunch->attempt.generation.token)
        return await_launch(relaunch, view, now.turn.now_ms, err);
    watch_output(relaunch, view, now.turn);
    if (relaunch->attempt.finished_ms != 0) await_end(relaunch, now, stop);
    return EL_OK;
}

/* A spare's command counts as run if a member had the same. */
static el_status check_finished(const void *self, el_error *err)
{
    const el_relaunch *relaunch = self;
    if (relaunch->attempt.finished_ms != 0 || relaunch->runs_elsewhere) return EL_OK;
    return el_fail(err, EL_IO,
                   "job %s has finished without this node, and no other ran %s with its "
                   "arguments. Give each run its own --job-id.",
                   relaunch->options->job_id, relaunch->options->job_path);
}

static void dismiss(void *self, const el_stop_reason *reason, uint64_t now_ms, uint64_t deadline_ms)
{
    (void)deadline_ms; /* the signal is all that a plain program is told */
    el_relaunch *relaunch = self;
    int number = reason->cause == EL_STOP_SIGNAL ? reason->signal_number : SIGTERM;
    el_attempt_stop(&relaunch->attempt, relaunch->workers, number, now_ms);
}

static el_worker_summary summarize(const void *self)
{
    const el_relaunch *relaunch = self;
    bool running = el_workers_running(relaunch->workers);
    return (el_worker_summary){.training = running,
                               .all_done = !running,
                               .gather_ms = (uint64_t)(relaunch->options->script.gather_s * 1000)};
}

static const char *quitter(const void *self, const el_view *view)
{
    const el_relaunch *relaunch = self;
    const el_generation *last = &relaunch->attempt.generation;
    for (size_t i = 0; i < last->world; i++) {
        const el_departure *departure = el_view_departure(view, last->seats[i].node);
        if (departure && departure->farewell.kind == EL_DEPARTURE_GAVE_UP) return departure->node;
    }
    return NULL;
}

const el_supervisor_ops el_relaunch_ops = {
    .keeps_state = false,
    .on_signal = "passing it to the workers, and leaving",
    .summarize = summarize,
    .quitter = quitter,
    .may_reap = may_reap,
    .bury = bury,
    .tend = tend,
    .adopt = adopt,
    .follow = follow,
    .check_finished = check_finished,
    .dismiss = dismiss,
};

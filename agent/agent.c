#include "agent/agent.h"

#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "agent/etcd/hosted_etcd.h"
#include "agent/process/janitor.h"
#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "rendezvous/orders.h"
#include "rendezvous/seating.h"

enum {
    TICK_MS = 50,
    PARTING_MS = 3000, /* without a farewell, the peers see our sockets close instead */
    HANDOVER_MS = PARTING_MS + 2000,
    SHORTEST_LEASE_S = 10,
    LONGEST_SAVE_S = 86400,
};

static uint64_t milliseconds(double seconds)
{
    return (uint64_t)(seconds * 1000);
}

/* The lease is only a backstop, for a node that nobody is left to watch. */
int64_t el_agent_lease_s(const el_agent_options *options)
{
    return EL_MAX(SHORTEST_LEASE_S, (int64_t)ceil(3 * options->heartbeat_timeout_s));
}

/* One save may be under way when the last begins. */
static double grace_s(const el_agent *agent)
{
    const el_agent_options *options = agent->options;
    return options->grace_given ? options->grace_s
                                : options->grace_s + floor(2 * agent->longest_save_s);
}

void el_agent_note_save(el_agent *agent, double seconds)
{
    double limit_s = agent->options->grace_s;
    if (seconds > limit_s && agent->longest_save_s <= limit_s)
        el_warn("a save has taken %.1f s. Steps are lost at a preemption unless %s more than that.",
                seconds,
                agent->options->grace_given ? "--grace and the platform allow"
                                            : "the platform waits");
    agent->longest_save_s = EL_MAX(agent->longest_save_s, EL_MIN(seconds, LONGEST_SAVE_S));
}

static void begin_stopping(el_agent *agent, int exit_code, el_farewell farewell)
{
    agent->exit_code = exit_code;
    agent->farewell = farewell;
    if (agent->phase >= EL_AGENT_STOPPING) return;
    agent->phase = agent->phase == EL_AGENT_CONNECTING ? EL_AGENT_DONE : EL_AGENT_STOPPING;
    agent->deadline_ms = agent->now_ms + milliseconds(grace_s(agent));
    agent->allowed_s = grace_s(agent);
}

void el_agent_stop(el_agent *agent, int exit_code, el_farewell farewell)
{
    if (agent->phase >= EL_AGENT_STOPPING) return;
    begin_stopping(agent, exit_code, farewell);
    el_workers_dismiss(agent, true);
}

static bool has_failed(const el_agent *agent)
{
    return agent->phase >= EL_AGENT_STOPPING && agent->exit_code != EL_EXIT_LEFT;
}

void el_agent_fail(el_agent *agent, const el_error *err)
{
    if (has_failed(agent)) return; /* several workers may find the same fault */
    el_farewell farewell = el_farewell_of(EL_DEPARTURE_GAVE_UP, "gave up: %.*s",
                                          (int)strcspn(err->message, "\n"), err->message);
    el_event_log_write(&agent->journal, json_pack("{s:s, s:i, s:o}", "event", "error", "exit_code",
                                                  el_exit_code(err->status), "message",
                                                  el_json_string(err->message)));
    begin_stopping(agent, el_report_error(err), farewell);
    el_workers_dismiss(agent, true);
}

void el_agent_end(el_agent *agent, const el_ending *ending, bool announce, bool already)
{
    if (has_failed(agent)) return;
    if (announce) agent->ending = *ending;
    if (ending->failed) {
        el_error err;
        el_error_set(&err, EL_DIVERGED, "the job has failed: %s", ending->detail);
        el_workers_kill(agent);
        el_agent_fail(agent, &err);
        return;
    }
    if (agent->self.relaunch.plain && !el_plain_has_run(agent)) {
        el_error err;
        el_error_set(&err, EL_IO,
                     "job %s has finished without this node, and no other ran %s with its "
                     "arguments. Give each run its own --job-id.",
                     agent->options->job_id, agent->options->job_path);
        el_agent_fail(agent, &err);
        return;
    }
    if (agent->self.relaunch.plain) {
        el_event_log_write(&agent->journal, json_pack("{s:s}", "event", "finished"));
        el_log("the job has finished");
    } else {
        el_events_finished(&agent->journal.events, agent->options->work_dir.text, ending->step,
                           ending->detail, already);
    }
    bool was_leaving = agent->phase >= EL_AGENT_STOPPING;
    begin_stopping(agent, EL_EXIT_FINISHED, el_farewell_of(EL_DEPARTURE_JOB_ENDED, "has finished"));
    /* What a script does after its loop may take any time. */
    if (agent->self.in_place && !was_leaving) agent->deadline_ms = EL_NEVER;
    el_workers_dismiss(agent, false);
}

static void take_signals(el_agent *agent)
{
    for (int number; (number = el_signal_take(agent->signals)) != 0;) {
        if (number == SIGCHLD) continue;
        if (number == SIGINT && agent->interrupted) {
            el_log("interrupted again; exiting at once");
            el_agent_stop(agent, EL_EXIT_LEFT,
                          el_farewell_of(EL_DEPARTURE_LEFT, "was interrupted"));
            agent->phase = EL_AGENT_DONE;
            return;
        }
        agent->interrupted |= number == SIGINT;
        agent->allowed_s = grace_s(agent);
        agent->deadline_ms =
            EL_MIN(agent->deadline_ms, agent->now_ms + milliseconds(grace_s(agent)));
        if (agent->phase >= EL_AGENT_STOPPING) continue;
        agent->signal_number = number;
        el_farewell farewell =
            el_farewell_of(EL_DEPARTURE_LEFT, "left on SIG%s", sigabbrev_np(number));
        el_log("SIG%s: %s%s", sigabbrev_np(number),
               agent->self.relaunch.plain ? "passing it to the workers, and leaving"
                                          : "leaving after this step",
               number == SIGINT ? " (Ctrl-C again exits at once)" : "");
        el_agent_stop(agent, EL_EXIT_LEFT, farewell);
    }
}

static void say_left(el_agent *agent)
{
    const el_view *view = el_rendezvous_view(agent->rendezvous);
    const el_node *own = el_membership_own_key(view, &agent->self);
    size_t others = el_seating_ready_nodes(view);
    others -= others > 0 && own && own->worker_count > 0;
    /* A group that saved as it left has all left, whatever its keys still say. */
    bool goes_on = others > 0 && !(agent->left.saved && agent->left.with_group);
    bool plain = agent->self.relaunch.plain;
    el_events_left(&agent->journal.events, plain ? NULL : agent->options->work_dir.text,
                   agent->left.step, agent->left.saved, goes_on);
    if (goes_on && (int64_t)others < agent->options->nodes.min)
        el_log("the nodes that remain are too few to train; they %s and wait for more",
               plain ? "stop" : "save");
}

static void note_stopped(el_agent *agent)
{
    el_event_log_write(&agent->journal,
                       json_pack("{s:s, s:I, s:b}", "event", "stopped", "step",
                                 (json_int_t)agent->left.step, "saved", agent->left.saved));
    if (!agent->left.saved) return;
    agent->farewell = el_farewell_of(EL_DEPARTURE_STOPPED_AND_SAVED,
                                     "was stopped, and saved step %" PRId64, agent->left.step);
    agent->farewell.step = agent->left.step;
}

static int conclude(const el_agent *agent)
{
    if (!agent->stopped || agent->exit_code != EL_EXIT_LEFT) return agent->exit_code;
    if (agent->left.saved)
        el_log("step %" PRId64 " is saved in %s", agent->left.step, agent->options->work_dir.text);
    el_log("job %s was stopped with elastic-ctl. To go on, %sstart the agents again.",
           agent->options->job_id, agent->options->etcd ? "run `elastic-ctl resume` and " : "");
    return EL_EXIT_JOB_FAILED;
}

static void move_towards_exit(el_agent *agent)
{
    bool overdue = agent->now_ms >= agent->deadline_ms;
    bool is_idle = !el_workers_running(agent) && !(agent->stopped && el_control_awaits_save(agent));
    if (agent->phase == EL_AGENT_STOPPING && (overdue || is_idle)) {
        if (el_workers_running(agent))
            el_warn("the workers did not stop within the grace time of %g s, and are killed",
                    agent->allowed_s);
        if (el_workers_running(agent) && agent->self.in_place &&
            agent->exit_code == EL_EXIT_FINISHED)
            agent->exit_code = EL_EXIT_GAVE_UP;
        el_workers_kill(agent);
        if (agent->exit_code == EL_EXIT_LEFT) (agent->stopped ? note_stopped : say_left)(agent);
        agent->phase = EL_AGENT_PARTING;
        agent->deadline_ms =
            agent->now_ms + EL_MAX(PARTING_MS, milliseconds(agent->options->parting_s));
    } else if (agent->phase == EL_AGENT_PARTING &&
               (overdue ||
                (agent->ending.token == 0 && el_rendezvous_trouble(agent->rendezvous)))) {
        agent->phase = EL_AGENT_DONE;
    }
}

static el_status wait_for_news(el_agent *agent, el_error *err)
{
    struct pollfd fds[1 + EL_HEARTBEATS_FD_COUNT + EL_WORKER_LIMIT] = {{.fd = agent->signals}};
    size_t count = 1 + el_heartbeats_fds(&agent->peers, fds + 1);
    for (int64_t i = 0; i < agent->options->worker_count; i++)
        if (agent->slots[i].worker.fd >= 0) fds[count++].fd = agent->slots[i].worker.fd;
    return el_etcd_wait(agent->etcd, fds, count, TICK_MS, err);
}

/* A node that has joined has state to lose, and waits for somebody to mend etcd instead. A hosted
 * etcd may be that of the job before, which is about to end. */
static void heed_refusal(el_agent *agent)
{
    const char *refusal = el_etcd_refusal(agent->etcd);
    if (!refusal) agent->refused_ms = 0;
    if (!refusal || agent->phase >= EL_AGENT_WORKING) return;
    if (agent->refused_ms == 0) agent->refused_ms = agent->now_ms;
    if (agent->options->etcd_access.hosted && agent->now_ms < agent->refused_ms + HANDOVER_MS)
        return;
    el_error err;
    el_error_set(&err, EL_INVALID, "cannot use etcd at %s", refusal);
    el_agent_fail(agent, &err);
}

/* Even an error of the agent's own lets the workers hand over or save their state first. */
static void turn(el_agent *agent, el_janitor *janitor)
{
    el_error err;
    uint64_t gap_ms = el_now_ms() - agent->now_ms;
    agent->now_ms += gap_ms;
    if (gap_ms > agent->peers.timeout_ms) agent->lost_ms = gap_ms;
    take_signals(agent);
    el_workers_service(agent);
    el_hangs_service(agent);
    move_towards_exit(agent);
    if (agent->phase != EL_AGENT_DONE && el_node_service(agent, &err) != EL_OK)
        el_agent_fail(agent, &err);
    if (agent->options->etcd) heed_refusal(agent);
    el_patience_service(agent);
    if (el_control_service(agent, &err) != EL_OK) el_agent_fail(agent, &err);
    for (size_t i = 0; i < (size_t)agent->options->worker_count; i++)
        el_janitor_follow(janitor, i, &agent->slots[i].worker);
    if (agent->phase != EL_AGENT_DONE && wait_for_news(agent, &err) != EL_OK)
        el_agent_fail(agent, &err);
}

static el_status init(el_agent *agent, el_agent_options *options, el_error *err)
{
    agent->options = options;
    agent->folder = (el_folder){.lock = -1, .fresh = options->fresh ? EL_FRESH_ASKED : EL_FRESH_NO};
    agent->name_claim = agent->journal.events.fd = -1;
    agent->private_etcd = (el_private_etcd){.hosted = options->hosted, .use_lock = -1};
    if (!options->etcd || options->hosted.port != 0)
        agent->private_etcd.work_dir = options->work_dir.text;
    agent->self =
        (el_node){.instance = el_token_create(), .workers = agent->seats, .place = options->place};
    for (size_t i = 0; i < EL_WORKER_LIMIT; i++)
        agent->slots[i].worker.fd = -1;
    el_heartbeats_init(&agent->peers, agent->self.instance,
                       milliseconds(options->heartbeat_timeout_s));

    EL_TRY(el_control_init(agent, err));
    EL_TRY(el_hosted_etcd_init(&agent->private_etcd, options, err));
    if (agent->private_etcd.work_dir) EL_TRY(el_private_etcd_ensure(&agent->private_etcd, err));
    const char *urls = options->etcd ? options->etcd : agent->private_etcd.url.text;
    EL_TRY(el_etcd_create(urls, &agent->etcd, err));
    EL_TRY(el_etcd_set_access(agent->etcd, &options->etcd_access, err));
    if (agent->private_etcd.closed)
        EL_TRY(el_etcd_use_secret(agent->etcd, &agent->private_etcd.secret, err));
    EL_TRY(el_lone_init(agent, err));
    return el_rendezvous_create(agent->etcd, options->job_id, options->nodes,
                                el_agent_lease_s(options), &agent->rendezvous, err);
}

static void deinit(el_agent *agent)
{
    el_workers_kill(agent);
    el_heartbeats_deinit(&agent->peers);
    el_rendezvous_destroy(agent->rendezvous);
    el_lone_deinit(agent);
    el_etcd_destroy(agent->etcd);
    el_control_deinit(agent);
    el_event_log_deinit(&agent->journal);
    json_decref(agent->self.settings);
    el_close(&agent->name_claim);
    el_folder_release(agent);
    el_private_etcd_release(&agent->private_etcd);
    el_script_deinit(agent);
}

static int run(el_agent_options *options, int signals, el_janitor *janitor)
{
    el_error err;
    el_agent *agent = calloc(1, sizeof *agent);
    if (!agent) {
        el_error_set(&err, EL_NOMEM, "out of memory");
        return el_report_error(&err);
    }
    agent->signals = signals;
    el_status status = init(agent, options, &err);
    while (status == EL_OK && agent->phase != EL_AGENT_DONE)
        turn(agent, janitor);
    int exit_code = status == EL_OK ? conclude(agent) : el_report_error(&err);
    deinit(agent);
    free(agent);
    return exit_code;
}

int el_agent_run(el_agent_options *options, int signals)
{
    el_error err;
    el_janitor janitor;
    el_status status = el_janitor_start(&janitor, options->argv, &err);
    int exit_code = status == EL_OK ? run(options, signals, &janitor) : el_report_error(&err);
    el_janitor_stop(&janitor);
    return exit_code;
}

#include "agent/agent.h"

#include <signal.h>
#include <stdlib.h>

#include "agent/deadlock.h"
#include "agent/etcd/job_etcd.h"
#include "agent/heartbeats.h"
#include "agent/join_wait.h"
#include "agent/lifecycle.h"
#include "agent/process/janitor.h"
#include "agent/quarantine/quarantine.h"
#include "agent/run_record.h"
#include "agent/status_feed.h"
#include "agent/stop_report.h"
#include "agent/supervise/in_place.h"
#include "agent/supervise/relaunch.h"
#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/workdir/fresh.h"
#include "rendezvous/orders.h"
#include "rendezvous/seating.h"

enum { TICK_MS = 50 };

typedef struct {
    const el_agent_options *options;
    int signals;
    el_janitor *janitor;
    el_turn turn;
    el_lifecycle lifecycle;

    el_job_etcd etcd;
    el_local_node node;
    el_heartbeats heartbeats;
    el_work_folder folder;
    el_run_recorder recorder;
    el_join_wait join_wait;
    el_quarantine quarantine;
    el_deadlock_watch deadlock;
    el_event_log log;
    el_status_feed feed;

    el_workers workers;
    el_supervisor supervisor; /* one of the next two */
    el_in_place in_place;
    el_relaunch relaunch;
} el_agent;

static bool is_in(const el_agent *agent, el_agent_phase phase)
{
    return agent->lifecycle.phase == phase;
}

static el_moment moment(const el_agent *agent)
{
    return (el_moment){agent->turn, agent->etcd.rendezvous, is_in(agent, EL_PHASE_WORKING)};
}

static el_worker_summary summary(const el_agent *agent)
{
    return agent->supervisor.ops->summarize(agent->supervisor.self);
}

static bool keeps_state(const el_agent *agent)
{
    return agent->supervisor.ops->keeps_state;
}

static bool others_are_saving(const el_agent *agent, const el_view *view)
{
    return view && el_orders_say_stop(view) && !summary(agent).last_step.saved &&
           el_view_has_holder(view, agent->node.key.instance);
}

static el_stop_report stop_report(el_agent *agent)
{
    return (el_stop_report){&agent->lifecycle.reason, &agent->node, agent->supervisor.ops,
                            &agent->log};
}

static void perform(el_agent *agent, el_lifecycle_action action)
{
    const el_stop_reason *reason = &agent->lifecycle.reason;
    switch (action) {
    case EL_DO_ANNOUNCE_REASON: el_stop_report_reason(stop_report(agent)); break;
    case EL_DO_REMEMBER_STOP: el_work_folder_remember_stop(&agent->folder); break;
    case EL_DO_DISMISS_WORKERS:
        agent->supervisor.ops->dismiss(agent->supervisor.self, reason, agent->turn.now_ms,
                                       agent->lifecycle.deadline_ms);
        break;
    case EL_DO_WARN_OVERDUE: el_workers_warn_overdue(agent->lifecycle.allowed_s); break;
    case EL_DO_KILL_WORKERS: el_workers_kill(&agent->workers); break;
    case EL_DO_REPORT_LEAVING:
        el_stop_report_leaving(stop_report(agent), el_rendezvous_view(agent->etcd.rendezvous));
        break;
    case EL_DO_ANNOUNCE_ABORT: el_log("interrupted again; exiting at once"); break;
    }
}

static void step_lifecycle(el_agent *agent, el_lifecycle_event event)
{
    const el_view *view = el_rendezvous_view(agent->etcd.rendezvous);
    el_worker_summary workers = summary(agent);
    el_lifecycle_facts facts = {.workers_running = el_workers_running(&agent->workers),
                                .workers_save = keeps_state(agent),
                                .workers_run_on = workers.run_on,
                                .longest_save_s = workers.longest_save_s,
                                .last_step = workers.last_step,
                                .others_saving = others_are_saving(agent, view),
                                .etcd_away = el_rendezvous_trouble(agent->etcd.rendezvous),
                                .etcd_has_guests = agent->options->hosted.port != 0 && view &&
                                                   view->node_count > 0};
    el_lifecycle_actions actions =
        el_lifecycle_step(&agent->lifecycle, &event, &facts, agent->turn.now_ms);
    for (size_t i = 0; i < actions.count; i++)
        perform(agent, actions.items[i]);
}

/* Does nothing for a reason of zero. */
static void stop_for(el_agent *agent, const el_stop_reason *reason)
{
    if (reason->cause == EL_STOP_NONE) return;
    el_stop_reason instead = {.cause = EL_STOP_ERROR};
    if (reason->cause == EL_STOP_FINISHED &&
        agent->supervisor.ops->check_finished(agent->supervisor.self, &instead.error) != EL_OK)
        reason = &instead;
    step_lifecycle(agent, (el_lifecycle_event){EL_LIFECYCLE_REASON, .reason = reason});
}

static void stop_on_failure(el_agent *agent, el_status status, const el_error *err)
{
    if (status != EL_OK) stop_for(agent, &(el_stop_reason){EL_STOP_ERROR, .error = *err});
}

static void take_signals(el_agent *agent)
{
    for (int number; !is_in(agent, EL_PHASE_DONE) && (number = el_signal_take(agent->signals));)
        if (number != SIGCHLD)
            step_lifecycle(agent,
                           (el_lifecycle_event){EL_LIFECYCLE_SIGNAL, .signal_number = number});
}

/* The script has turned out to use libelastic. From here on it needs the work folder, and with
 * that the job has a secret. */
static el_status hand_over(el_agent *agent, el_error *err)
{
    const el_agent_options *options = agent->options;
    EL_ASSERT(agent->supervisor.ops == &el_relaunch_ops);
    if (options->script.work_dir_is_temporary)
        return el_fail(err, EL_INVALID,
                       "%s saves checkpoints, but runs/ cannot be written; give a --work-dir",
                       options->job_path);
    EL_TRY(el_agent_options_secret(options, &agent->node.secret, err));
    el_heartbeats_change_secret(&agent->heartbeats, &agent->node.secret);
    el_log("%s uses libelastic, so its workers stay when the nodes change", options->job_path);
    el_relaunch_unclaim(&agent->relaunch);
    el_in_place_take_over(&agent->in_place);
    agent->supervisor = (el_supervisor){&el_in_place_ops, &agent->in_place};
    return EL_OK;
}

static bool is_routine(const el_worker_message *message)
{
    return message->type == EL_WORKER_ACTIVE ||
           (message->type == EL_WORKER_EVENT &&
            el_same(el_json_text(message->event, "event"), "step"));
}

static el_status hear(el_agent *agent, size_t local_rank, const el_worker_message *message,
                      el_error *err)
{
    if (agent->supervisor.ops == &el_relaunch_ops) {
        if (el_relaunch_has_signalled(&agent->relaunch)) return EL_OK;
        EL_TRY(hand_over(agent, err));
        if (el_job_etcd_take_usual_id(&agent->etcd)) agent->node.key.seen_generation = 0;
    }
    if (!is_routine(message)) el_logs_catch_up(&agent->workers.logs, local_rank, false);
    el_deadlock_hear(&agent->deadlock, local_rank, agent->workers.items[local_rank].token, message,
                     agent->turn.now_ms);
    el_stop_reason stop = {0};
    EL_TRY(el_in_place_hear(&agent->in_place, local_rank, message, agent->etcd.rendezvous,
                            agent->turn.now_ms, &stop, err));
    stop_for(agent, &stop);
    return EL_OK;
}

static void serve_worker(el_agent *agent, size_t local_rank)
{
    const el_supervisor *supervisor = &agent->supervisor;
    el_worker *worker = &agent->workers.items[local_rank];
    el_worker_exit exit = {.local_rank = local_rank, .pid = worker->pid};
    bool ended = worker->pid > 0 && supervisor->ops->may_reap(supervisor->self, worker->pid) &&
                 el_worker_reap(worker, agent->turn.now_ms, &exit.wait_status);
    el_error err;
    el_worker_message message;
    for (json_t *line; (line = el_worker_receive(worker, &message)); json_decref(line))
        stop_on_failure(agent, hear(agent, local_rank, &message, &err), &err);
    if (!ended) return;
    exit.out_of_memory = el_worker_ran_out_of_memory(worker, exit.wait_status);
    stop_on_failure(agent, el_worker_check_started(worker, &err), &err);
    el_logs_catch_up(&agent->workers.logs, local_rank, true);
    el_worker_stop(worker);
    el_stop_reason stop = {0};
    stop_on_failure(
        agent, supervisor->ops->bury(supervisor->self, &exit, moment(agent), &stop, &err), &err);
    stop_for(agent, &stop);
}

static el_status serve_workers(el_agent *agent, el_error *err)
{
    el_event_log_losses(&agent->log, el_logs_take_lost(&agent->workers.logs));
    for (size_t i = 0; i < agent->workers.count; i++)
        serve_worker(agent, i);
    return agent->supervisor.ops->tend(agent->supervisor.self, moment(agent), err);
}

static void obey_orders(el_agent *agent, const el_view *view)
{
    if (el_orders_say_stop(view)) stop_for(agent, &(el_stop_reason){.cause = EL_STOP_JOB_STOPPED});
    if (is_in(agent, EL_PHASE_WORKING) && el_orders_for(view, agent->node.key.instance).drain != 0)
        stop_for(agent, &(el_stop_reason){.cause = EL_STOP_DRAINED});
}

static el_status keep_run_record(el_agent *agent, const el_view *view, el_error *err)
{
    const el_local_node *node = &agent->node;
    el_run_facts facts = {
        .durable_step = agent->log.durable_step,
        .folder_run = agent->folder.run,
        .leads = el_generation_rank(&view->generation, node->seats[0].worker) == 0,
        .stopping = el_lifecycle_is_stopping(&agent->lifecycle),
        .finished = node->seated && agent->lifecycle.reason.cause == EL_STOP_FINISHED};
    return el_run_recorder_service(&agent->recorder, &facts, agent->etcd.rendezvous,
                                   agent->turn.now_ms, err);
}

/* Leaves the phase as it is while there is something to wait for. */
static el_status enter(el_agent *agent, el_error *err)
{
    const el_agent_options *options = agent->options;
    el_local_node *node = &agent->node;
    bool is_stopped;
    EL_TRY(el_run_record_recall_stop(options, agent->etcd.rendezvous, agent->turn.now_ms,
                                     &is_stopped, err));
    if (is_stopped) return EL_OK;
    if (el_in_place_claim(&agent->in_place)) {
        EL_TRY(
            el_work_folder_claim(&agent->folder, agent->etcd.rendezvous, agent->turn.now_ms, err));
        if (!el_work_folder_is_claimed(&agent->folder)) return EL_OK;
        EL_TRY(el_agent_options_secret(options, &node->secret, err));
    } else {
        /* Plain programs keep nothing in the work folder, and need not share it. All that a secret
         * could guard for them is the heartbeats, so unless one is given it is zeros. */
        agent->supervisor = (el_supervisor){&el_relaunch_ops, &agent->relaunch};
        EL_TRY(el_relaunch_claim(&agent->relaunch, err));
    }
    EL_TRY(el_local_node_choose_name(node, err));
    const char *host = options->advertise_addr ? options->advertise_addr
                                               : el_etcd_local_address(agent->etcd.client);
    EL_TRY(el_heartbeats_listen(&agent->heartbeats, host, &node->secret, &node->key.address, err));
    step_lifecycle(agent, (el_lifecycle_event){.kind = EL_LIFECYCLE_ENTERED});
    return EL_OK;
}

/* Only now, so that an agent whose name is taken writes nothing under that name. */
static el_status begin_work(el_agent *agent, el_error *err)
{
    const el_agent_options *options = agent->options;
    const char *name = agent->node.key.name;
    EL_TRY(el_event_log_open(&agent->log, options->work_dir.text, name, err));
    el_log("joined job %s as node %s, in %s", options->job_id, name, options->work_dir.text);
    step_lifecycle(agent, (el_lifecycle_event){.kind = EL_LIFECYCLE_REGISTERED});
    return serve_workers(agent, err);
}

/* After a hand-over, the folder is claimed only while the workers already run. */
static el_status keep_work_folder(el_agent *agent, el_error *err)
{
    el_work_folder *folder = &agent->folder;
    el_rendezvous *rendezvous = agent->etcd.rendezvous;
    if (keeps_state(agent) && !el_lifecycle_is_stopping(&agent->lifecycle) &&
        !el_work_folder_is_claimed(folder))
        EL_TRY(el_work_folder_claim(folder, rendezvous, agent->turn.now_ms, err));
    if (!is_in(agent, EL_PHASE_WORKING) && !el_work_folder_is_claimed(folder)) return EL_OK;
    return el_work_folder_keep(folder, rendezvous, el_job_etcd_urls(&agent->etcd),
                               agent->turn.now_ms, err);
}

static void watch_peers(el_agent *agent, const el_view *view)
{
    el_heartbeats *heartbeats = &agent->heartbeats;
    const el_node *watched[EL_WATCH_LIMIT];
    size_t count = el_local_node_watch_list(&agent->node, view, heartbeats->verdicts, watched);
    el_heartbeats_watch(heartbeats, watched, count, agent->turn.now_ms);
    if (heartbeats->outdated_count > 0 && !el_seating_any_provisional(view))
        el_heartbeats_drop_outdated(heartbeats);
    el_heartbeats_service(heartbeats, agent->turn);
    el_local_node_report_break(&agent->node, agent->etcd.rendezvous, agent->turn.now_ms);
}

static void adopt(el_agent *agent, const el_view *view)
{
    el_local_node_adopt(&agent->node, view, &agent->log);
    if (agent->node.seated)
        el_event_log_generation(&agent->log, &view->generation, agent->options->nodes,
                                keeps_state(agent));
    else
        el_event_log_count_generation(&agent->log, &view->generation);
    agent->supervisor.ops->adopt(agent->supervisor.self, moment(agent));
}

/* A script may run on long after its job, while other nodes begin the next under the same id. */
static bool is_parting(const el_agent *agent, const el_worker_summary *workers)
{
    return is_in(agent, EL_PHASE_PARTING) || (agent->lifecycle.reason.cause == EL_STOP_FINISHED &&
                                              workers->run_on && workers->all_done);
}

static void keep_quarantine(el_agent *agent)
{
    el_worker_summary workers = summary(agent);
    el_stop_reason stop = {0};
    el_quarantine_service(&agent->quarantine, &workers, keeps_state(agent), moment(agent), &stop);
    stop_for(agent, &stop);
}

static el_status step_membership(el_agent *agent, const el_view *view, el_action *out,
                                 el_error *err)
{
    el_rendezvous *rendezvous = agent->etcd.rendezvous;
    el_node *key = &agent->node.key;
    const el_verdict *verdicts = agent->heartbeats.verdicts;
    if (is_in(agent, EL_PHASE_WORKING)) keep_quarantine(agent);
    if (is_in(agent, EL_PHASE_WORKING)) {
        el_stop_reason stop = {0};
        EL_TRY(agent->supervisor.ops->follow(agent->supervisor.self, moment(agent), &stop, err));
        stop_for(agent, &stop);
    }
    key->version +=
        el_membership_update_complaints(el_rendezvous_membership(rendezvous), view, verdicts, key);
    el_worker_summary workers = summary(agent);
    el_facts facts = {.self = key,
                      .verdicts = verdicts,
                      .ending = &agent->lifecycle.reason.ending,
                      .gather_ms = workers.gather_ms};
    el_farewell farewell;
    if (is_parting(agent, &workers)) {
        farewell = el_stop_farewell(&agent->lifecycle.reason);
        facts.farewell = &farewell;
    }
    return el_rendezvous_step(rendezvous, facts, agent->turn.now_ms, out, err);
}

/* Acts on what the membership protocol decides, until it has no more to say for now. */
static el_status take_part(el_agent *agent, const el_view *view, el_error *err)
{
    for (;;) {
        el_action action;
        EL_TRY(step_membership(agent, view, &action, err));
        switch (action.kind) {
        case EL_ACT_ADOPT: adopt(agent, view); break;
        case EL_ACT_END: {
            el_stop_reason stop = el_stop_on_ending(&view->ending, false);
            stop_for(agent, &stop);
            break;
        }
        case EL_ACT_EVICTED: el_event_log_evicted(&agent->log, action.why, "joining again"); break;
        case EL_ACT_NAME_TAKEN: return el_local_node_yield_name(&agent->node, action.node, err);
        case EL_ACT_OTHER_SETTINGS:
            return el_local_node_refuse_settings(&agent->node, action.node, err);
        case EL_ACT_GONE:
            step_lifecycle(agent, (el_lifecycle_event){.kind = EL_LIFECYCLE_GONE});
            return EL_OK;
        case EL_ACT_NONE:
        case EL_ACT_PUBLISH:
        case EL_ACT_REMOVE:
        case EL_ACT_PROPOSE:
        case EL_ACT_RECORD_END:
        case EL_ACT_OUT_OF_MEMORY: return EL_OK;
        }
    }
}

static el_status serve_job(el_agent *agent, el_error *err)
{
    EL_TRY(el_job_etcd_service(&agent->etcd, !is_in(agent, EL_PHASE_CONNECTING),
                               el_work_folder_is_claimed(&agent->folder), agent->turn.now_ms, err));
    const el_view *view = el_job_etcd_view(&agent->etcd);
    /* A newcomer to a stopped job neither enters nor exits before the others have saved it. */
    if (!view || (is_in(agent, EL_PHASE_CONNECTING) && others_are_saving(agent, view)))
        return EL_OK;
    obey_orders(agent, view);
    if (is_in(agent, EL_PHASE_DONE)) return EL_OK;
    if (keeps_state(agent)) EL_TRY(keep_run_record(agent, view, err));
    if (is_in(agent, EL_PHASE_CONNECTING)) EL_TRY(enter(agent, err));
    if (is_in(agent, EL_PHASE_CONNECTING)) return EL_OK;
    if (is_in(agent, EL_PHASE_REGISTERING) && el_membership_own_key(view, &agent->node.key))
        EL_TRY(begin_work(agent, err));
    if (agent->node.key.provisional && !el_lifecycle_is_stopping(&agent->lifecycle) &&
        el_seating_any_overrules(view))
        EL_TRY(hand_over(agent, err));
    EL_TRY(keep_work_folder(agent, err));
    watch_peers(agent, view);
    EL_TRY(take_part(agent, view, err));
    return el_quarantine_store(&agent->quarantine, agent->etcd.rendezvous, agent->turn.now_ms, err);
}

static el_status end_deadlocks(el_agent *agent, el_error *err)
{
    const el_view *view = el_rendezvous_view(agent->etcd.rendezvous);
    if (!view || !keeps_state(agent)) return EL_OK;
    const el_deadlock_facts facts = {view,
                                     el_rendezvous_trouble(agent->etcd.rendezvous),
                                     agent->heartbeats.verdicts,
                                     agent->in_place.step,
                                     el_lifecycle_is_out_of_time(&agent->lifecycle,
                                                                 agent->in_place.longest_save_s,
                                                                 agent->turn.now_ms),
                                     el_in_place_out_of_time(&agent->in_place, agent->turn.now_ms)};
    el_token aborts[EL_WORKER_LIMIT];
    el_status status =
        el_deadlock_service(&agent->deadlock, &facts, &agent->node, agent->turn, aborts, err);
    el_workers_abort(&agent->workers, aborts);
    return status;
}

static void limit_waiting(el_agent *agent)
{
    el_error err;
    /* A node that has joined has state to lose, and waits for somebody to mend etcd instead. */
    if (is_in(agent, EL_PHASE_CONNECTING) || is_in(agent, EL_PHASE_REGISTERING))
        stop_on_failure(agent, el_job_etcd_check_access(&agent->etcd, agent->turn.now_ms, &err),
                        &err);
    if (el_lifecycle_is_stopping(&agent->lifecycle)) return;
    const el_view *view = el_rendezvous_view(agent->etcd.rendezvous);
    el_join_facts facts = {
        .node = &agent->node,
        .rendezvous = agent->etcd.rendezvous,
        .registered = is_in(agent, EL_PHASE_WORKING),
        .unsaved_step = summary(agent).unsaved_step,
        .quitter = view ? agent->supervisor.ops->quitter(agent->supervisor.self, view) : NULL};
    el_stop_reason stop = {0};
    el_join_wait_service(&agent->join_wait, &facts, &agent->log, agent->turn.now_ms, &stop);
    stop_for(agent, &stop);
}

static el_status show_status(el_agent *agent, el_error *err)
{
    bool working = is_in(agent, EL_PHASE_WORKING);
    el_worker_summary workers = summary(agent);
    el_status_facts facts = {
        .node = &agent->node,
        .log = &agent->log,
        .working = working,
        .ready = working && (agent->node.seated ? workers.training : agent->join_wait.spare),
        .sees_steps = keeps_state(agent),
        .micro_batches = workers.micro_batches,
        .speeds = workers.speeds};
    return el_status_feed_service(&agent->feed, &facts, agent->etcd.rendezvous, agent->turn.now_ms,
                                  err);
}

static el_status wait_for_news(el_agent *agent, el_error *err)
{
    struct pollfd fds[1 + EL_HEARTBEATS_FD_COUNT + EL_WORKER_LIMIT] = {{.fd = agent->signals}};
    size_t count = 1 + el_heartbeats_fds(&agent->heartbeats, fds + 1);
    for (size_t i = 0; i < agent->workers.count; i++)
        if (agent->workers.items[i].fd >= 0) fds[count++].fd = agent->workers.items[i].fd;
    return el_etcd_wait(agent->etcd.client, fds, count, TICK_MS, err);
}

static void take_turn(el_agent *agent)
{
    el_error err;
    agent->turn = el_turn_after(agent->turn, el_now_ms());
    el_local_node_note_pause(&agent->node, agent->turn);
    take_signals(agent);
    stop_on_failure(agent, serve_workers(agent, &err), &err);
    step_lifecycle(agent, (el_lifecycle_event){.kind = EL_LIFECYCLE_TICK});
    if (!is_in(agent, EL_PHASE_DONE)) stop_on_failure(agent, serve_job(agent, &err), &err);
    if (!is_in(agent, EL_PHASE_DONE)) stop_on_failure(agent, end_deadlocks(agent, &err), &err);
    limit_waiting(agent);
    stop_on_failure(agent, show_status(agent, &err), &err);
    for (size_t i = 0; i < agent->workers.count; i++)
        el_janitor_follow(agent->janitor, i, &agent->workers.items[i]);
    if (!is_in(agent, EL_PHASE_DONE)) stop_on_failure(agent, wait_for_news(agent, &err), &err);
}

/* deinit must follow even if this fails. */
static el_status init(el_agent *agent, el_agent_options *options, el_error *err)
{
    agent->options = agent->recorder.options = options;
    agent->turn.now_ms = el_now_ms();
    agent->lifecycle = (el_lifecycle){.grace_s = options->grace_s,
                                      .grace_given = options->grace_given,
                                      .parting_s = options->parting_s};
    el_job_etcd_init(&agent->etcd, options);
    el_local_node_init(&agent->node, options);
    el_deadlock_init(&agent->deadlock, options);
    el_heartbeats_init(&agent->heartbeats, agent->node.key.instance,
                       (uint64_t)(options->heartbeat_timeout_s * 1000));
    el_work_folder_init(&agent->folder, options);
    el_event_log_init(&agent->log);
    agent->quarantine = (el_quarantine){.node = &agent->node, .log = &agent->log};
    el_workers_init(&agent->workers, options, &agent->log);
    el_in_place_init(&agent->in_place, &agent->workers, &agent->node, &agent->log, &agent->folder);
    el_relaunch_init(&agent->relaunch, &agent->workers, &agent->node);
    agent->supervisor = (el_supervisor){&el_in_place_ops, &agent->in_place};
    EL_TRY(el_status_feed_init(&agent->feed, options, err));
    return el_job_etcd_connect(&agent->etcd, err);
}

/* After these endings, whoever runs the command again has decided to. */
static bool is_over_for_good(const el_lifecycle *lifecycle)
{
    el_stop_cause cause = lifecycle->reason.cause;
    return cause == EL_STOP_FINISHED || cause == EL_STOP_JOB_STOPPED || lifecycle->interrupts > 0 ||
           (!el_stop_is_leaving(cause) && el_is_interactive());
}

static void deinit(el_agent *agent)
{
    el_workers_kill(&agent->workers);
    el_heartbeats_deinit(&agent->heartbeats);
    el_status_feed_deinit(&agent->feed);
    el_in_place_deinit(&agent->in_place);
    el_relaunch_deinit(&agent->relaunch);
    el_event_log_deinit(&agent->log);
    el_quarantine_deinit(&agent->quarantine);
    el_local_node_deinit(&agent->node);
    el_work_folder_release(&agent->folder, is_over_for_good(&agent->lifecycle));
    el_job_etcd_deinit(&agent->etcd);
    /* Last, as it may wait for the console. */
    double patience_s = agent->lifecycle.interrupts > 0 ? 0 : agent->options->grace_s;
    el_workers_deinit(&agent->workers, (uint64_t)(patience_s * 1000));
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
    agent->janitor = janitor;
    el_status status = init(agent, options, &err);
    while (status == EL_OK && !is_in(agent, EL_PHASE_DONE))
        take_turn(agent);
    int exit_code =
        status == EL_OK ? el_stop_report_exit(stop_report(agent)) : el_report_error(&err);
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

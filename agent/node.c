/* This node's place in the job: entering it, keeping its key true, and acting on what the
 * membership protocol decides. */
#include <sys/file.h>

#include "agent/agent.h"
#include "agent/etcd/hosted_etcd.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/workdir/workdir.h"
#include "rendezvous/relaunch.h"
#include "rendezvous/seating.h"

enum { SLOT_LIMIT = 4096, ETCD_RESTART_MS = 10000, GATHER_MS = 10000 };

/* The lowest slot that no live agent of this host holds, so a restarted node gets its name back.
 * The lock settles that at once within a work folder, and etcd does between folders. */
static el_status choose_name(el_agent *agent, el_error *err)
{
    const el_agent_options *options = agent->options;
    if (options->node_id) {
        el_copy(agent->self.name, sizeof agent->self.name, options->node_id);
        return EL_OK;
    }
    char host[EL_HOST_NAME_BYTES];
    el_host_name(host);
    el_close(&agent->name_claim);
    while (agent->name_slot < SLOT_LIMIT) {
        char lock[EL_NAME_BYTES + 8];
        el_format(agent->self.name, sizeof agent->self.name, "%s-%d", host, agent->name_slot++);
        el_format(lock, sizeof lock, "node-%s", agent->self.name);
        EL_TRY(el_workdir_lock(options->work_dir.text, lock, LOCK_EX | LOCK_NB, &agent->name_claim,
                               err));
        if (agent->name_claim >= 0) return EL_OK;
    }
    return el_fail(err, EL_INVALID, "%d agents already run here; give a --node-id", SLOT_LIMIT);
}

/* The events file keeps its name, if it is open already. */
static void take_next_name(el_agent *agent)
{
    el_error err;
    if (choose_name(agent, &err) != EL_OK) el_agent_fail(agent, &err);
    for (size_t i = 0; i < agent->self.worker_count; i++)
        el_copy(agent->seats[i].node, sizeof agent->seats[i].node, agent->self.name);
}

el_status el_node_find_secret(const el_agent_options *options, el_secret *out, el_error *err)
{
    *out = options->secret;
    if (options->has_secret) return EL_OK;
    return el_secret_from_work_folder(out, options->work_dir.text, EL_SECRET_FILE, err);
}

/* Leaves the phase as it is while there is something to wait for. */
static el_status enter(el_agent *agent, const el_view *view, el_error *err)
{
    const el_agent_options *options = agent->options;
    bool is_stopped;
    EL_TRY(el_record_recall_stop(agent, view, &is_stopped, err));
    if (is_stopped) return EL_OK;
    if (options->script.program.path && !agent->self.in_place) EL_TRY(el_script_enter(agent, err));
    /* Plain programs keep nothing in the work folder, and need not share it. All that a secret
     * could guard for them is the heartbeats, so unless one is given it is zeros. */
    el_secret secret = options->secret;
    if (!agent->self.relaunch.plain) {
        EL_TRY(el_folder_claim(agent, view, err));
        if (!el_folder_is_claimed(agent)) return EL_OK;
        EL_TRY(el_node_find_secret(options, &secret, err));
    }
    EL_TRY(choose_name(agent, err));
    const char *address =
        options->advertise_addr ? options->advertise_addr : el_etcd_local_address(agent->etcd);
    EL_TRY(el_heartbeats_listen(&agent->peers, address, &secret, &agent->self.address, err));
    agent->phase = EL_AGENT_REGISTERING;
    return EL_OK;
}

/* Only now, so that an agent whose name is taken writes nothing under that name. */
static el_status begin_work(el_agent *agent, el_error *err)
{
    const el_agent_options *options = agent->options;
    EL_TRY(el_events_open(&agent->journal.events, options->work_dir.text, agent->self.name, err));
    el_log("joined job %s as node %s, in %s", options->job_id, agent->self.name,
           options->work_dir.text);
    agent->phase = EL_AGENT_WORKING;
    el_workers_service(agent);
    return EL_OK;
}

/* A node's first workers enter together, since each new generation costs the whole group a new
 * communicator. One that is slow or keeps failing does not hold the others up for long. */
static bool is_gathering(el_agent *agent)
{
    int64_t ready = 0;
    for (int64_t i = 0; i < agent->options->worker_count; i++)
        ready += el_worker_ready(&agent->slots[i].worker);
    if (ready > 0 && agent->gathered_ms == 0) agent->gathered_ms = agent->now_ms + GATHER_MS;
    if (ready == agent->options->worker_count) agent->gathered_ms = agent->now_ms;
    return agent->now_ms < agent->gathered_ms;
}

/* Only nodes with equal settings are seated together, so this one goes by the group's numerics. */
static bool borrow_numerics(el_agent *agent)
{
    const el_node *authority = el_seating_authority(el_rendezvous_view(agent->rendezvous));
    if (!authority || authority->instance == agent->self.instance) return false;
    json_t *theirs = json_object_get(authority->settings, EL_NUMERICS_SETTING);
    json_t *ours = json_object_get(agent->self.settings, EL_NUMERICS_SETTING);
    return theirs && ours && !json_equal(ours, theirs) &&
           json_object_set(agent->self.settings, EL_NUMERICS_SETTING, theirs) == 0;
}

void el_node_update(el_agent *agent, const char *news)
{
    el_node *self = &agent->self;
    if (self->relaunch.plain) return;
    size_t count = 0;
    bool holds_state = false;
    bool changed = (agent->options->allow_unlike && borrow_numerics(agent)) || news != NULL;
    int64_t slots =
        is_gathering(agent) || !el_folder_is_claimed(agent) ? 0 : agent->options->worker_count;
    for (int64_t i = 0; i < slots; i++) {
        const el_worker *worker = &agent->slots[i].worker;
        if (!el_worker_ready(worker)) continue;
        el_seat *seat = &agent->seats[count++];
        changed |= seat->worker != worker->token;
        *seat = (el_seat){.worker = worker->token, .address = self->address};
        seat->address.port = worker->port;
        el_copy(seat->node, sizeof seat->node, self->name);
        holds_state |= worker->holds_state;
    }
    /* It stays once the node has a seat again, or those that gave way to it would claim theirs. */
    int64_t idle_step = agent->seated ? EL_MIN(self->idle_step, agent->step) : agent->step;
    if (!holds_state) idle_step = 0;
    holds_state =
        holds_state && !el_seating_outdated(el_rendezvous_view(agent->rendezvous), agent->step);
    self->version += changed || count != self->worker_count || holds_state != self->holds_state ||
                     idle_step != self->idle_step;
    self->idle_step = idle_step;
    self->worker_count = count;
    self->holds_state = holds_state;
    if (news) el_copy(self->news, sizeof self->news, news);
}

static void report_eviction(el_agent *agent, const char *why, const char *outlook)
{
    el_warn("this node %s; %s", why, outlook);
    el_event_log_write(&agent->journal,
                       json_pack("{s:s, s:o}", "event", "evicted", "reason", el_json_string(why)));
}

/* A node that was frozen may wake to find the group gone and back again. */
static void explain_lost_seat(el_agent *agent, const el_view *view, bool missed_one)
{
    const el_node *own = el_membership_own_key(view, &agent->self);
    char why[EL_REASON_BYTES / 2];
    if (own && agent->lost_ms > 0 && (missed_one || !agent->seated)) {
        el_format(why, sizeof why, "was paused for %.1f s, and left behind",
                  (double)agent->lost_ms / 1000);
        report_eviction(agent, why, "joining again");
    } else if (own && !agent->seated && el_seating_bars(view, own, why)) {
        report_eviction(agent, why, "it joins again when that is mended");
    }
}

static void adopt(el_agent *agent, const el_view *view)
{
    const el_generation *generation = &view->generation;
    bool was_seated = agent->seated;
    bool missed_one = generation->number > agent->self.seen_generation + 1;
    agent->generation = generation->token;
    agent->self.seen_generation = EL_MAX(agent->self.seen_generation, generation->number);
    agent->seated = false;
    for (size_t i = 0; i < agent->self.worker_count; i++)
        agent->seated |= el_generation_rank(generation, agent->seats[i].worker) >= 0;
    agent->regrouping = agent->seated;
    if (was_seated) explain_lost_seat(agent, view, missed_one);
    agent->lost_ms = 0;
    bool plain = agent->self.relaunch.plain;
    if (agent->seated)
        el_event_log_generation(&agent->journal, generation, agent->options->nodes, !plain);
    else
        el_event_log_witness(&agent->journal, generation);
    if (plain)
        el_plain_adopt(agent, view);
    else
        el_workers_offer(agent, generation);
}

static void refuse(el_agent *agent, const el_action *action)
{
    el_error err;
    const el_node *other = action->node;
    if (action->kind == EL_ACT_NAME_TAKEN) {
        el_error_set(&err, EL_INVALID,
                     "the node id %s is in use by a live agent at %s; give another --node-id",
                     other->name, other->address.host);
    } else {
        el_error_set(&err, EL_INVALID,
                     "this node differs from the running job %s (node %s):", agent->options->job_id,
                     other->name);
        el_json_differences(err.message, sizeof err.message, agent->self.settings, other->settings,
                            "there");
        el_workers_advise(&err, agent->self.settings, other->settings);
        if (agent->self.relaunch.plain && !agent->options->job_id_given)
            el_append(
                err.message, sizeof err.message,
                "\nGive each run its own --job-id; within one, arguments may differ by node.");
    }
    el_agent_fail(agent, &err);
}

/* In a container it dies with us, so the others get a moment to learn that the job is finished. */
static bool others_need_our_etcd(const el_agent *agent, const el_view *view)
{
    return agent->options->hosted.port != 0 && agent->exit_code == EL_EXIT_FINISHED &&
           view->node_count > 0;
}

/* Returns whether the protocol may have more to say straight away. */
static bool act(el_agent *agent, const el_view *view, const el_action *action)
{
    switch (action->kind) {
    case EL_ACT_ADOPT: adopt(agent, view); return true;
    case EL_ACT_END: el_agent_end(agent, &view->ending, false, false); return true;
    case EL_ACT_EVICTED: report_eviction(agent, action->why, "joining again"); return true;
    case EL_ACT_NAME_TAKEN:
        if (agent->options->node_id)
            refuse(agent, action);
        else
            take_next_name(agent);
        break;
    case EL_ACT_OTHER_SETTINGS: refuse(agent, action); break;
    case EL_ACT_GONE:
        if (agent->phase == EL_AGENT_PARTING && !others_need_our_etcd(agent, view))
            agent->phase = EL_AGENT_DONE;
        break;
    case EL_ACT_NONE:
    case EL_ACT_PUBLISH:
    case EL_ACT_REMOVE:
    case EL_ACT_PROPOSE:
    case EL_ACT_RECORD_END:
    case EL_ACT_OUT_OF_MEMORY: break;
    }
    return false;
}

static void report_broken_group(el_agent *agent, const el_view *view)
{
    if (agent->broken.generation != agent->generation) agent->broken.since_ms = 0;
    if (agent->broken.since_ms == 0 ||
        !el_membership_should_report_break(el_rendezvous_membership(agent->rendezvous), view,
                                           &agent->self, agent->now_ms - agent->broken.since_ms))
        return;
    agent->broken.since_ms = 0;
    agent->self.broken = agent->generation;
    agent->self.news_kind = EL_CHANGE_LOST_CONNECTION;
    el_node_update(agent, agent->broken.why);
}

static el_status keep_private_etcd(el_agent *agent, el_error *err)
{
    el_private_etcd *etcd = &agent->private_etcd;
    if (!etcd->work_dir || agent->now_ms < agent->etcd_start_ms) return EL_OK;
    if (!el_rendezvous_trouble(agent->rendezvous)) {
        if (el_rendezvous_view(agent->rendezvous)) etcd->futile_starts = 0;
        return EL_OK;
    }
    el_status status = el_private_etcd_ensure(etcd, err);
    if (status == EL_OK && agent->options->etcd) return EL_OK;
    if (status == EL_OK) return el_etcd_set_endpoints(agent->etcd, etcd->url.text, err);
    if (agent->phase == EL_AGENT_CONNECTING) return status;
    /* Like any other etcd that is away, this one is no reason to stop training. */
    el_warn("%s; trying again in %d s", err->message, ETCD_RESTART_MS / 1000);
    etcd->futile_starts = 0;
    agent->etcd_start_ms = agent->now_ms + ETCD_RESTART_MS;
    return EL_OK;
}

/* Workers finish their step over the links of the generation before, so a cut in one of those must
 * still be noticed. Returns the new count. */
static size_t keep_watching(const el_agent *agent, const el_view *view, const el_node **watched,
                            size_t count)
{
    for (size_t slot = 0; slot < EL_WATCH_LIMIT && count < EL_WATCH_LIMIT; slot++) {
        el_token instance = agent->peers.verdicts[slot].instance;
        bool wanted = instance != 0;
        for (size_t i = 0; i < count; i++)
            wanted &= watched[i]->instance != instance;
        for (size_t i = 0; wanted && i < view->node_count && count < EL_WATCH_LIMIT; i++)
            if (view->nodes[i].instance == instance) watched[count++] = &view->nodes[i];
    }
    return count;
}

/* A script may run on long after its job, while other nodes begin the next under the same id. */
static bool is_parting(const el_agent *agent)
{
    bool lingers = agent->phase == EL_AGENT_STOPPING && agent->exit_code == EL_EXIT_FINISHED &&
                   agent->self.in_place;
    for (int64_t i = 0; i < agent->options->worker_count; i++)
        lingers &= agent->slots[i].worker.done || agent->slots[i].worker.pid == 0;
    return lingers || agent->phase == EL_AGENT_PARTING;
}

el_status el_node_service(el_agent *agent, el_error *err)
{
    EL_TRY(el_rendezvous_exchange(agent->rendezvous, agent->now_ms, err));
    EL_TRY(el_lone_service(agent, err));
    EL_TRY(el_hosted_etcd_service(&agent->private_etcd, agent->options, agent->etcd,
                                  el_folder_is_claimed(agent), err));
    EL_TRY(keep_private_etcd(agent, err));
    const el_view *view = el_rendezvous_view(agent->rendezvous);
    if (!view || el_lone_is_connecting(agent)) return EL_OK;
    el_control_obey(agent, view);
    if (agent->phase == EL_AGENT_DONE ||
        (agent->phase == EL_AGENT_CONNECTING && el_control_awaits_save(agent)))
        return EL_OK;
    if (!agent->self.relaunch.plain) EL_TRY(el_record_service(agent, view, err));
    if (agent->phase == EL_AGENT_CONNECTING) EL_TRY(enter(agent, view, err));
    if (agent->phase == EL_AGENT_CONNECTING) return EL_OK;
    if (agent->phase == EL_AGENT_REGISTERING && el_membership_own_key(view, &agent->self))
        EL_TRY(begin_work(agent, err));
    if (agent->self.relaunch.plain && agent->phase < EL_AGENT_STOPPING &&
        el_relaunch_is_needless(view))
        EL_TRY(el_script_go_in_place(agent, err));
    if (agent->phase < EL_AGENT_STOPPING && !agent->self.relaunch.plain &&
        !el_folder_is_claimed(agent))
        EL_TRY(el_folder_claim(agent, view, err));
    EL_TRY(el_folder_service(agent, view, err));

    const el_node *watched[EL_WATCH_LIMIT];
    size_t count = el_membership_watch_list(view, &agent->self, watched);
    /* The watches change before a new generation is adopted. */
    if (agent->regrouping || view->generation.token != agent->generation)
        count = keep_watching(agent, view, watched, count);
    el_heartbeats_watch(&agent->peers, watched, count, agent->now_ms);
    if (agent->peers.outdated_count > 0 && !el_relaunch_is_in_use(view))
        el_heartbeats_drop_outdated(&agent->peers);
    el_heartbeats_service(&agent->peers, agent->now_ms);
    report_broken_group(agent, view);

    el_action action;
    do {
        if (agent->phase == EL_AGENT_WORKING) el_node_update(agent, NULL);
        bool plain = agent->self.relaunch.plain;
        if (agent->phase == EL_AGENT_WORKING && plain) EL_TRY(el_plain_service(agent, view, err));
        agent->self.version += el_membership_update_complaints(
            el_rendezvous_membership(agent->rendezvous), view, agent->peers.verdicts, &agent->self);
        el_facts facts = {.self = &agent->self,
                          .verdicts = agent->peers.verdicts,
                          .ending = &agent->ending,
                          .farewell = is_parting(agent) ? &agent->farewell : NULL,
                          .gather_ms =
                              plain ? (uint64_t)(agent->options->script.gather_s * 1000) : 0};
        EL_TRY(el_rendezvous_step(agent->rendezvous, facts, agent->now_ms, &action, err));
    } while (act(agent, view, &action));
    return EL_OK;
}

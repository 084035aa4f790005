#include "agent/supervise/in_place.h"

#include <inttypes.h>
#include <sys/wait.h>

#include "agent/supervise/in_place_deadlines.h"
#include "agent/supervise/in_place_seats.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "rendezvous/orders.h"

enum {
    /* The survivors regroup first, before a new worker's start-up competes with them. */
    RESTART_DELAY_MS = 100,
    RESTART_DOUBLINGS = 6,
};

static bool is_script(const el_in_place *in_place)
{
    return in_place->options->script.program.path;
}

void el_in_place_init(el_in_place *in_place, el_workers *workers, el_local_node *node,
                      el_event_log *log, const el_work_folder *folder)
{
    *in_place = (el_in_place){
        .options = node->options, .workers = workers, .node = node, .log = log, .folder = folder};
    in_place->hang_rules = (el_hang_rules){.timeout_s = node->options->hang_timeout_s,
                                           .is_script = is_script(in_place)};
}

void el_in_place_deinit(el_in_place *in_place)
{
    json_decref(in_place->speeds);
}

/* Nodes that have started to relaunch the script learn better from our key. */
void el_in_place_take_over(el_in_place *in_place)
{
    in_place->node->key.overrules = true;
}

bool el_in_place_claim(el_in_place *in_place)
{
    const el_agent_options *options = in_place->options;
    if (!is_script(in_place) || in_place->evidence) return true;
    in_place->evidence = options->script.in_place_option;
    if (!in_place->evidence && el_agent_options_show_checkpoint(options))
        in_place->evidence = "the checkpoints in its work folder";
    if (in_place->evidence) el_in_place_take_over(in_place);
    return in_place->evidence != NULL;
}

static void tell(el_in_place *in_place, size_t local_rank, el_agent_message message)
{
    el_worker_send(&in_place->workers->items[local_rank], &message);
}

static void answer_confirmation(el_in_place *in_place, size_t local_rank,
                                const el_rendezvous *rendezvous)
{
    el_follower *follower = &in_place->followers[local_rank];
    if (follower->confirm.question == 0) return;
    bool served = el_rendezvous_served(rendezvous, follower->confirm_ticket);
    if (!served && !el_rendezvous_trouble(rendezvous)) return;
    bool current =
        served && el_rendezvous_view(rendezvous)->generation.token == follower->confirm.generation;
    tell(
        in_place, local_rank,
        (el_agent_message){EL_AGENT_CONFIRMED, .confirmed = {follower->confirm.question, current}});
    follower->confirm.question = 0;
}

/* Completes the description of a script's unasked exit. Fails if another worker is no use. */
static el_status explain_script_exit(el_in_place *in_place, const el_worker_exit *exit,
                                     el_error *err)
{
    el_follower *follower = &in_place->followers[exit->local_rank];
    char *cause = follower->last_error;
    int64_t time_us;
    if (!*cause)
        (void)el_logs_error(&in_place->workers->logs, exit->local_rank, &time_us, cause,
                            sizeof follower->last_error);
    if (in_place->evidence && !in_place->node->key.settings)
        el_append(cause, sizeof follower->last_error,
                  "%sit was taken to use libelastic, and given no RANK, because of %s",
                  *cause ? "; " : "", in_place->evidence);
    if (el_exit_code_of(exit->wait_status) != 0) return EL_OK;
    return el_fail(err, EL_INVALID, "%s exited with 0 before its job was finished%s%s",
                   in_place->options->job_path, *cause ? ": " : "", cause);
}

/* Every crash and hang of this node's workers is charged here. Fails once the budget is spent. */
static el_status count_failure(el_in_place *in_place, size_t local_rank, const char *how,
                               el_error *err)
{
    const el_follower *follower = &in_place->followers[local_rank];
    el_restarts *restarts = &in_place->restarts[local_rank];
    int64_t allowed = in_place->options->max_restarts;
    const char *cause = follower->last_error;
    /* Steps that are merely trained again do not count, or a crash at one step would never end. */
    if (follower->holds_state && in_place->log->highest_step > follower->start_step)
        restarts->failures = 0;
    if (++restarts->failures <= allowed) {
        el_warn("worker %zu %s%s%s; starting another", local_rank, how, *cause ? ": " : "", cause);
        return EL_OK;
    }
    return el_fail(err, EL_IO,
                   "worker %zu has failed %" PRId64 " time%s in a row (--max-restarts is %" PRId64
                   "); last it %s%s%s",
                   local_rank, restarts->failures, el_plural((size_t)restarts->failures), allowed,
                   how, *cause ? ": " : "", cause);
}

static el_status bury_unasked(el_in_place *in_place, const el_worker_exit *exit, const char *how,
                              el_moment now, el_error *err)
{
    el_change_kind kind =
        WIFSIGNALED(exit->wait_status) ? EL_CHANGE_WORKER_KILLED : EL_CHANGE_WORKER_FAILED;
    const el_follower *follower = &in_place->followers[exit->local_rank];
    if (!*follower->verdict &&
        (exit->out_of_memory || !el_faults_is_outside_kill(exit->wait_status)))
        el_in_place_count_fault(in_place, exit->local_rank, (el_node_fault){.what = how}, now);
    el_in_place_note_fatal_step(in_place, exit->local_rank);
    el_in_place_announce_loss(in_place, *follower->verdict ? follower->verdict_kind : kind, how,
                              now);
    if (is_script(in_place)) EL_TRY(explain_script_exit(in_place, exit, err));
    return count_failure(in_place, exit->local_rank, how, err);
}

static el_status bury(void *self, const el_worker_exit *exit, el_moment now, el_stop_reason *stop,
                      el_error *err)
{
    el_in_place *in_place = self;
    el_follower *follower = &in_place->followers[exit->local_rank];
    el_restarts *restarts = &in_place->restarts[exit->local_rank];
    char how[sizeof follower->verdict + EL_COMPUTING_BYTES];
    el_describe_exit(how, sizeof how, exit->wait_status);
    if (exit->out_of_memory) el_append(how, sizeof how, ", probably for lack of memory");
    if (*follower->verdict) el_copy(how, sizeof how, follower->verdict);
    if (*follower->computing)
        el_append(how, sizeof how, " while computing %s", follower->computing);
    el_status status = EL_OK;
    if (!follower->done) {
        if (now.working) status = bury_unasked(in_place, exit, how, now, err);
        el_event_log_worker_exited(in_place->log, exit->pid, exit->local_rank, how);
    } else if (follower->finished && exit->wait_status != 0 && is_script(in_place)) {
        el_warn("the job is finished and saved, but worker %zu then %s", exit->local_rank, how);
        stop->cause = EL_STOP_FINISHED_BADLY;
    }
    *follower = (el_follower){0};
    el_in_place_update_key(in_place, el_rendezvous_view(now.rendezvous), now.turn.now_ms);
    int64_t doublings = EL_MIN(EL_MAX(restarts->failures - 1, 0), RESTART_DOUBLINGS);
    restarts->due_ms = now.turn.now_ms + ((uint64_t)RESTART_DELAY_MS << doublings);
    return status;
}

static el_status start_if_due(el_in_place *in_place, size_t local_rank, uint64_t now_ms,
                              el_error *err)
{
    if (in_place->workers->items[local_rank].pid != 0 ||
        now_ms < in_place->restarts[local_rank].due_ms)
        return EL_OK;
    in_place->followers[local_rank] = (el_follower){.start_step = in_place->log->highest_step};
    return el_workers_start(in_place->workers, local_rank, in_place->node->key.address.host, NULL,
                            err);
}

static el_status tend(void *self, el_moment now, el_error *err)
{
    el_in_place *in_place = self;
    if (now.working)
        el_workers_note_run(in_place->workers, &in_place->node->key,
                            el_rendezvous_view(now.rendezvous));
    for (size_t i = 0; i < in_place->workers->count; i++) {
        answer_confirmation(in_place, i, now.rendezvous);
        if (now.working) EL_TRY(start_if_due(in_place, i, now.turn.now_ms, err));
    }
    el_in_place_watch_for_hangs(in_place, now);
    el_in_place_enforce_deadlines(in_place, now);
    return EL_OK;
}

static void adopt(void *self, el_moment now)
{
    el_in_place *in_place = self;
    const el_view *view = el_rendezvous_view(now.rendezvous);
    const el_generation *generation = &view->generation;
    el_offer_message offer = {.generation = *generation, .secret = in_place->node->secret};
    offer.fatal_steps = in_place->node->key.fatal_steps;
    offer.generation.saved_step = el_run_record_of(view).saved_step;
    for (size_t i = 0; i < in_place->workers->count; i++) {
        offer.worker = in_place->workers->items[i].token;
        if (!el_in_place_is_ready(in_place, i)) continue;
        tell(in_place, i, (el_agent_message){EL_AGENT_GENERATION, .offer = offer});
        uint64_t *seated_ms = &in_place->followers[i].seated_ms;
        if (*seated_ms == 0) *seated_ms = now.turn.now_ms;
        if (el_generation_rank(generation, offer.worker) < 0) *seated_ms = 0;
        in_place->followers[i].is_behind |= *seated_ms == 0;
    }
    bool leads =
        generation->world > 0 && generation->seats[0].worker == in_place->workers->items[0].token;
    if (leads && (int64_t)generation->world > in_place->micro_batches)
        el_warn("only %" PRId64 " of %zu workers can be busy, one for each micro-batch of a step; "
                "raise batch.global or lower batch.micro to use the rest",
                in_place->micro_batches, generation->world);
}

static el_status follow(void *self, el_moment now, el_stop_reason *stop, el_error *err)
{
    (void)stop;
    (void)err;
    el_in_place *in_place = self;
    const el_view *view = el_rendezvous_view(now.rendezvous);
    el_order order = el_orders_for(view, in_place->node->key.instance);
    for (size_t i = 0; order.save_step != 0 && i < in_place->workers->count; i++) {
        if (!el_in_place_is_ready(in_place, i) || order.save_id == in_place->followers[i].save_id)
            continue;
        in_place->followers[i].save_id = order.save_id;
        tell(in_place, i, (el_agent_message){EL_AGENT_SAVE, .save_step = order.save_step});
    }
    /* These reach etcd with the key's next change, so a loss does not make every node write. */
    for (size_t i = 0; i < view->node_count; i++)
        el_fatal_steps_merge(&in_place->node->key.fatal_steps, &view->nodes[i].fatal_steps);
    el_in_place_update_key(in_place, view, now.turn.now_ms);
    return EL_OK;
}

/* Of the time that the save does not need, the step gets half. */
static uint64_t step_share_ms(const el_in_place *in_place, uint64_t allowed_ms)
{
    uint64_t save_ms = (uint64_t)(2000 * in_place->longest_save_s);
    return (allowed_ms - EL_MIN(save_ms, allowed_ms)) / 2;
}

/* The step's last micro-batch gets half as long again. */
static void schedule_giving_up(el_in_place *in_place, uint64_t now_ms, uint64_t deadline_ms)
{
    uint64_t step_ms = step_share_ms(in_place, deadline_ms - EL_MIN(now_ms, deadline_ms));
    uint64_t give_up_ms = now_ms + step_ms + step_ms / 2;
    if (in_place->give_up_ms == 0 || give_up_ms < in_place->give_up_ms)
        in_place->give_up_ms = give_up_ms;
}

/* When the job is finished, the members that hold its state are about to find that out. */
static void dismiss(void *self, const el_stop_reason *reason, uint64_t now_ms, uint64_t deadline_ms)
{
    el_in_place *in_place = self;
    uint64_t step_ms = step_share_ms(in_place, el_in_place_grace_ms(in_place));
    bool finished = reason->cause == EL_STOP_FINISHED;
    if (!finished) schedule_giving_up(in_place, now_ms, deadline_ms);
    in_place->farewell = el_stop_farewell(reason);
    for (size_t i = 0; i < in_place->workers->count; i++) {
        const el_follower *follower = &in_place->followers[i];
        bool is_member = in_place->node->seated && follower->holds_state;
        if (follower->done || follower->failing || follower->kill_ms != 0) continue;
        if (!el_in_place_is_ready(in_place, i) || (finished && !is_member))
            el_worker_stop(&in_place->workers->items[i]);
        else if (!finished)
            tell(in_place, i,
                 (el_agent_message){EL_AGENT_LEAVE, .leave = {reason->cause == EL_STOP_JOB_STOPPED,
                                                              (int64_t)step_ms}});
    }
}

static el_worker_summary summarize(const void *self)
{
    const el_in_place *in_place = self;
    bool all_done = true;
    bool unsaved = false;
    for (size_t i = 0; i < in_place->workers->count; i++) {
        all_done &= in_place->followers[i].done || in_place->workers->items[i].pid == 0;
        unsaved |= el_in_place_is_ready(in_place, i) && in_place->followers[i].holds_state &&
                   in_place->step > in_place->saved_step;
    }
    return (el_worker_summary){.training = in_place->node->key.holds_state,
                               .run_on = is_script(in_place),
                               .all_done = all_done,
                               .last_step = in_place->last_step,
                               .step = in_place->step,
                               .rejoin_ms = el_in_place_rejoin_ms(in_place),
                               .unsaved_step = unsaved ? in_place->step : 0,
                               .longest_save_s = in_place->longest_save_s,
                               .micro_batches = in_place->micro_batches,
                               .speeds = in_place->speeds};
}

/* A member that gives up says nothing of the others' chances. */
static const char *quitter(const void *self, const el_view *view)
{
    (void)self;
    (void)view;
    return NULL;
}

static bool may_reap(const void *self, pid_t pid)
{
    (void)self;
    (void)pid;
    return true;
}

/* Only a node whose settings are the job's is told of its end. */
static el_status check_finished(const void *self, el_error *err)
{
    (void)self;
    (void)err;
    return EL_OK;
}

const el_supervisor_ops el_in_place_ops = {
    .keeps_state = true,
    .on_signal = "leaving after this step",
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

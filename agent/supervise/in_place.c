#include "agent/supervise/in_place.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/wait.h>

#include "agent/node_settings.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "rendezvous/orders.h"
#include "rendezvous/seating.h"

enum {
    GATHER_MS = 10000,
    /* The survivors regroup first, before a new worker's start-up competes with them. */
    RESTART_DELAY_MS = 100,
    RESTART_DOUBLINGS = 6,
    LONGEST_SAVE_S = 86400,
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

static bool is_watched(const el_in_place *in_place, size_t local_rank)
{
    const el_follower *follower = &in_place->followers[local_rank];
    return in_place->workers->items[local_rank].pid > 0 && follower->port > 0 && !follower->done &&
           !*follower->verdict;
}

/* Whether it can be given a seat. */
static bool is_ready(const el_in_place *in_place, size_t local_rank)
{
    return is_watched(in_place, local_rank) && !in_place->followers[local_rank].failing;
}

static void tell(el_in_place *in_place, size_t local_rank, el_agent_message message)
{
    el_worker_send(&in_place->workers->items[local_rank], &message);
}

/* A node's first workers enter together, since each new generation costs the whole group a new
 * communicator. One that is slow or keeps failing does not hold the others up for long. */
static bool is_gathering(el_in_place *in_place, uint64_t now_ms)
{
    size_t ready = 0;
    for (size_t i = 0; i < in_place->workers->count; i++)
        ready += is_ready(in_place, i);
    if (ready > 0 && in_place->gathered_ms == 0) in_place->gathered_ms = now_ms + GATHER_MS;
    if (ready == in_place->workers->count) in_place->gathered_ms = now_ms;
    return now_ms < in_place->gathered_ms;
}

/* Brings the node's key up to date with the workers. */
static void update_key(el_in_place *in_place, const el_view *view, uint64_t now_ms)
{
    el_local_node *node = in_place->node;
    el_node *key = &node->key;
    bool changed = in_place->options->allow_unlike && el_node_settings_borrow_numerics(key, view);
    bool may_sit = !is_gathering(in_place, now_ms) && el_work_folder_is_claimed(in_place->folder);
    size_t count = 0;
    bool holds_state = false;
    uint64_t withheld = el_faults_withheld(&node->faults, in_place->workers->count);
    for (size_t i = 0; may_sit && i < in_place->workers->count; i++) {
        if (!is_ready(in_place, i) || (withheld >> i & 1 && !in_place->followers[i].holds_state))
            continue;
        el_seat *seat = &node->seats[count++];
        el_token token = in_place->workers->items[i].token;
        changed |= seat->worker != token;
        *seat = (el_seat){.worker = token, .address = key->address};
        seat->address.port = in_place->followers[i].port;
        el_copy(seat->node, sizeof seat->node, key->name);
        holds_state |= in_place->followers[i].holds_state;
    }
    /* It stays once the node has a seat again, or those that gave way to it would claim theirs. */
    int64_t idle_step = node->seated ? EL_MIN(key->idle_step, in_place->step) : in_place->step;
    if (!holds_state) idle_step = 0;
    holds_state = holds_state && !el_seating_outdated(view, in_place->step);
    key->version += changed || count != key->worker_count || holds_state != key->holds_state ||
                    idle_step != key->idle_step;
    key->idle_step = idle_step;
    key->worker_count = count;
    key->holds_state = holds_state;
}

/* What nodes must agree on: the worker's settings, its starting point and the agent's own. */
static json_t *settings_of(const el_in_place *in_place, const el_ready_message *ready)
{
    const el_local_node *node = in_place->node;
    json_t *settings = el_node_settings_create(in_place->options->nodes, &node->secret);
    json_t *earlier = json_object_get(node->key.settings, EL_NUMERICS_SETTING);
    json_t *numerics = earlier && in_place->options->allow_unlike ? json_incref(earlier)
                                                                  : json_string(ready->numerics);
    if (json_object_set_new(settings, EL_NUMERICS_SETTING, numerics) == 0 &&
        json_object_set_new(settings, EL_START_SETTING, json_string(ready->start)) == 0 &&
        json_object_update_missing(settings, ready->settings) == 0)
        return settings;
    json_decref(settings);
    return NULL;
}

static el_status hear_ready(el_in_place *in_place, el_follower *follower,
                            const el_ready_message *ready, uint64_t now_ms, el_error *err)
{
    el_node *key = &in_place->node->key;
    if (ready->protocol != EL_PROTOCOL_VERSION)
        return el_fail(err, EL_INVALID, "the worker's libelastic is from another release");
    json_t *settings = settings_of(in_place, ready);
    if (!settings) return el_fail_nomem(err, "reading a worker's settings");
    if (el_node_settings_check_size(settings, in_place->options->nodes.max,
                                    in_place->workers->count, err) != EL_OK) {
        json_decref(settings);
        return EL_INVALID;
    }
    if (!key->settings) key->settings = json_incref(settings);
    el_error_set(err, EL_INVALID,
                 "a worker of %s differs from this node's first:", in_place->options->job_path);
    size_t differences = el_json_differences(err->message, sizeof err->message, settings,
                                             key->settings, "at the start");
    el_node_settings_advise(err, settings, key->settings);
    json_decref(settings);
    if (differences > 0) return EL_INVALID;
    follower->port = ready->port;
    el_hangs_note_ready(&in_place->hang_rules, &follower->watch, now_ms);
    in_place->micro_batches = ready->micro_batches;
    return EL_OK;
}

static void hear_holding(el_in_place *in_place, el_follower *follower,
                         const el_holding_message *holding, uint64_t now_ms)
{
    if (!follower->holds_state && follower->seated_ms != 0)
        in_place->join_ms = now_ms - follower->seated_ms;
    follower->holds_state = true;
    follower->is_behind = false;
    if (holding->generation == in_place->node->generation) in_place->node->regrouping = false;
    in_place->step = holding->step;
    in_place->saved_step = 0;
}

static void note_save(el_in_place *in_place, double seconds)
{
    const el_agent_options *options = in_place->options;
    if (seconds > options->grace_s && in_place->longest_save_s <= options->grace_s)
        el_warn("a save has taken %.1f s. Steps are lost at a preemption unless %s more than that.",
                seconds,
                options->grace_given ? "--grace and the platform allow" : "the platform waits");
    in_place->longest_save_s = EL_MAX(in_place->longest_save_s, EL_MIN(seconds, LONGEST_SAVE_S));
}

static void hear_event(el_in_place *in_place, json_t *event, uint64_t now_ms)
{
    const char *kind = el_json_text(event, "event");
    if (el_same(kind, "step")) {
        in_place->step = el_json_integer(event, "step");
        el_local_node_note_step(in_place->node, now_ms);
        el_hangs_note_step(&in_place->hang_rules, el_json_integer(event, "generation"), now_ms);
    }
    if (el_same(kind, "checkpoint")) note_save(in_place, el_json_real(event, "seconds"));
    el_event_log_relay(in_place->log, event);
}

/* Short of memory, the status shows none. */
static void hear_speeds(el_in_place *in_place, const el_speeds_message *speeds)
{
    json_decref(in_place->speeds);
    in_place->speeds = json_pack("{s:I, s:o}", "generation", (json_int_t)speeds->generation,
                                 "speeds", json_deep_copy(speeds->samples_per_second));
}

static void hear_broken(el_local_node *node, const el_broken_message *broken, uint64_t now_ms)
{
    node->broken.generation = broken->generation;
    node->broken.since_ms = now_ms;
    el_format(node->broken.why, sizeof node->broken.why, "reports that %s", broken->why);
}

/* For a worker that gives up its seat of its own accord. */
static void announce_farewell(el_local_node *node, el_farewell farewell)
{
    el_local_node_set_news(node, el_farewell_change(&farewell), farewell.text);
}

static void hear_left(el_in_place *in_place, el_follower *follower, const el_left_message *left,
                      el_stop_reason *stop)
{
    el_last_step *last = &in_place->last_step;
    if (!left->failed || *in_place->farewell.text) {
        last->step = EL_MAX(last->step, left->step);
        if (left->last) *last = (el_last_step){last->step, true, in_place->node->seated};
    }
    if (left->failed) {
        follower->failing = true;
        el_local_node_set_news(in_place->node, EL_CHANGE_WORKER_FAILED,
                               "lost a worker, which failed within a step");
        return;
    }
    follower->done = true;
    if (left->stopped) stop->cause = EL_STOP_JOB_STOPPED;
    el_farewell farewell = in_place->farewell;
    if (!*farewell.text)
        farewell = left->stopped ? el_stop_farewell(stop)
                                 : el_farewell_of(EL_DEPARTURE_LEFT, "had a worker told to leave");
    announce_farewell(in_place->node, farewell);
}

static void hear_finished(const el_in_place *in_place, el_follower *follower,
                          const el_finished_message *finished, el_stop_reason *stop)
{
    el_ending ending = {.token = el_token_create(), .step = finished->step};
    el_copy(ending.detail, sizeof ending.detail, finished->digest);
    follower->done = true;
    follower->finished = !finished->part;
    /* Only a member speaks for the job: a latecomer's may be shorter than the one now running, and
     * a part of a checkpoint may be from an end that the others have gone back from. */
    *stop = el_stop_on_ending(&ending, in_place->node->seated && !finished->part);
    stop->already = finished->already;
}

static void hear_error(el_in_place *in_place, el_follower *follower, const el_error_message *error,
                       el_stop_reason *stop)
{
    el_copy(follower->last_error, sizeof follower->last_error, error->text);
    if (!error->final) return;
    follower->done = true;
    if (error->exit_code == EL_EXIT_JOB_FAILED) {
        el_ending ending = {.token = el_token_create(), .failed = true};
        el_copy(ending.detail, sizeof ending.detail, error->text);
        *stop = el_stop_on_ending(&ending, true);
        return;
    }
    stop->cause = EL_STOP_ERROR;
    el_error_set(&stop->error, error->exit_code == EL_EXIT_BAD_INPUT ? EL_INVALID : EL_IO, "%s",
                 error->text);
    announce_farewell(in_place->node, el_stop_farewell(stop));
}

/* A step is begun again, and the group waits for a new worker to get the state. */
static uint64_t rejoin_ms(const el_in_place *in_place)
{
    return in_place->hang_rules.long_step_ms + in_place->join_ms;
}

/* Counts a worker's loss toward quarantine, if it has cost the group anything. Of `fault`, the kind
 * is that for a worker with the state, the time only the stall, and the text completes "it ...". */
static void count_fault(el_in_place *in_place, size_t local_rank, el_node_fault fault,
                        el_moment now)
{
    const el_follower *follower = &in_place->followers[local_rank];
    el_local_node *node = in_place->node;
    if (follower->seated_ms == 0 && fault.kind != EL_FAULT_WRONG) return;
    if (!follower->holds_state && fault.kind == EL_FAULT_IN_STEP) {
        /* With no state to copy, it was starting the job, and not joining it. */
        if (!el_view_has_holder(el_rendezvous_view(now.rendezvous), 0)) return;
        fault.kind = EL_FAULT_CERTAIN;
    }
    char what[sizeof node->faults.term.reason];
    el_format(what, sizeof what, "lost worker %zu, which %s", local_rank, fault.what);
    fault.what = what;
    fault.workers = (uint64_t)1 << local_rank;
    fault.step = in_place->step;
    fault.lost_ms += rejoin_ms(in_place);
    el_faults_add(&node->faults, &fault, now.turn.now_ms);
}

/* Gives up the seat of a worker that is no longer ready. `how` completes "it ...". */
static void announce_loss(el_in_place *in_place, el_change_kind kind, const char *how,
                          el_moment now)
{
    char news[sizeof in_place->node->key.news];
    el_format(news, sizeof news, "lost a worker, which %s", how);
    el_local_node_set_news(in_place->node, kind, news);
    in_place->node->pause_ms = 0; /* which is not what costs this seat */
    update_key(in_place, el_rendezvous_view(now.rendezvous), now.turn.now_ms);
}

/* Stuck in a driver, a worker may take long to die. The group need not wait for that. */
static void condemn(el_in_place *in_place, size_t local_rank, el_change_kind kind, const char *why,
                    el_moment now)
{
    el_follower *follower = &in_place->followers[local_rank];
    el_copy(follower->verdict, sizeof follower->verdict, why);
    follower->verdict_kind = kind;
    announce_loss(in_place, kind, why, now);
}

static void signal_worker(const el_in_place *in_place, size_t local_rank, int number)
{
    pid_t pid = in_place->workers->items[local_rank].pid;
    if (pid > 0) (void)kill(pid, number); /* fails only if it has gone */
}

el_status el_in_place_hear(el_in_place *in_place, size_t local_rank,
                           const el_worker_message *message, el_rendezvous *rendezvous,
                           uint64_t now_ms, el_stop_reason *stop, el_error *err)
{
    el_follower *follower = &in_place->followers[local_rank];
    switch (message->type) {
    case EL_WORKER_EVENT: hear_event(in_place, message->event, now_ms); return EL_OK;
    case EL_WORKER_ACTIVE: follower->watch.active_ms = now_ms; return EL_OK;
    case EL_WORKER_BUSY: follower->watch.busy_ms = message->busy ? now_ms : 0; return EL_OK;
    case EL_WORKER_SPEEDS: hear_speeds(in_place, &message->speeds); return EL_OK;
    case EL_WORKER_SAVE_FAILED:
        el_event_log_save_failed_elsewhere(in_place->log, message->failed_save_step);
        return EL_OK;
    case EL_WORKER_BROKEN: hear_broken(in_place->node, &message->broken, now_ms); return EL_OK;
    case EL_WORKER_WAITING: return EL_OK; /* deadlock.h hears it */
    case EL_WORKER_SAVED:
        in_place->saved_step = EL_MAX(in_place->saved_step, message->saved_step);
        return EL_OK;
    case EL_WORKER_CONFIRM:
        follower->confirm = message->confirm;
        follower->confirm_ticket = el_rendezvous_request_read(rendezvous);
        return EL_OK;
    case EL_WORKER_COMPUTING:
        el_copy(follower->computing, sizeof follower->computing, message->text);
        return EL_OK;
    case EL_WORKER_FAULTY: {
        el_moment now = {.turn.now_ms = now_ms, .rendezvous = rendezvous};
        count_fault(in_place, local_rank, (el_node_fault){EL_FAULT_WRONG, .what = message->text},
                    now);
        condemn(in_place, local_rank, EL_CHANGE_WORKER_FAILED, message->text, now);
        signal_worker(in_place, local_rank, SIGKILL);
        return EL_OK;
    }
    /* The rest may change the node's key. */
    case EL_WORKER_READY:
        EL_TRY(hear_ready(in_place, follower, &message->ready, now_ms, err));
        break;
    case EL_WORKER_HOLDING: hear_holding(in_place, follower, &message->holding, now_ms); break;
    case EL_WORKER_LEFT: hear_left(in_place, follower, &message->left, stop); break;
    case EL_WORKER_FINISHED: hear_finished(in_place, follower, &message->finished, stop); break;
    case EL_WORKER_ERROR: hear_error(in_place, follower, &message->error, stop); break;
    }
    /* At the job's end the seat stays, or the others would regroup instead of ending too. */
    if (stop->cause != EL_STOP_FINISHED && stop->cause != EL_STOP_JOB_FAILED)
        update_key(in_place, el_rendezvous_view(rendezvous), now_ms);
    return EL_OK;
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
    if (!*follower->verdict && !el_faults_is_outside_kill(exit->wait_status))
        count_fault(in_place, exit->local_rank, (el_node_fault){.what = how}, now);
    announce_loss(in_place, *follower->verdict ? follower->verdict_kind : kind, how, now);
    if (follower->holds_state) in_place->restarts[exit->local_rank].fatal_step = in_place->step;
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
    update_key(in_place, el_rendezvous_view(now.rendezvous), now.turn.now_ms);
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

/* The platform's time for a save, or what --grace's default allows for one. */
static uint64_t grace_ms(const el_in_place *in_place)
{
    const el_agent_options *options = in_place->options;
    return (uint64_t)(1000 * (options->grace_s +
                              (options->grace_given ? 0 : 2 * in_place->longest_save_s)));
}

/* What may be the last copy of the state gets the chance to save itself. */
static void end_hung(el_in_place *in_place, size_t local_rank, bool may_lose, uint64_t limit_ms,
                     el_moment now)
{
    el_follower *follower = &in_place->followers[local_rank];
    bool is_alone = may_lose && el_rendezvous_view(now.rendezvous)->generation.world == 1;
    if (!follower->holds_state || (may_lose && !is_alone)) {
        signal_worker(in_place, local_rank, SIGKILL);
    } else {
        signal_worker(in_place, local_rank, EL_GIVE_UP_SIGNAL);
        signal_worker(in_place, local_rank, SIGCONT);
        follower->kill_ms = now.turn.now_ms + grace_ms(in_place);
    }
    char why[sizeof follower->verdict];
    el_format(why, sizeof why, "made no progress for %g s (--hang-timeout)",
              (double)limit_ms / 1000);
    count_fault(in_place, local_rank, (el_node_fault){.lost_ms = limit_ms, .what = why}, now);
    condemn(in_place, local_rank, EL_CHANGE_WORKER_HUNG, why, now);
}

static void kill_if_hung(el_in_place *in_place, size_t local_rank, el_moment now)
{
    el_follower *follower = &in_place->followers[local_rank];
    const el_view *view =
        el_rendezvous_trouble(now.rendezvous) ? NULL : el_rendezvous_view(now.rendezvous);
    bool may_lose = el_hangs_may_lose_a_holder(&in_place->hang_rules, view, &in_place->node->key);
    el_hang_verdict verdict = el_hangs_judge(&in_place->hang_rules, &follower->watch,
                                             follower->holds_state, may_lose, now.turn.now_ms);
    switch (verdict.kind) {
    case EL_HANG_NONE: break;
    case EL_HANG_SPARED:
        el_warn("a worker has made no progress for %.0f s; no other that holds the state is "
                "known to have either, so it gets %g s",
                (double)verdict.idle_ms / 1000, (double)verdict.limit_ms / 1000);
        break;
    case EL_HANG_KILL: end_hung(in_place, local_rank, may_lose, verdict.limit_ms, now); break;
    }
}

static void watch_start(el_in_place *in_place, size_t local_rank, el_moment now)
{
    el_follower *follower = &in_place->followers[local_rank];
    if (in_place->workers->items[local_rank].pid <= 0 || follower->port > 0 || follower->done ||
        *follower->verdict)
        return;
    el_hang_verdict verdict =
        el_hangs_judge_start(&in_place->hang_rules, &follower->watch, now.turn.now_ms);
    if (verdict.kind == EL_HANG_SPARED)
        el_log("worker %zu is still starting after %" PRIu64 " s; it joins when it asks for its "
               "first step",
               local_rank, verdict.idle_ms / 1000);
    if (verdict.kind != EL_HANG_KILL) return;
    char why[sizeof follower->verdict];
    el_format(why, sizeof why, "was not ready after %" PRIu64 " s (--hang-timeout)",
              verdict.idle_ms / 1000);
    condemn(in_place, local_rank, EL_CHANGE_WORKER_HUNG, why, now);
    signal_worker(in_place, local_rank, SIGKILL);
}

static void watch_for_hangs(el_in_place *in_place, el_moment now)
{
    bool all_stalled = in_place->node->key.holds_state;
    for (size_t i = 0; i < in_place->workers->count; i++) {
        el_follower *follower = &in_place->followers[i];
        if (el_hangs_discount_pauses(&follower->watch, now.turn))
            el_log("worker %d has been busy with work of its own for another %d minutes; the "
                   "group waits",
                   (int)in_place->workers->items[i].pid, EL_SCRIPT_HANG_LIMIT_MS / 60000);
        watch_start(in_place, i, now);
        if (is_ready(in_place, i) && follower->holds_state && !follower->is_behind)
            all_stalled &=
                el_hangs_is_stalled(&in_place->hang_rules, &follower->watch, now.turn.now_ms);
    }
    el_local_node_set_stalled(in_place->node, all_stalled);
    for (size_t i = 0; i < in_place->workers->count; i++)
        if (is_watched(in_place, i)) kill_if_hung(in_place, i, now);
}

static void enforce_deadlines(el_in_place *in_place, uint64_t now_ms)
{
    bool give_up = in_place->give_up_ms != 0 && now_ms >= in_place->give_up_ms;
    if (give_up) in_place->give_up_ms = 0;
    for (size_t i = 0; i < in_place->workers->count; i++) {
        el_follower *follower = &in_place->followers[i];
        if (give_up && is_ready(in_place, i)) signal_worker(in_place, i, EL_GIVE_UP_SIGNAL);
        if (follower->kill_ms == 0 || now_ms < follower->kill_ms) continue;
        follower->kill_ms = 0;
        signal_worker(in_place, i, SIGKILL);
    }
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
    watch_for_hangs(in_place, now);
    enforce_deadlines(in_place, now.turn.now_ms);
    return EL_OK;
}

static void adopt(void *self, el_moment now)
{
    el_in_place *in_place = self;
    const el_view *view = el_rendezvous_view(now.rendezvous);
    const el_generation *generation = &view->generation;
    el_offer_message offer = {.generation = *generation, .secret = in_place->node->secret};
    offer.generation.saved_step = el_run_record_of(view).saved_step;
    for (size_t i = 0; i < in_place->workers->count; i++) {
        offer.worker = in_place->workers->items[i].token;
        offer.fatal_step = in_place->restarts[i].fatal_step;
        if (!is_ready(in_place, i)) continue;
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
        if (!is_ready(in_place, i) || order.save_id == in_place->followers[i].save_id) continue;
        in_place->followers[i].save_id = order.save_id;
        tell(in_place, i, (el_agent_message){EL_AGENT_SAVE, .save_step = order.save_step});
    }
    update_key(in_place, view, now.turn.now_ms);
    return EL_OK;
}

/* When the job is finished, the members that hold its state are about to find that out. */
static void dismiss(void *self, const el_stop_reason *reason, uint64_t now_ms)
{
    el_in_place *in_place = self;
    /* Of the time that the save does not need, the step gets half, and its last micro-batch more.
     */
    uint64_t save_ms = (uint64_t)(2000 * in_place->longest_save_s);
    uint64_t step_ms = (grace_ms(in_place) - EL_MIN(save_ms, grace_ms(in_place))) / 2;
    if (reason->cause == EL_STOP_SIGNAL) in_place->give_up_ms = now_ms + step_ms + step_ms / 2;
    bool finished = reason->cause == EL_STOP_FINISHED;
    in_place->farewell = el_stop_farewell(reason);
    for (size_t i = 0; i < in_place->workers->count; i++) {
        const el_follower *follower = &in_place->followers[i];
        bool is_member = in_place->node->seated && follower->holds_state;
        if (follower->done || follower->failing || follower->kill_ms != 0) continue;
        if (!is_ready(in_place, i) || (finished && !is_member))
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
        unsaved |= is_ready(in_place, i) && in_place->followers[i].holds_state &&
                   in_place->step > in_place->saved_step;
    }
    return (el_worker_summary){.training = in_place->node->key.holds_state,
                               .run_on = is_script(in_place),
                               .all_done = all_done,
                               .last_step = in_place->last_step,
                               .step = in_place->step,
                               .rejoin_ms = rejoin_ms(in_place),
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

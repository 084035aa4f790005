/* What the supervisor does with each message of a worker. */
#include <signal.h>

#include "agent/node_settings.h"
#include "agent/supervise/in_place_seats.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"

enum { LONGEST_SAVE_S = 86400 };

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
    key->keeps_shards = el_json_integer(ready->settings, "checkpoint.replicas") > 0;
    follower->port = ready->port;
    el_hangs_note_ready(&in_place->hang_rules, &follower->watch, now_ms);
    in_place->micro_batches = ready->micro_batches;
    return EL_OK;
}

static void hear_holding(el_in_place *in_place, el_follower *follower,
                         const el_holding_message *holding, uint64_t now_ms)
{
    if (!follower->holds_state && follower->seated_ms != 0 &&
        holding->generation != in_place->learning_in)
        in_place->join_ms = now_ms - follower->seated_ms;
    follower->holds_state = true;
    follower->is_behind = follower->is_disputed = false;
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

/* A join costs the group only the time until it trains again, so quarantine counts no more. */
static void hear_learning(el_in_place *in_place, const json_t *event, uint64_t now_ms)
{
    if (el_json_integer(event, "behind") != 1) return;
    const char *name = el_json_text(event, "node");
    el_log("node %s is catching up, while the others train", name);
    if (!el_same(name, in_place->node->key.name)) return;
    in_place->learning_in = in_place->node->generation;
    for (size_t i = 0; i < in_place->workers->count; i++)
        if (!in_place->followers[i].holds_state && in_place->followers[i].seated_ms != 0)
            in_place->join_ms = now_ms - in_place->followers[i].seated_ms;
}

static void hear_event(el_in_place *in_place, json_t *event, uint64_t now_ms)
{
    const char *kind = el_json_text(event, "event");
    if (el_same(kind, "step")) {
        in_place->step = el_json_integer(event, "step");
        el_local_node_note_step(in_place->node, now_ms);
        el_hangs_note_step(&in_place->hang_rules, el_json_integer(event, "generation"), now_ms);
    }
    if (el_same(kind, "learning")) hear_learning(in_place, event, now_ms);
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

static void hear_failing(el_in_place *in_place, size_t local_rank, el_moment now)
{
    el_follower *follower = &in_place->followers[local_rank];
    el_in_place_note_fatal_step(in_place, local_rank);
    follower->failing = true;
    if (*follower->verdict)
        el_in_place_announce_loss(in_place, follower->verdict_kind, follower->verdict, now);
    else
        el_in_place_announce_loss(in_place, EL_CHANGE_WORKER_FAILED, "failed within a step", now);
}

static void hear_left(el_in_place *in_place, size_t local_rank, const el_left_message *left,
                      el_moment now, el_stop_reason *stop)
{
    el_last_step *last = &in_place->last_step;
    if (!left->failed || *in_place->farewell.text) {
        last->step = EL_MAX(last->step, left->step);
        if (left->last) *last = (el_last_step){last->step, true, in_place->node->seated};
    }
    if (left->failed) {
        hear_failing(in_place, local_rank, now);
        return;
    }
    in_place->followers[local_rank].done = true;
    if (left->out_of_time) stop->cause = EL_STOP_TIME_LIMIT;
    if (left->stopped) stop->cause = EL_STOP_JOB_STOPPED;
    el_farewell farewell = in_place->farewell;
    if (!*farewell.text)
        farewell = left->stopped || left->out_of_time
                       ? el_stop_farewell(stop)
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

el_status el_in_place_hear(el_in_place *in_place, size_t local_rank,
                           const el_worker_message *message, el_rendezvous *rendezvous,
                           uint64_t now_ms, el_stop_reason *stop, el_error *err)
{
    el_follower *follower = &in_place->followers[local_rank];
    el_moment now = {.turn.now_ms = now_ms, .rendezvous = rendezvous};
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
    case EL_WORKER_FAULTY:
        el_in_place_count_fault(in_place, local_rank,
                                (el_node_fault){EL_FAULT_WRONG, .what = message->text}, now);
        el_in_place_condemn(in_place, local_rank, EL_CHANGE_WORKER_FAILED, message->text, now);
        el_in_place_signal(in_place, local_rank, SIGKILL);
        return EL_OK;
    /* The rest may change the node's key. */
    case EL_WORKER_READY:
        EL_TRY(hear_ready(in_place, follower, &message->ready, now_ms, err));
        break;
    case EL_WORKER_HOLDING: hear_holding(in_place, follower, &message->holding, now_ms); break;
    case EL_WORKER_DISPUTED: follower->is_disputed = true; break;
    case EL_WORKER_LEFT: hear_left(in_place, local_rank, &message->left, now, stop); break;
    case EL_WORKER_FINISHED: hear_finished(in_place, follower, &message->finished, stop); break;
    case EL_WORKER_ERROR: hear_error(in_place, follower, &message->error, stop); break;
    }
    /* At the job's end the seat stays, or the others would regroup instead of ending too. */
    if (stop->cause != EL_STOP_FINISHED && stop->cause != EL_STOP_JOB_FAILED)
        el_in_place_update_key(in_place, el_rendezvous_view(rendezvous), now_ms);
    return EL_OK;
}

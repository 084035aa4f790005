#include "trainer/core/save/saver.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "storage/catalog.h"
#include "storage/prune.h"
#include "trainer/core/save/copy.h"
#include "trainer/core/save/loan.h"

enum { AWAIT_MS = 100, CLOSE_PATIENCE_MS = 5000 };
/* A suspect step usually follows an ordinary kill, so it waits only as long as a slow disk needs.
 * So does a periodic save that has no copy, for each sign of life from the store. */
enum { BEST_HOLD_MS = 600000, SHORT_HOLD_MS = 10000, SLOW_DISK_BYTES_PER_MS = 20000 };

struct el_saver {
    el_store_call call;
    el_store store;
    el_store_thread *thread;
    const el_state *state;
    const el_device *device;
    el_group *group;
    el_worker_reporter *reporter;
    el_wait wait;            /* of el_saver_await, */
    uint64_t waited_version; /* for this state */

    pthread_mutex_t lock; /* guards these four, as both threads step the machine */
    el_save_machine machine;
    el_save_actions handed;
    bool borrowing;   /* the thread is using something borrowed */
    bool left_behind; /* and from now on it must not */
    atomic_bool cancelled;

    /* The save under way, or the last. It is the thread's while the machine votes `working`. */
    el_writing writing;
    el_checkpoint_name last_name;
    el_token generation;
    el_prune_rules rules;
    el_copy_aside copy;
    el_loan loan;
    bool is_live; /* it has no copy */
    double began_seconds;
    _Atomic double stall_ms; /* a save without a copy may be over before the wait for it is */
    el_error failure;

    uint64_t boundary_ms; /* when it last followed a ballot */
    el_roll *roll;
    size_t checked_tensors; /* in the last layout that was found to fit */
    uint64_t limit_calls;
};

static el_save_actions step(el_saver *saver, el_save_event event)
{
    pthread_mutex_lock(&saver->lock);
    el_save_actions actions = el_save_machine_step(&saver->machine, &event, el_now_ms());
    pthread_mutex_unlock(&saver->lock);
    return actions;
}

static el_save_machine look(el_saver *saver)
{
    pthread_mutex_lock(&saver->lock);
    el_save_machine machine = saver->machine;
    pthread_mutex_unlock(&saver->lock);
    return machine;
}

/* The vote to finish early changes no weight, but the manifest has to say so. */
static uint64_t version_to_save(const el_saver *saver)
{
    return 2 * el_state_version(saver->state) + saver->state->run.progress.cut_short;
}

static void report_saved(const el_saver *saver)
{
    const el_writing *writing = &saver->writing;
    el_report_checkpoint(saver->reporter, writing->manifest.step,
                         el_store_show(&saver->store, writing->name.text, NULL).text,
                         saver->stall_ms, el_now_seconds() - saver->began_seconds);
}

/* On the saver's thread. */

/* Returns whether it may. */
static bool set_borrowing(el_saver *saver, bool borrowing)
{
    pthread_mutex_lock(&saver->lock);
    saver->borrowing = borrowing;
    bool allowed = !saver->left_behind;
    pthread_mutex_unlock(&saver->lock);
    return allowed;
}

/* A group that the job has gone on without must remove nothing. */
static bool may_remove(const el_saver *saver)
{
    return el_agent_line_confirm(saver->reporter->agent, saver->generation);
}

static el_status put_shards(el_saver *saver, const el_save_actions *actions, el_error *err)
{
    for (uint64_t ms = 0; ms < actions->delay_ms && !saver->cancelled; ms += AWAIT_MS)
        el_sleep_seconds(AWAIT_MS / 1e3);
    if (!set_borrowing(saver, true)) return el_fail(err, EL_IO, "the job was closed");
    bool remove_last = actions->remove_last && may_remove(saver);
    el_status status = saver->device->await_fetches(saver->device, err);
    (void)set_borrowing(saver, false);
    EL_TRY(status);
    const el_store *store = &saver->store;
    const el_store_key last = {.checkpoint = saver->last_name.text, .unpublished = true};
    /* If this fails, pruning will do it. */
    if (remove_last) (void)store->ops->remove(store, &last, err);
    return el_writing_put(&saver->writing, store, &saver->cancelled, err);
}

static void prune(el_saver *saver, bool report)
{
    if (!set_borrowing(saver, true)) return;
    if (report) report_saved(saver);
    bool allowed = may_remove(saver);
    (void)set_borrowing(saver, false);
    el_error err;
    if (allowed && el_prune(&saver->store, saver->writing.name.text, saver->rules, &err) != EL_OK)
        el_warn("old checkpoints were not removed: %s", err.message);
}

static el_save_event explain_failure(el_saver *saver, const el_error *err)
{
    if (err->status == EL_PEER_LOST) return (el_save_event){.kind = EL_SAVE_ON_CANCELLED};
    saver->failure = *err;
    bool overtaken = !saver->cancelled && look(saver).options.replicas == 0 &&
                     el_catalog_newest(&saver->store).order >= saver->writing.order;
    return (el_save_event){.kind = overtaken ? EL_SAVE_ON_OVERTAKEN : EL_SAVE_ON_STORE_FAILED};
}

static bool needs_store(const el_save_actions *actions)
{
    return actions->write || actions->publish || actions->prune;
}

/* Goes on for as long as the machine needs no word from another rank. */
static void work(el_store_call *call)
{
    el_saver *saver = (el_saver *)call;
    pthread_mutex_lock(&saver->lock);
    el_save_actions actions = saver->handed;
    pthread_mutex_unlock(&saver->lock);
    while (needs_store(&actions)) {
        el_error err;
        el_status status = EL_OK;
        if (actions.write) status = put_shards(saver, &actions, &err);
        if (actions.publish) status = el_writing_publish(&saver->writing, &saver->store, &err);
        if (actions.prune) prune(saver, actions.report_saved);
        actions = step(saver, status == EL_OK ? (el_save_event){.kind = EL_SAVE_ON_STORE_DONE}
                                              : explain_failure(saver, &err));
    }
}

/* On the training thread. */

el_status el_saver_create(const el_save_options *options, const el_store *store,
                          const el_state *state, el_group *group, el_worker_reporter *reporter,
                          el_saver **out, el_error *err)
{
    el_saver *saver = malloc(sizeof *saver);
    if (!saver) return el_fail_nomem(err, "starting the checkpoint writer");
    *saver = (el_saver){.call = {.run = work},
                        .store = *store,
                        .state = state,
                        .device = state->device,
                        .group = group,
                        .reporter = reporter,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .machine = {.options = *options},
                        .copy = {.device = state->device},
                        .loan = {.lock = PTHREAD_MUTEX_INITIALIZER},
                        .roll = malloc(sizeof *saver->roll)};
    el_status status = saver->roll
                           ? el_store_thread_create("write checkpoints", &saver->thread, err)
                           : el_fail_nomem(err, "starting the checkpoint writer");
    if (status != EL_OK) {
        free(saver->roll);
        free(saver);
        return status;
    }
    *out = saver;
    return EL_OK;
}

el_status el_saver_create_like(el_saver *saver, el_group *group, el_saver **out, el_error *err)
{
    const el_save_options options = look(saver).options;
    return el_saver_create(&options, &saver->store, saver->state, group, saver->reporter, out, err);
}

static bool leave_thread_behind(el_saver *saver)
{
    pthread_mutex_lock(&saver->lock);
    bool left = saver->left_behind = !saver->borrowing;
    pthread_mutex_unlock(&saver->lock);
    return left;
}

void el_saver_destroy(el_saver *saver)
{
    if (!saver) return;
    saver->cancelled = true;
    while (!el_store_thread_destroy(saver->thread, CLOSE_PATIENCE_MS, saver->group->options.active))
        if (leave_thread_behind(saver)) return;
    el_writing_deinit(&saver->writing);
    el_copy_aside_release(&saver->copy);
    free(saver->roll);
    pthread_mutex_destroy(&saver->loan.lock);
    pthread_mutex_destroy(&saver->lock);
    free(saver);
}

static el_status describe_run(const el_state *state, const el_shard_duty *duty, json_t **out,
                              el_error *err)
{
    *out = el_state_run_to_json(state);
    if (!*out) return el_fail_nomem(err, "saving a checkpoint");
    if (state->settings->checkpoint_replicas == 0 || duty->shards == 1 ||
        !el_state_is_complete(state))
        return EL_OK;
    /* No node may be able to load the last checkpoint alone, yet each must name the result. */
    el_digest digest;
    EL_TRY(el_state_digest(state, &digest, err));
    if (json_object_set_new(*out, "digest", json_string(digest.text)) == 0) return EL_OK;
    return el_fail_nomem(err, "saving a checkpoint");
}

/* What a peer is sent ahead of the tensors is a part of the manifest, and has the same limit. */
static el_status check_room(el_saver *saver, const el_layout *layout, el_error *err)
{
    if (layout->count <= saver->checked_tensors) return EL_OK;
    json_t *run = el_state_run_to_json(saver->state);
    el_status status =
        run ? el_manifest_check_room(layout, run, err) : el_fail_nomem(err, "measuring a manifest");
    json_decref(run);
    if (status == EL_OK) saver->checked_tensors = layout->count;
    return status;
}

el_status el_saver_check_limits(el_saver *saver, el_error *err)
{
    /* An optimizer makes its state in its first step. What comes later, each save sees too. */
    uint64_t calls = saver->limit_calls++;
    if ((calls & (calls - 1)) != 0) return EL_OK;
    elastic_state view;
    el_layout layout = {0};
    el_status status = el_state_describe(saver->state, &view, &layout, err);
    if (status == EL_OK) status = check_room(saver, &layout, err);
    el_layout_deinit(&layout);
    return status == EL_NOMEM && calls > 0 ? EL_OK : status;
}

static el_prune_rules choose_rules(const el_saver *saver, const el_save_machine *machine)
{
    const el_run *run = &saver->state->run;
    el_prune_rules rules = {.keep = machine->save.spares_older ? 0 : machine->options.keep,
                            .spare_best = machine->options.keep_best};
    if (machine->options.roll_back && machine->save.duty.publishes)
        el_unchecked_trusted_steps(&run->unchecked, &saver->group->generation, run->progress.step,
                                   rules.trusted_steps, EL_COUNT(rules.trusted_steps));
    return rules;
}

static el_status describe_save(el_saver *saver, elastic_state *view, el_error *err)
{
    el_save_machine machine = look(saver);
    el_writing *writing = &saver->writing;
    saver->began_seconds = el_now_seconds();
    saver->generation = saver->group->generation.token;
    saver->rules = choose_rules(saver, &machine);
    saver->last_name = writing->name;
    saver->cancelled = false;
    el_writing_deinit(writing);
    /* No two saves share a name, not even a second try at one step. */
    el_token token = saver->generation + (el_token)machine.save.number - 1;
    EL_TRY(el_writing_init(writing, el_state_order(saver->state), token, &machine.save.duty, err));
    if (writing->duty.publishes)
        EL_TRY(describe_run(saver->state, &writing->duty, &writing->manifest.run, err));
    EL_TRY(el_state_describe(saver->state, view, &writing->manifest.layout, err));
    return check_room(saver, &writing->manifest.layout, err);
}

static void hand_to_thread(el_saver *saver, const el_save_actions *actions)
{
    pthread_mutex_lock(&saver->lock);
    saver->handed = *actions;
    pthread_mutex_unlock(&saver->lock);
    el_store_thread_start(saver->thread, &saver->call);
}

static uint64_t loan_patience_ms(el_saver *saver, el_save_need need)
{
    if (need == EL_SAVE_FINAL || need == EL_SAVE_RESCUE) return look(saver).options.final_ms;
    if (el_state_is_best_to_keep(saver->state)) return BEST_HOLD_MS;
    return SHORT_HOLD_MS + el_writing_payload_bytes(&saver->writing) / SLOW_DISK_BYTES_PER_MS;
}

/* The other ranks wait for this one at their next collective. */
static el_status write_live(el_saver *saver, const el_live_state *live,
                            const el_save_actions *actions, el_save_need need, el_error *err)
{
    el_writing *writing = &saver->writing;
    uint64_t step_saved = writing->manifest.step;
    uint64_t patience_ms = loan_patience_ms(saver, need);
    writing->source = el_loan_begin(&saver->loan, live, el_writing_payload_bytes(writing));
    hand_to_thread(saver, actions);
    el_wait wait = el_group_wait(saver->group, "a checkpoint to be written without a copy");
    bool stalled;
    el_status status =
        el_loan_await(&saver->loan, saver->thread, &saver->call, &wait, patience_ms, &stalled, err);
    /* First, so that the save counts as cut short, and not as failed. */
    if (status != EL_OK) el_saver_regroup(saver, false);
    el_loan_end(&saver->loan);
    saver->stall_ms = (el_now_seconds() - saver->began_seconds) * 1e3;
    if (stalled)
        el_warn("the checkpoint of step %" PRIu64
                " is given up, as %s has taken nothing for %" PRIu64
                " s and there is no memory for a copy",
                step_saved, saver->store.location.text, patience_ms / 1000);
    return status;
}

/* Too little memory costs a save its copy, or at worst makes it fail. It never costs the state. */
static el_status begin_writing(el_saver *saver, const el_save_actions *actions, el_save_need need,
                               el_error *err)
{
    /* The copy may have taken what the last save needed for other things. */
    bool was_short = saver->failure.status == EL_NOMEM;
    bool was_live = saver->is_live;
    saver->failure.status = EL_OK;
    if (was_short) el_copy_aside_release(&saver->copy);
    elastic_state view;
    const el_live_state live = {saver->state, &view, &saver->writing.manifest.layout};
    el_status status = describe_save(saver, &view, err);
    el_agent_line_settle_save(saver->reporter->agent, saver->state->run.progress.step);
    if (status == EL_NOMEM) {
        saver->failure = *err;
        (void)step(saver, (el_save_event){.kind = EL_SAVE_ON_STORE_FAILED});
        return EL_OK;
    }
    EL_TRY(status);
    status = was_short
                 ? el_fail_nomem(err, "the last checkpoint was written")
                 : el_copy_aside_take(&saver->copy, &live, &saver->writing, saver->group, err);
    saver->is_live = status == EL_NOMEM;
    if (saver->is_live && !was_live)
        el_warn(
            "%s; until there is memory for a copy, training waits while a checkpoint is written",
            err->message);
    if (saver->is_live) return write_live(saver, &live, actions, need, err);
    EL_TRY(status);
    saver->stall_ms = (el_now_seconds() - saver->began_seconds) * 1e3;
    hand_to_thread(saver, actions);
    return EL_OK;
}

static void warn(const el_saver *saver, const el_save_actions *actions)
{
    if (actions->warn_slow)
        el_warn("this node has been writing the checkpoint of step %" PRIu64
                " to %s for %.0f s, and no other is saved meanwhile",
                saver->writing.manifest.step, saver->store.location.text,
                el_now_seconds() - saver->began_seconds);
    if (actions->delay_ms > 0 && el_report_speaks_for_node(saver->reporter))
        el_log("trying that save again in %" PRIu64 " s", actions->delay_ms / 1000);
    if (actions->hold != EL_HOLD_KEPT && el_report_speaks_for_node(saver->reporter))
        el_warn("training goes on without a checkpoint of step %" PRIu64 "%s because its save %s",
                saver->state->run.progress.step,
                el_state_is_best_to_keep(saver->state) ? ", the best so far," : "",
                actions->hold == EL_HOLD_FAILED ? "failed" : "is taking too long");
}

/* All but the roll call. Only `write` can fail. */
static el_status perform(el_saver *saver, el_save_actions actions, el_save_need need, el_error *err)
{
    if (actions.report_failed_elsewhere)
        el_report_peer_save_failed(saver->reporter, saver->writing.manifest.step);
    if (actions.report_saved) report_saved(saver);
    actions.report_saved = false;
    warn(saver, &actions);
    if (actions.cancel) saver->cancelled = true;
    if (actions.write) return begin_writing(saver, &actions, need, err);
    if (needs_store(&actions)) hand_to_thread(saver, &actions);
    return EL_OK;
}

static el_status call_roll(el_saver *saver, size_t shards, el_error *err)
{
    el_save_machine machine = look(saver);
    el_writing *writing = &saver->writing;
    bool answers = el_save_awaits_roll_call(&machine);
    const el_roll_answer answer = {el_random_named(machine.phase, writing->name.text) | 1,
                                   &writing->duty, writing->records};
    el_wait wait = el_group_wait(saver->group, "the other ranks' word on a checkpoint");
    bool all_present;
    EL_TRY(el_call_roll(&saver->group->links, saver->roll, shards, answers ? &answer : NULL, &wait,
                        &all_present, err));
    if (!answers) return EL_OK;
    const el_save_event result = {.kind = all_present ? EL_SAVE_ON_ALL_PRESENT
                                                      : EL_SAVE_ON_SOME_ABSENT};
    return perform(saver, step(saver, result), EL_SAVE_IF_DUE, err);
}

static uint64_t short_hold_ms(const el_saver *saver)
{
    size_t bytes = saver->writing.manifest.layout.total_bytes;
    /* Before the first save, the sums are a fair measure: each value has a weight and two moments.
     */
    if (bytes == 0) bytes = 3 * sizeof(float) * saver->state->train_sums->total;
    return SHORT_HOLD_MS + bytes / SLOW_DISK_BYTES_PER_MS;
}

static uint64_t hold_ms(const el_saver *saver, const el_save_vote *ballot)
{
    if (el_state_is_best_to_keep(saver->state)) return BEST_HOLD_MS;
    return ballot->suspect ? short_hold_ms(saver) : 0;
}

static el_save_boundary describe_boundary(const el_saver *saver, const el_save_vote *ballot)
{
    return (el_save_boundary){.ballot = *ballot,
                              .step = saver->state->run.progress.step,
                              .version = version_to_save(saver),
                              .hold_ms = hold_ms(saver, ballot)};
}

/* Whether one is likely to be due before its copy's memory could be had, if the next tasks take
 * about as long as the last. */
static bool is_save_near(const el_saver *saver, const el_save_machine *machine, uint64_t now_ms)
{
    enum { MOST_TASKS = 64 };
    if (saver->group->generation.waiting) return false;
    const el_plan *plan = &saver->state->settings->plan;
    el_progress at = saver->state->run.progress;
    uint64_t task_ms = now_ms - saver->boundary_ms + 1;
    uint64_t tasks = EL_MIN(el_copy_aside_lead_ms(&saver->copy) / task_ms + 1, MOST_TASKS);
    for (uint64_t ahead = 1; ahead <= tasks && !el_plan_complete(plan, &at); ahead++) {
        el_batch next = el_plan_next_batch(plan, &at);
        at = el_plan_advance(plan, at, &next);
        if (el_save_is_due(machine, plan, &at, 0, now_ms + (ahead + 1) * task_ms)) return true;
    }
    return false;
}

static void tend_copy(el_saver *saver)
{
    el_save_machine machine = look(saver);
    uint64_t now_ms = el_now_ms();
    if (machine.phase != EL_SAVE_WRITING && machine.phase != EL_SAVE_CANCELLING)
        el_copy_aside_tend(&saver->copy, is_save_near(saver, &machine, now_ms), saver->group);
    saver->boundary_ms = now_ms;
}

el_status el_saver_follow(el_saver *saver, const el_save_vote *ballot, el_save_need need,
                          bool *stay, el_error *err)
{
    el_save_event event = {EL_SAVE_ON_BOUNDARY, .boundary = describe_boundary(saver, ballot)};
    event.boundary.need = need;
    event.boundary.generation = &saver->group->generation;
    event.boundary.rank = saver->group->links.rank;
    el_save_actions actions = step(saver, event);
    *stay = actions.verdict == EL_SAVE_STAY;
    EL_TRY(perform(saver, actions, need, err));
    tend_copy(saver);
    if (actions.verdict == EL_SAVE_OVERDUE)
        return el_fail(
            err, EL_UNSAVED,
            "step %" PRIu64 " could not be saved: writing to %s has not ended in %" PRIu64
            " s (ELASTIC_LAST_SAVE_SECONDS)",
            event.boundary.step, saver->store.location.text, look(saver).options.final_ms / 1000);
    if (actions.call_roll) return call_roll(saver, ballot->waiting, err);
    if (actions.verdict != EL_SAVE_UNSAVED) return EL_OK;
    return el_fail(err, EL_UNSAVED, "step %" PRIu64 " could not be saved: %s", event.boundary.step,
                   saver->failure.status != EL_OK ? saver->failure.message
                                                  : "another rank failed to write its shard");
}

void el_saver_vote(el_saver *saver, el_save_vote *vote)
{
    el_save_vote given = *vote;
    pthread_mutex_lock(&saver->lock);
    *vote = el_save_machine_vote(&saver->machine, el_now_ms());
    pthread_mutex_unlock(&saver->lock);
    vote->due = given.due;
    vote->suspect = given.suspect;
    if (vote->failed)
        el_report_checkpoint_failed(saver->reporter, saver->writing.manifest.step,
                                    saver->failure.message);
}

el_status el_saver_await(el_saver *saver, const char *what, el_error *err)
{
    uint64_t version = el_state_version(saver->state);
    if (saver->wait.what != what || saver->waited_version != version)
        saver->wait = el_group_wait(saver->group, what);
    saver->waited_version = version;
    /* A rank that has nothing left to do says what it is waiting for, too. */
    struct pollfd none[1];
    EL_TRY(el_wait_poll(&saver->wait, none, 0, 0, err));
    bool done;
    return el_store_thread_await(saver->thread, &saver->call, &saver->wait, el_now_ms() + AWAIT_MS,
                                 &done, err);
}

bool el_saver_is_requested(el_saver *saver)
{
    el_save_machine machine = look(saver);
    return el_save_is_requested(&machine, saver->reporter->agent->save_step,
                                saver->state->run.progress.step);
}

bool el_saver_is_due(el_saver *saver, const el_progress *after)
{
    el_save_machine machine = look(saver);
    return el_save_is_due(&machine, &saver->state->settings->plan, after,
                          saver->reporter->agent->save_step, el_now_ms());
}

bool el_saver_is_saved(el_saver *saver)
{
    return look(saver).saved_version >= version_to_save(saver);
}

bool el_saver_is_idle_and_sound(el_saver *saver)
{
    el_save_machine machine = look(saver);
    return !el_save_is_working(&machine) && saver->failure.status == EL_OK;
}

uint64_t el_saver_patience_ms(el_saver *saver)
{
    uint64_t most_ms = look(saver).options.final_ms / 2;
    return EL_MIN(short_hold_ms(saver), most_ms);
}

bool el_saver_holds_group(el_saver *saver, const el_save_vote *ballot)
{
    el_save_machine machine = look(saver);
    el_save_boundary boundary = describe_boundary(saver, ballot);
    return el_save_holds_group(&machine, &boundary);
}

void el_saver_regroup(el_saver *saver, bool handed_over)
{
    const el_save_event event = {.kind = handed_over ? EL_SAVE_ON_HANDOVER : EL_SAVE_ON_REGROUP};
    if (step(saver, event).cancel) saver->cancelled = true;
}

void el_saver_postpone(el_saver *saver)
{
    (void)step(saver, (el_save_event){.kind = EL_SAVE_ON_POSTPONED});
}

void el_saver_note_restored(el_saver *saver)
{
    (void)step(saver, (el_save_event){EL_SAVE_ON_RESTORED, .version = version_to_save(saver)});
}

void el_saver_note_saved_by_other(el_saver *saver)
{
    el_saver_regroup(saver, false);
    (void)step(saver, (el_save_event){EL_SAVE_ON_RESTORED, .version = version_to_save(saver)});
}

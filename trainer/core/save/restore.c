#include "trainer/core/save/restore.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "storage/catalog_source.h"
#include "storage/local_shards.h"
#include "trainer/core/save/duty.h"
#include "trainer/core/save/load.h"
#include "trainer/core/save/rollback.h"
#include "trainer/core/save/shared_store.h"
#include "trainer/core/state/landing.h"

enum {
    /* For the nodes that have the missing shards. Those of a finished job may never come. */
    SHARDS_PATIENCE_MS = 600000,
    FINISHED_PATIENCE_MS = 3000,
    READ_TRIES = 3,
    READ_RETRY_MS = 2000,
    IDLE_MS = 50,
    GLANCE_MS = 20, /* for a look at the end, whose answer can as well be taken next time */
    CLOSE_PATIENCE_MS = 1000,
};

/* A look at the newest checkpoint. */
typedef struct {
    el_store_call call;
    const el_store *store;
    uint64_t min_step;        /* its manifest is read only if it has this step or a later one, */
    el_checkpoint_name known; /* and another name than this */

    el_catalog_entry newest; /* that is not known to be damaged */
    el_status status;
    el_error error;
    el_checkpoint_name name; /* of the newest with a sound manifest */
    el_manifest manifest;
    bool has_remote_shards;
    uint64_t min_order; /* for a survey, */
    size_t unpublished; /* which counts such saves from there on */
} look;

struct el_restorer {
    el_store store;
    el_store_thread *thread;
    el_state *state;
    el_group *group;
    el_worker_reporter *reporter;
    el_agent_line *agent;

    uint64_t known_order; /* the latest that a group's search has known a checkpoint to have */

    look *end_look; /* the one under way, or NULL */
    bool has_looked;
    el_checkpoint_name inspected; /* the newest checkpoint that was found not to be the job's end */
    uint64_t end_seen_ms;         /* when some shards of the last one were first found; 0 before */
};

/* These five run on the store's thread. */

static void try_writing(el_store_call *call)
{
    look *self = (look *)call;
    const el_store *store = self->store;
    const el_store_key key = {.checkpoint = "", .file = ".writable"};
    self->status = store->ops->put(store, &key, NULL, NULL, &self->error);
    if (self->status == EL_OK) (void)store->ops->remove(store, &key, &self->error);
}

static void find_newest(el_store_call *call)
{
    look *self = (look *)call;
    self->newest = el_catalog_newest(self->store);
}

static void read_manifest(el_store_call *call)
{
    look *self = (look *)call;
    self->status = el_catalog_peek(self->store, &self->manifest, &self->name, &self->error);
}

static void inspect_newest(el_store_call *call)
{
    look *self = (look *)call;
    find_newest(call);
    if (self->newest.step < self->min_step || el_same(self->newest.name.text, self->known.text))
        return;
    read_manifest(call);
    self->has_remote_shards =
        el_remote_shards(self->store, self->name.text, &self->manifest).count > 0;
}

static void survey(el_store_call *call)
{
    look *self = (look *)call;
    el_store_listing listing;
    if (self->store->ops->list(self->store, &listing, &self->error) != EL_OK) return;
    for (const el_store_entry *e = listing.entries; e < listing.entries + listing.count; e++)
        self->unpublished += !e->published && e->order >= self->min_order;
    free(listing.entries);
    inspect_newest(call);
}

static void destroy_look(el_store_call *call)
{
    el_manifest_deinit(&((look *)call)->manifest);
    free(call);
}

static look *create_look(const el_restorer *r, void (*run)(el_store_call *))
{
    look *self = calloc(1, sizeof *self);
    if (!self) return NULL;
    self->call = (el_store_call){.run = run, .destroy = destroy_look};
    self->store = &r->store;
    return self;
}

static void drop_end_look(el_restorer *r)
{
    el_store_thread_release(r->thread, (el_store_call *)r->end_look);
    r->end_look = NULL;
}

el_status el_restorer_create(const el_store *store, el_state *state, el_group *group,
                             el_worker_reporter *reporter, el_restorer **out, el_error *err)
{
    el_restorer *r = malloc(sizeof *r);
    if (!r) return el_fail_nomem(err, "starting the checkpoint reader");
    *r = (el_restorer){*store, .state = state, .group = group, .reporter = reporter,
                       .agent = reporter->agent};
    el_status status = el_store_thread_create("read checkpoints", &r->thread, err);
    if (status != EL_OK) {
        free(r);
        return status;
    }
    *out = r;
    return EL_OK;
}

void el_restorer_destroy(el_restorer *r)
{
    if (!r) return;
    drop_end_look(r);
    if (el_store_thread_destroy(r->thread, CLOSE_PATIENCE_MS, NULL)) free(r);
}

/* Outside a group there is no generation whose end could abort it. */
static el_wait lone_wait(const el_restorer *r)
{
    el_wait wait = el_group_wait(r->group, "the checkpoints to be read");
    wait.abort_fd = -1;
    return wait;
}

static el_status await_unless_leaving(el_restorer *r, look *self, bool briefly, bool *done,
                                      el_error *err)
{
    el_wait wait = lone_wait(r);
    for (;;) {
        bool leaving = r->agent->leaving;
        EL_TRY(el_store_thread_await(r->thread, &self->call, &wait,
                                     el_now_ms() + EL_STORE_PATIENCE_MS, done, err));
        if (*done) break;
        if (leaving) return el_fail(err, EL_IO, "%s does not answer", r->store.location.text);
        if (briefly) return EL_OK;
    }
    if (self->status != EL_OK) *err = self->error;
    return self->status;
}

el_status el_restore_check_writable(el_restorer *r, el_error *err)
{
    look *self = create_look(r, try_writing);
    if (!self) return el_fail_nomem(err, "looking at the checkpoints' folder");
    el_wait wait = lone_wait(r);
    el_error ignored;
    bool done;
    (void)el_store_thread_ask(r->thread, &self->call, &wait, EL_STORE_PATIENCE_MS, &done, &ignored);
    bool refused = done && self->status == EL_INVALID;
    if (refused)
        el_error_set(err, EL_INVALID, "no checkpoint could be saved: %s", self->error.message);
    el_store_thread_release(r->thread, &self->call);
    return refused ? EL_INVALID : EL_OK;
}

el_status el_restore_peek(el_restorer *r, bool has_peers, json_t **out_run, el_path *out_path,
                          el_error *err)
{
    look *self = create_look(r, read_manifest);
    if (!self) return el_fail_nomem(err, "looking for a checkpoint");
    el_store_thread_start(r->thread, &self->call);
    bool done;
    el_status status = await_unless_leaving(r, self, has_peers, &done, err);
    if (status == EL_OK && done) {
        *out_run = json_incref(self->manifest.run);
        *out_path = el_store_show(&r->store, self->name.text, NULL);
    }
    el_store_thread_release(r->thread, &self->call);
    /* A restart would not help with what is no folder at all, say. */
    if (status == EL_IO && !r->agent->leaving) EL_TRY(el_restore_check_writable(r, err));
    return status;
}

/* Whether the look is done in time. Release it in any case. */
static bool ask_briefly(el_restorer *r, look *self)
{
    el_wait wait = lone_wait(r);
    el_error ignored;
    bool done;
    (void)el_store_thread_ask(r->thread, &self->call, &wait, EL_STORE_PATIENCE_MS, &done, &ignored);
    return done;
}

uint64_t el_restore_newest_order(el_restorer *r)
{
    look *self = create_look(r, find_newest);
    if (!self) return 0;
    uint64_t order = ask_briefly(r, self) ? self->newest.order : 0;
    el_store_thread_release(r->thread, &self->call);
    return order;
}

el_store_survey el_restore_survey(el_restorer *r, uint64_t order)
{
    el_store_survey found = {0};
    look *self = create_look(r, survey);
    if (!self) return found;
    self->min_order = order;
    if (ask_briefly(r, self))
        found = (el_store_survey){self->newest.order >= order &&
                                      self->manifest.step == self->newest.step &&
                                      !self->has_remote_shards,
                                  self->unpublished};
    el_store_thread_release(r->thread, &self->call);
    return found;
}

static el_status adopt(el_restorer *r, const el_loaded *loaded, el_restored *out, el_error *err)
{
    el_state *state = r->state;
    const el_manifest *manifest = &loaded->manifest;
    el_path path = el_store_show(&r->store, loaded->name.text, NULL);
    EL_TRY(el_settings_check(state->settings, manifest->run, path.text, err));
    el_status status =
        el_landing_adopt_bytes(state, &manifest->layout, loaded->bytes, manifest->run, err);
    if (status != EL_OK) {
        el_error_prefix(err, "%s", path.text);
        return status;
    }
    state->held = out->adopted = true;
    if (!el_state_is_complete(state))
        el_log("resuming after step %" PRIu64 " from %s", state->run.progress.step, path.text);
    return EL_OK;
}

static bool has_sound_state(const el_restorer *r)
{
    return r->state->held && !r->state->dispute.open;
}

/* To a holder of state such trouble is only a warning, as its state may be the last copy. */
static el_status outlive(const el_restorer *r, el_status status, const el_error *err)
{
    if (!has_sound_state(r) || (status != EL_IO && status != EL_NOMEM)) return status;
    el_warn("%s; going on with the state in memory", err->message);
    return EL_OK;
}

/* Rank 0 takes the checkpoint on. If it refuses it, every rank stops with its words. */
static el_status adopt_for_group(el_restorer *r, const el_loaded *loaded, el_restored *out,
                                 el_error *err)
{
    enum { ADOPTED, REFUSED, COUNT };
    el_links *links = &r->group->links;
    el_error refusal;
    el_status status =
        links->rank == 0 ? outlive(r, adopt(r, loaded, out, &refusal), &refusal) : EL_OK;
    uint64_t outcome[COUNT] = {out->adopted, status == EL_INVALID || status == EL_DAMAGED};
    if (status != EL_OK && !outcome[REFUSED]) return el_fail(err, status, "%s", refusal.message);
    if (out->adopted)
        el_report_restored(r->reporter, r->group, r->state->run.progress.step, "checkpoint");
    el_wait wait = el_group_wait(r->group, "rank 0 to take on a checkpoint");
    EL_TRY(el_tree_reduce(links, EL_TREE_MAX, outcome, COUNT, &wait, err));
    out->found = outcome[ADOPTED];
    if (!outcome[REFUSED]) return EL_OK;
    char *message;
    EL_TRY(
        el_tree_share_text(links, status != EL_OK ? refusal.message : NULL, &message, &wait, err));
    el_error_set(err, EL_INVALID, "%s", message);
    free(message);
    return EL_INVALID;
}

static bool is_end(const el_restorer *r, const json_t *run)
{
    const el_settings *settings = r->state->settings;
    el_progress saved;
    return run && el_settings_read_progress(settings, run, &saved) &&
           el_plan_complete(&settings->plan, &saved);
}

/* The agent learns that the job is over. The caller must not think that it holds the result. */
static void end_without_state(el_restorer *r, const json_t *run, const el_checkpoint_name *name,
                              el_restored *out)
{
    if (el_report_speaks_for_node(r->reporter))
        el_warn("%s is only a part of the finished job's last checkpoint; " EL_GATHER_ADVICE,
                el_store_show(&r->store, name->text, NULL).text);
    el_report_finished(r->reporter,
                       &(el_finished_message){el_json_integer(run, "step"),
                                              el_json_text(run, "digest"), true, true});
    out->ended_without_state = true;
}

/* EL_OK once the time is up, and EL_PEER_LOST if the members change before. */
static el_status await_nodes(el_restorer *r, uint64_t patience_ms, el_error *err)
{
    enum { CHANGED, OVERDUE, COUNT };
    uint64_t deadline_ms = el_now_ms() + patience_ms;
    for (;;) {
        uint64_t news[COUNT] = {r->agent->superseded || r->agent->leaving,
                                el_now_ms() >= deadline_ms};
        EL_TRY(el_group_reduce(r->group, EL_TREE_MAX, news, COUNT, "the other ranks' votes", err));
        if (news[CHANGED]) return el_fail(err, EL_PEER_LOST, "the nodes have changed");
        if (news[OVERDUE]) return EL_OK;
        el_agent_line_idle(r->agent, IDLE_MS);
    }
}

/* There are checkpoints, none can be completed, and no rank has a trained state. */
static el_status refuse_to_start(el_restorer *r, const el_loaded *loaded, bool is_only_store,
                                 el_restored *out, el_error *err)
{
    /* From here on a holder of step 0 is a worker that has just started. */
    if (has_sound_state(r)) r->state->held = false;
    bool has_remote_shards = loaded->manifest.shard_count > 0;
    if (is_only_store) {
        (void)el_catalog_refuse_all(&r->store, has_remote_shards, err);
        return err->status = EL_INVALID;
    }
    if (is_end(r, loaded->manifest.run)) {
        EL_TRY(await_nodes(r, FINISHED_PATIENCE_MS, err));
        end_without_state(r, loaded->manifest.run, &loaded->name, out);
        return EL_OK;
    }
    if (has_remote_shards) {
        if (el_report_speaks_for_node(r->reporter))
            el_warn("waiting up to %d s for the nodes that have the missing shards",
                    SHARDS_PATIENCE_MS / 1000);
        EL_TRY(await_nodes(r, SHARDS_PATIENCE_MS, err));
    }
    return el_fail(err, EL_INVALID,
                   "every checkpoint in %s is incomplete or damaged on the nodes present:%s\nStart "
                   "the nodes that have the rest, or add --fresh on every node to start over.",
                   r->reporter->work_dir, loaded->reasons);
}

static el_status check_shared_store(el_restorer *r, el_error *err)
{
    if (el_generation_nodes(&r->group->generation) < 2) return EL_OK;
    const el_shared_store_check check = {.store = &r->store,
                                         .thread = r->thread,
                                         .group = r->group,
                                         .work_dir = r->reporter->work_dir,
                                         .holds_state = r->state->held,
                                         .newest_step =
                                             r->state->held ? 0 : el_restore_newest_order(r)};
    return el_check_shared_store(&check, err);
}

/* Without an agent, no other node will ever come. */
static size_t count_replicas(const el_restorer *r)
{
    return r->agent->fd >= 0 ? r->state->settings->checkpoint_replicas : 0;
}

static el_load_request ask_as_group(el_restorer *r, uint64_t min_order)
{
    size_t replicas = count_replicas(r);
    return (el_load_request){
        .store = &r->store,
        .thread = r->thread,
        .group = r->group,
        .wait = el_group_wait(r->group, "the checkpoints to be read"),
        .reads = el_shard_duty_of(&r->group->generation, r->group->links.rank, replicas).publishes,
        .known_order = EL_MAX(r->known_order, (uint64_t)r->group->generation.saved_step),
        .is_only_store = replicas == 0,
        .min_order = min_order,
        .has_fallback = min_order > 0};
}

/* Whether a failing store keeps the group from a checkpoint that it may not train without. */
static bool misses_saved_step(const el_restorer *r, const el_load_request *request,
                              const el_loaded *loaded)
{
    const el_generation *generation = &r->group->generation;
    return loaded->store_failed && !loaded->found && !generation->waiting &&
           (uint64_t)generation->saved_step >= request->min_order;
}

/* A copy that cannot be read counts as missing, which a passing error should not decide. */
static el_status load_with_retries(el_restorer *r, const el_load_request *request,
                                   bool would_start_over, el_loaded *out, el_error *err)
{
    for (int tries = 1;; tries++) {
        EL_TRY(el_load(request, out, err));
        bool is_missed = misses_saved_step(r, request, out);
        if (is_missed && tries == READ_TRIES)
            return el_fail(err, EL_IO, "this job has saved step %" PRId64 ", but %s cannot be read",
                           r->group->generation.saved_step, r->store.location.text);
        if (tries == READ_TRIES || !(is_missed || (would_start_over && out->unreadable)))
            return EL_OK;
        EL_TRY(await_nodes(r, READ_RETRY_MS, err));
        el_loaded_deinit(out);
    }
}

el_status el_restore_for_group(el_restorer *r, uint64_t min_order, el_restored *out, el_error *err)
{
    *out = (el_restored){0};
    r->end_seen_ms = 0;
    drop_end_look(r);
    size_t replicas = count_replicas(r);
    if (replicas == 0) EL_TRY(check_shared_store(r, err));
    const el_load_request request = ask_as_group(r, min_order);
    el_loaded loaded;
    /* Nodes with empty disks may have agreed on step 0 before the first with shards came. */
    bool would_start_over = min_order == 0 || (min_order == 1 && replicas > 0);
    el_status status = load_with_retries(r, &request, would_start_over, &loaded, err);
    r->known_order = loaded.known_order;
    if (status == EL_OK && loaded.found)
        status = adopt_for_group(r, &loaded, out, err);
    else if (status == EL_OK && loaded.passed_over && would_start_over)
        status = refuse_to_start(r, &loaded, request.is_only_store, out, err);
    el_loaded_deinit(&loaded);
    return status;
}

void el_restore_note_doubt(el_restorer *r)
{
    const el_group *group = r->group;
    /* Every node does, even of a shared store: the faulty worker is killed at once. */
    if (el_shard_duty_of(&group->generation, group->links.rank, 1).publishes)
        el_rollback_mark_spoilt(r->state, &r->store, r->thread, lone_wait(r));
}

/* A checkpoint from before an earlier rollback will do, too, unless that has set it aside. */
static el_status load_before_doubt(el_restorer *r, el_loaded *out, el_error *err)
{
    const el_run *run = &r->state->run;
    uint64_t last_step = run->doubt.convicted_from - 1;
    for (uint64_t rollbacks = el_state_rollbacks(r->state); last_step > 0; rollbacks--) {
        el_load_request request = ask_as_group(r, el_order_of(rollbacks, 1));
        request.max_order = request.known_order = el_order_of(rollbacks, last_step);
        el_loaded_deinit(out);
        EL_TRY(el_load(&request, out, err));
        if (out->found || rollbacks == 0) break;
        const json_t *step = json_array_get(run->rollbacks, rollbacks - 1);
        last_step = EL_MIN(last_step, (uint64_t)json_integer_value(step));
    }
    return EL_OK;
}

el_status el_restore_before_doubt(el_restorer *r, el_restored *out, el_error *err)
{
    *out = (el_restored){0};
    el_state *state = r->state;
    uint64_t from = state->run.doubt.convicted_from;
    el_loaded loaded = {0};
    el_status status =
        el_state_rollbacks(state) < EL_ROLLBACK_LIMIT ? load_before_doubt(r, &loaded, err) : EL_OK;
    /* One from before --accept-changes is no reason to end the job. */
    if (status == EL_OK && loaded.found &&
        el_settings_check(state->settings, loaded.manifest.run, "", err) != EL_INVALID) {
        status = el_rollback_count(&state->run, &loaded.manifest, err);
        if (status == EL_OK) status = adopt_for_group(r, &loaded, out, err);
    }
    uint64_t step = loaded.manifest.step;
    el_loaded_deinit(&loaded);
    EL_TRY(status);
    if (!out->found) state->run.doubt.convicted_from = 0;
    if (!el_report_speaks_for_node(r->reporter)) return EL_OK;
    if (out->found)
        el_warn("going back to the checkpoint of step %" PRIu64 ", as the steps from %" PRIu64
                " on are in doubt; later checkpoints are set aside",
                step, from);
    else
        el_warn("roll_back is set, but there is no usable checkpoint from before step %" PRIu64
                " to go back to. Training goes on, and THE RUN STAYS IN DOUBT.",
                from);
    return EL_OK;
}

static el_status restore_alone(el_restorer *r, uint64_t min_order, el_restored *out, el_error *err)
{
    const el_load_request request = {.store = &r->store,
                                     .thread = r->thread,
                                     .wait = lone_wait(r),
                                     .reads = true,
                                     .known_order = min_order,
                                     .is_only_store = true,
                                     .min_order = min_order,
                                     .has_fallback = has_sound_state(r)};
    el_loaded loaded;
    el_status status = el_load(&request, &loaded, err);
    if (status == EL_OK && loaded.found) status = adopt(r, &loaded, out, err);
    el_loaded_deinit(&loaded);
    return status;
}

/* A node with some shards of the last checkpoint first gives a group the time to put it together. A
 * holder of state keeps it: the group may have gone back from that checkpoint, or never completed
 * it.
 */
static void consider_local_shards(el_restorer *r, const look *seen, el_restored *out)
{
    r->inspected = (el_checkpoint_name){""};
    if (r->state->held) return;
    if (r->end_seen_ms == 0) r->end_seen_ms = el_now_ms();
    if (el_now_ms() - r->end_seen_ms >= FINISHED_PATIENCE_MS)
        end_without_state(r, seen->manifest.run, &seen->name, out);
}

static el_status judge_end(el_restorer *r, const look *seen, bool is_saved, el_restored *out,
                           el_error *err)
{
    const el_state *state = r->state;
    if (seen->status != EL_OK) return el_fail(err, seen->status, "%s", seen->error.message);
    if (!seen->manifest.run) return EL_OK;
    if (!is_end(r, seen->manifest.run)) {
        r->inspected = seen->newest.name;
        return EL_OK;
    }
    /* A state that was not compared with the others' after its last commit may be spoilt. */
    bool holds_it =
        state->held && state->replicas == EL_REPLICAS_EQUAL && el_state_is_complete(state);
    if (seen->has_remote_shards && r->agent->fd >= 0 && !(holds_it && is_saved)) {
        consider_local_shards(r, seen, out);
        return EL_OK;
    }
    if (!holds_it)
        EL_TRY(restore_alone(
            r, el_order_of(el_order_rollbacks(seen->newest.order), seen->manifest.step), out, err));
    out->found = (holds_it || out->adopted) && el_state_is_complete(state);
    return EL_OK;
}

static el_status start_end_look(el_restorer *r, el_error *err)
{
    const el_state *state = r->state;
    const el_progress *ours = &state->run.progress;
    r->end_look = create_look(r, inspect_newest);
    if (!r->end_look) return el_fail_nomem(err, "looking for the job's end");
    r->end_look->known = r->inspected;
    r->end_look->min_step =
        state->held ? ours->step + el_plan_steps_left(&state->settings->plan, ours) : 1;
    el_store_thread_start(r->thread, &r->end_look->call);
    return EL_OK;
}

static el_status look_for_end(el_restorer *r, bool is_saved, el_restored *out, el_error *err)
{
    if (!r->end_look) EL_TRY(start_end_look(r, err));
    /* A worker that has just started has nothing better to do. */
    uint64_t patience_ms = r->has_looked ? GLANCE_MS : EL_STORE_PATIENCE_MS;
    r->has_looked = true;
    el_wait wait = lone_wait(r);
    bool done;
    EL_TRY(el_store_thread_await(r->thread, &r->end_look->call, &wait, el_now_ms() + patience_ms,
                                 &done, err));
    if (!done) return EL_OK;
    el_status status = judge_end(r, r->end_look, is_saved, out, err);
    drop_end_look(r);
    return status;
}

el_status el_restore_if_complete(el_restorer *r, bool is_saved, el_restored *out, el_error *err)
{
    *out = (el_restored){0};
    return outlive(r, look_for_end(r, is_saved, out, err), err);
}

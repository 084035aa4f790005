/* When the group saves. Every rank starts a save at the same boundary, and only when the ballot
 * shows that no rank is still busy with the last one, so memory stays bounded on a slow disk. */
#include <inttypes.h>

#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "trainer/core/job.h"
#include "trainer/core/save/spread.h"

enum {
    CANCEL_WAIT_MS = 20,
    FLUSH_POLL_MS = 100,
    SLOW_SECONDS = 10,
    HISTORY_ROOM_BYTES = 1 << 20,
    /* From the last shard to the manifest. Network file systems cache listings for up to 60 s. */
    PUBLISH_TIMEOUT_MS = 90000,
};

el_catalog_entry el_saving_newest(const elastic_job *job)
{
    el_catalog_entry newest = {0};
    el_catalog catalog;
    el_error ignored;
    if (el_catalog_list(job->work_dir.text, &catalog, &ignored) != EL_OK) return newest;
    for (size_t i = catalog.count; i-- > 0;)
        if (!catalog.entries[i].damaged) newest = catalog.entries[i];
    el_catalog_deinit(&catalog);
    return newest;
}

/* Ranks hear of it at different times, so a save that has begun meanwhile counts, unless it failed.
 */
bool el_saving_is_asked(const elastic_job *job, uint64_t step)
{
    uint64_t asked = job->agent.save_step;
    return asked > 0 && asked <= step && (job->saving.step < asked || job->saving.lost);
}

bool el_saving_due(const elastic_job *job, const el_progress *after)
{
    const el_saving *saving = &job->saving;
    /* An epoch's end is saved once it has been evaluated. */
    if (el_plan_evaluation_due(&job->settings.plan, after)) return false;
    return el_saving_is_asked(job, after->step) ||
           (saving->every_steps > 0 && after->step % saving->every_steps == 0) ||
           (saving->every_epochs > 0 && after->position == 0 &&
            after->epoch % saving->every_epochs == 0) ||
           (saving->every_seconds > 0 &&
            el_now_seconds() - saving->last_seconds >= saving->every_seconds);
}

/* Runs on the saver's thread. */
static void on_complete(void *user, const char *path)
{
    elastic_job *job = user;
    const el_saving *saving = &job->saving;
    el_report_checkpoint(&job->reporter, saving->step, path, saving->stall_ms,
                         el_now_seconds() - saving->began_seconds);
    el_error err;
    if (saving->prunes && el_agent_line_confirm(&job->agent, saving->generation) &&
        el_catalog_prune(job->work_dir.text, path, saving->keep, saving->keep_best, &err) != EL_OK)
        el_warn("old checkpoints were not removed: %s", err.message);
}

/* Runs on the saver's thread. Nothing is pruned while saves fail, so without this the shards of one
 * failure after another would fill the disks that still work. If it fails, pruning will do it. */
static el_status prepare(void *user, el_error *err)
{
    elastic_job *job = user;
    const el_saving *saving = &job->saving;
    el_error ignored;
    if (*saving->abandoned.text && saving->prunes &&
        el_agent_line_confirm(&job->agent, saving->generation))
        (void)el_catalog_abandon(saving->abandoned.text, &ignored);
    return job->device->await_fetches(job->device, err);
}

static el_status reserve_share(elastic_job *job, size_t bytes, el_error *err)
{
    el_saving *saving = &job->saving;
    if (saving->share && bytes <= saving->share_capacity) return EL_OK;
    job->device->release_pinned(job->device, saving->share);
    saving->share = NULL;
    /* The history grows from save to save, and to pin memory is slow. */
    saving->share_capacity = bytes + (job->settings.keep_history ? HISTORY_ROOM_BYTES : 0);
    el_status status =
        job->device->allocate_pinned(job->device, saving->share_capacity, &saving->share, err);
    if (status != EL_OK) el_error_prefix(err, "copying the state for a checkpoint");
    return status;
}

/* Returns the length of this rank's shards, and fetches them one after the other unless `out` is
 * NULL. */
static size_t fetch_shards(const elastic_job *job, const elastic_state *state, const el_save *save,
                           uint8_t *out)
{
    size_t bytes = 0;
    for (size_t i = 0; i < EL_MAX(save->span, 1); i++) {
        size_t begin;
        size_t end;
        el_layout_share(&save->layout, (save->index + i) % save->count, save->count, &begin, &end);
        if (out) el_state_fetch(&job->state, state, &save->layout, begin, end, out + bytes);
        bytes += end - begin;
    }
    return bytes;
}

/* No node may be able to load the last checkpoint alone, yet each must be able to name the result.
 */
static el_status record_digest(elastic_job *job, json_t *run, el_error *err)
{
    el_digest digest;
    EL_TRY(el_state_digest(&job->state, &digest, err));
    if (json_object_set_new(run, "digest", json_string(digest.text)) == 0) return EL_OK;
    return el_fail_nomem(err, "saving a checkpoint");
}

static el_status copy_share(elastic_job *job, el_save *save, el_error *err)
{
    el_group *group = &job->group;
    /* No two saves share a folder, not even a second try at one step. */
    el_token name = group->generation.token + job->notes.saves_begun++;
    EL_TRY(el_catalog_new_path(&save->path, job->work_dir.text, save->step, name, err));
    elastic_state state;
    EL_TRY(el_state_describe(&job->state, &state, &save->layout, err));
    EL_TRY(reserve_share(job, fetch_shards(job, &state, save, NULL), err));
    (void)fetch_shards(job, &state, save, job->saving.share);
    save->bytes = job->saving.share;
    save->run = el_state_run_to_json(&job->state);
    if (!save->run) return el_fail_nomem(err, "saving a checkpoint");
    bool is_spread_end =
        save->span > 0 && el_plan_complete(&job->settings.plan, &job->state.run.progress);
    return is_spread_end ? record_digest(job, save->run, err) : EL_OK;
}

static el_status start_save(elastic_job *job, el_error *err)
{
    el_saving *saving = &job->saving;
    const el_generation *generation = &job->group.generation;
    size_t rank = job->group.links.rank;
    el_save save = {.step = job->state.run.progress.step,
                    .index = rank,
                    .count = job->group.links.world,
                    .await_bytes = prepare,
                    .on_complete = on_complete,
                    .user = job};
    bool spreads = saving->replicas > 0 && save.count > 1;
    if (spreads) el_spread_place(generation, rank, saving->replicas, &save.index, &save.span);
    saving->last_seconds = el_now_seconds();
    el_status status = copy_share(job, &save, err);
    if (status != EL_OK) {
        el_layout_deinit(&save.layout);
        json_decref(save.run);
        return status;
    }
    el_agent_line_settle_save(&job->agent, save.step);
    saving->active = true;
    saving->version = el_progress_version(&job->state.run.progress);
    saving->step = save.step;
    saving->abandoned = saving->lost ? saving->path : (el_path){""};
    saving->lost = false;
    saving->path = save.path;
    saving->shard_count = save.count;
    saving->generation = generation->token;
    saving->prunes = spreads ? el_spread_leads_node(generation, rank) : rank == 0;
    saving->began_seconds = saving->last_seconds;
    saving->stall_ms = (el_now_seconds() - saving->last_seconds) * 1e3;
    saving->all_written_ms = 0;
    saving->slow_seconds = SLOW_SECONDS;
    saving->error.status = EL_OK;
    el_saver_start(saving->saver, &save);
    return EL_OK;
}

static void cancel(el_saving *saving, bool retake)
{
    if (!saving->active) return;
    saving->retake = retake;
    el_saver_cancel(saving->saver);
}

void el_saving_cut_short(elastic_job *job)
{
    cancel(&job->saving, true);
    if (job->saving.active) el_saver_wait(job->saving.saver, CANCEL_WAIT_MS);
    if (job->saving.replicas == 0) return;
    /* A member that is gone has taken its disk along, and perhaps the last copy of a shard. */
    job->saving.saved_version = job->saving.version = 0;
    job->saving.owed |= job->state.held;
}

static void report_failure(elastic_job *job)
{
    el_saving *saving = &job->saving;
    saving->failed = true;
    /* While we were away the others took this save again, and pruned the folder from under us. */
    if (saving->replicas == 0 && el_saving_newest(job).step >= saving->step) return;
    el_report_checkpoint_failed(&job->reporter, saving->step, saving->error.message);
}

void el_saving_cast_vote(elastic_job *job, el_save_vote *ballot)
{
    el_saving *saving = &job->saving;
    el_save_state state = EL_SAVE_IDLE;
    if (saving->active) {
        state = el_saver_state(saving->saver, &saving->error);
        saving->active = state == EL_SAVE_WRITING || state == EL_SAVE_WAITING;
        if (state == EL_SAVE_COMPLETE)
            saving->saved_version = EL_MAX(saving->saved_version, saving->version);
        if (state == EL_SAVE_IDLE) saving->owed = saving->retake;
        if (state == EL_SAVE_FAILED) report_failure(job);
    }
    ballot->writing = state == EL_SAVE_WRITING;
    ballot->waiting = state == EL_SAVE_WAITING;
    ballot->owed = saving->owed;
    ballot->failed = saving->failed;
    ballot->saved_version = saving->saved_version;
    saving->failed = false;
}

static void watch_publication(elastic_job *job)
{
    el_saving *saving = &job->saving;
    uint64_t now_ms = el_now_ms();
    if (saving->all_written_ms == 0) saving->all_written_ms = now_ms;
    if (now_ms - saving->all_written_ms < PUBLISH_TIMEOUT_MS) return;
    saving->all_written_ms = now_ms;
    el_error_set(&saving->error, EL_IO,
                 "every rank wrote its shard, but not all appeared in %s; do the nodes share that "
                 "folder?",
                 job->work_dir.text);
    report_failure(job);
}

static void report_skip(elastic_job *job)
{
    el_saving *saving = &job->saving;
    double seconds = el_now_seconds() - saving->last_seconds;
    el_error ignored;
    if (!saving->active || seconds < saving->slow_seconds ||
        el_saver_state(saving->saver, &ignored) != EL_SAVE_WRITING)
        return;
    saving->slow_seconds = 2 * seconds;
    el_warn("this node has been writing the checkpoint of step %" PRIu64
            " to %s for %.0f s, and no other is saved meanwhile",
            saving->step, job->work_dir.text, seconds);
}

static bool is_busy(const el_save_vote *ballot)
{
    return ballot->writing || ballot->waiting;
}

static bool is_saved(const elastic_job *job)
{
    return job->ballot.save.saved_version >= el_progress_version(&job->state.run.progress);
}

el_status el_saving_follow_ballot(elastic_job *job, bool wanted, bool *settled, el_error *err)
{
    el_saving *saving = &job->saving;
    const el_save_vote *ballot = &job->ballot.save;
    saving->saved_version = ballot->saved_version;
    if (ballot->failed && !saving->lost && saving->error.status == EL_OK)
        el_report_peer_save_failed(&job->reporter, saving->step);
    saving->lost |= ballot->failed != 0;
    *settled = !is_busy(ballot);
    if (*settled) {
        saving->owed = false;
        wanted |= ballot->due || ballot->owed;
        return wanted && !is_saved(job) ? start_save(job, err) : EL_OK;
    }
    if (ballot->due) report_skip(job);
    if (ballot->failed || ballot->owed) {
        cancel(saving, ballot->owed);
    } else if (!ballot->writing && saving->replicas > 0) {
        bool stuck;
        EL_TRY(el_spread_advance(job, &stuck, err));
        if (stuck) cancel(saving, true);
    } else if (!ballot->writing && saving->active) {
        watch_publication(job);
    }
    return EL_OK;
}

el_status el_saving_flush(elastic_job *job, el_error *err)
{
    el_saving *saving = &job->saving;
    el_wait wait = el_group_wait(&job->group, "the last checkpoint to be written");
    bool tried = false;
    while (is_busy(&job->ballot.save) || !is_saved(job)) {
        if (tried && !is_busy(&job->ballot.save))
            return el_fail(err, EL_UNSAVED, "step %" PRIu64 " could not be saved: %s",
                           job->state.run.progress.step,
                           saving->error.status != EL_OK
                               ? saving->error.message
                               : "another rank failed to write its shard");
        bool settled;
        EL_TRY(el_saving_follow_ballot(job, true, &settled, err));
        tried |= settled;
        el_saver_wait(saving->saver, FLUSH_POLL_MS);
        struct pollfd none[1];
        EL_TRY(el_wait_poll(&wait, none, 0, 0, err));
        EL_TRY(el_loop_vote(job, err));
    }
    return EL_OK;
}

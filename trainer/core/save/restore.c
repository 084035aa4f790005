/* Taking the state from a checkpoint. */
#include <inttypes.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "storage/part.h"
#include "trainer/comm/tree.h"
#include "trainer/core/job.h"
#include "trainer/core/save/spread.h"

enum {
    /* For the nodes that have the missing shards. Those of a finished job may never come. */
    SHARDS_PATIENCE_MS = 600000,
    FINISHED_PATIENCE_MS = 3000,
    IDLE_MS = 50,
};

static el_status take_on(elastic_job *job, const el_layout *layout, const uint8_t *bytes,
                         const json_t *run, const char *path, el_error *err)
{
    EL_TRY(el_settings_check(&job->settings, run, path, err));
    el_status status = el_state_adopt(&job->state, layout, bytes, ELASTIC_HOST, run, err);
    if (status != EL_OK) {
        el_error_prefix(err, "%s", path);
        return status;
    }
    job->state.held = true;
    job->saving.saved_version = el_progress_version(&job->state.run.progress);
    if (!el_plan_complete(&job->settings.plan, &job->state.run.progress))
        el_log("resuming after step %" PRIu64 " from %s", job->state.run.progress.step, path);
    return EL_OK;
}

/* Takes on the work folder's newest good checkpoint of at least `min_step`, if there is one. */
static el_status restore(elastic_job *job, uint64_t min_step, bool *found, el_error *err)
{
    el_snapshot snapshot = {0};
    el_path path;
    EL_TRY(el_catalog_load(job->work_dir.text, min_step, &snapshot, &path, found, err));
    if (!*found) return EL_OK;
    el_status status = take_on(job, &snapshot.layout, snapshot.bytes, snapshot.run, path.text, err);
    el_snapshot_deinit(&snapshot);
    return status;
}

/* To a holder of state, trouble with the disk is only a warning, as its state may be the last copy.
 */
static el_status outlive(const elastic_job *job, el_status status, const el_error *err)
{
    if (!job->state.held || job->state.dispute.open || (status != EL_IO && status != EL_NOMEM))
        return status;
    el_warn("%s; going on with the state in memory", err->message);
    return EL_OK;
}

/* Rank 0 passes how its restore went. If the checkpoints are unusable, every rank stops with its
 * words. */
static el_status share_outcome(elastic_job *job, el_status status, const el_error *refusal,
                               bool *found, el_error *err)
{
    enum { FOUND, REFUSED, COUNT };
    el_links *links = &job->group.links;
    uint64_t outcome[COUNT] = {[FOUND] = links->rank == 0 && status == EL_OK && *found};
    status = outlive(job, status, refusal);
    outcome[REFUSED] = status == EL_INVALID || status == EL_DAMAGED;
    if (status != EL_OK && !outcome[REFUSED]) return el_fail(err, status, "%s", refusal->message);
    if (outcome[FOUND])
        el_report_restored(&job->reporter, &job->group, job->state.run.progress.step, "checkpoint");
    el_wait wait = el_group_wait(&job->group, "rank 0 to read a checkpoint");
    EL_TRY(el_tree_reduce(links, EL_TREE_MAX, outcome, COUNT, &wait, err));
    *found = outcome[FOUND];
    if (!outcome[REFUSED]) return EL_OK;
    char *message;
    EL_TRY(el_tree_share_text(links, links->rank == 0 ? refusal->message : NULL, &message, &wait,
                              err));
    el_error_set(err, EL_INVALID, "%s", message);
    free(message);
    return EL_INVALID;
}

static bool is_end(const elastic_job *job, const json_t *run, el_progress *saved)
{
    return run && el_settings_read_progress(&job->settings, run, saved) &&
           el_plan_complete(&job->settings.plan, saved);
}

/* The agent learns that the job is over. The caller must not think that it holds the result. */
static void end_without_state(elastic_job *job, const json_t *run, const char *path)
{
    if (job->agent.local_rank == 0)
        el_warn("%s is only a part of the finished job's last checkpoint; " EL_GATHER_ADVICE, path);
    el_report_finished(&job->reporter,
                       &(el_finished_message){el_json_integer(run, "step"),
                                              el_json_text(run, "digest"), true, true});
    job->phase = EL_JOB_ENDED;
    job->ending = ELASTIC_LEFT;
}

/* EL_OK once the time is up, and EL_PEER_LOST if the members change before. */
static el_status await_nodes(elastic_job *job, uint64_t patience_ms, el_error *err)
{
    enum { CHANGED, OVERDUE, COUNT };
    uint64_t deadline_ms = el_now_ms() + patience_ms;
    for (;;) {
        uint64_t news[COUNT] = {job->agent.superseded || job->agent.leaving,
                                el_now_ms() >= deadline_ms};
        el_wait wait = el_group_wait(&job->group, "the other ranks' votes");
        EL_TRY(el_tree_reduce(&job->group.links, EL_TREE_MAX, news, COUNT, &wait, err));
        if (news[CHANGED]) return el_fail(err, EL_PEER_LOST, "the nodes have changed");
        if (news[OVERDUE]) return EL_OK;
        el_agent_line_idle(&job->agent, IDLE_MS);
    }
}

/* There are checkpoints, none can be completed, and no rank has a state. */
static el_status refuse_to_start(elastic_job *job, const el_collection *parts, el_error *err)
{
    el_progress saved;
    if (is_end(job, parts->manifest.run, &saved)) {
        EL_TRY(await_nodes(job, FINISHED_PATIENCE_MS, err));
        end_without_state(job, parts->manifest.run, parts->path.text);
        return el_fail(err, EL_PEER_LOST, "the job is over");
    }
    if (parts->manifest.shard_count > 0) {
        if (job->agent.local_rank == 0)
            el_warn("waiting up to %d s for the nodes that have the missing shards",
                    SHARDS_PATIENCE_MS / 1000);
        EL_TRY(await_nodes(job, SHARDS_PATIENCE_MS, err));
    }
    return el_fail(err, EL_INVALID,
                   "every checkpoint in %s is incomplete or damaged on the nodes present:%s\nStart "
                   "the nodes that have the rest, or add --fresh on every node to start over.",
                   job->work_dir.text, parts->missing);
}

static el_status restore_from_parts(elastic_job *job, uint64_t min_step, el_collection *parts,
                                    bool *found, el_error *err)
{
    EL_TRY(el_collect(job, min_step, parts, err));
    *found = parts->found;
    if (!*found) return min_step == 0 && *parts->missing ? refuse_to_start(job, parts, err) : EL_OK;
    el_error refusal;
    el_status status = job->group.links.rank > 0
                           ? EL_OK
                           : take_on(job, &parts->manifest.layout, parts->bytes,
                                     parts->manifest.run, parts->path.text, &refusal);
    return share_outcome(job, status, &refusal, found, err);
}

el_status el_restore_for_group(elastic_job *job, uint64_t min_step, bool *found, el_error *err)
{
    *found = false;
    job->saving.end_seen_ms = 0;
    if (job->saving.replicas > 0 && job->agent.fd >= 0) {
        el_collection parts = {0};
        el_status status = restore_from_parts(job, min_step, &parts, found, err);
        el_collection_deinit(&parts);
        return status;
    }
    EL_TRY(el_shared_disk_check(job, err));
    /* Rank 0 reads the disk for all. */
    el_error refusal;
    bool reads = job->group.links.rank == 0 && el_saving_newest(job).step >= min_step;
    el_status status = reads ? restore(job, min_step, found, &refusal) : EL_OK;
    return share_outcome(job, status, &refusal, found, err);
}

/* A node with a part of the last checkpoint first gives a group the time to put it together. A
 * holder of state keeps it: the group may have gone back from that checkpoint, or never completed
 * it. */
static void consider_part(elastic_job *job, const json_t *run, const char *path)
{
    el_saving *saving = &job->saving;
    *saving->inspected = '\0';
    if (job->state.held) return;
    if (saving->end_seen_ms == 0) saving->end_seen_ms = el_now_ms();
    if (el_now_ms() - saving->end_seen_ms >= FINISHED_PATIENCE_MS)
        end_without_state(job, run, path);
}

static el_status look_for_end(elastic_job *job, bool *complete, el_error *err)
{
    const el_progress *ours = &job->state.run.progress;
    el_catalog_entry newest = el_saving_newest(job);
    if (newest.step == 0 || el_same(newest.name, job->saving.inspected) ||
        (job->state.held &&
         newest.step < ours->step + el_plan_steps_left(&job->settings.plan, ours)))
        return EL_OK;
    el_copy(job->saving.inspected, sizeof job->saving.inspected, newest.name);

    json_t *run;
    el_path path;
    el_progress saved;
    EL_TRY(el_catalog_peek(job->work_dir.text, &run, &path, err));
    bool over = is_end(job, run, &saved);
    /* A state that was not compared with the others' after its last commit may be spoilt. */
    bool found = job->state.held && job->state.replicas == EL_REPLICAS_EQUAL &&
                 el_plan_complete(&job->settings.plan, ours);
    bool is_part = over && job->agent.fd >= 0 && el_is_part(path.text);
    found &= !is_part || job->saving.saved_version >= el_progress_version(ours);
    bool needs_peers = is_part && !found;
    if (needs_peers) consider_part(job, run, path.text);
    json_decref(run);
    if (!over || needs_peers) return EL_OK;
    if (!found) EL_TRY(restore(job, saved.step, &found, err));
    *complete = found && el_plan_complete(&job->settings.plan, ours);
    return EL_OK;
}

el_status el_restore_if_complete(elastic_job *job, bool *complete, el_error *err)
{
    *complete = false;
    return outlive(job, look_for_end(job, complete, err), err);
}

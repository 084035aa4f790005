/* The first thing that a generation does, and what it does again if its replicas part: find the
 * newest sound state among its ranks and the checkpoints, and copy it to whoever lacks it. Peers
 * win ties, so survivors read no checkpoint. */
#include <inttypes.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/fault_point.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "trainer/comm/tree.h"
#include "trainer/core/job.h"
#include "trainer/core/state/census.h"

/* Replicas that part at the same step every time do so by a bug, not by chance. */
enum { DISPUTE_LIMIT = 3 };

/* What the ranks have told each other. */
typedef struct {
    el_census census;
    el_holding ours;
    bool same_numerics;
    bool any_dispute; /* now, or in a generation that did not get to settle it */
    uint64_t disputes;
} findings;

static uint64_t numerics_hash(const elastic_job *job)
{
    return el_random_named(0, job->numerics) >> 11 | 1;
}

enum { NUMERICS, NOT_NUMERICS, DISPUTE_OPEN, DISPUTES, TRUSTED, HOLDINGS };

static void open_dispute(elastic_job *job, findings *found, uint64_t step)
{
    el_report_corruption(job, -1, step);
    job->dispute.in_a_row = ++found->disputes;
    job->dispute.step = step;
    job->dispute.open = found->any_dispute = true;
}

static void judge(elastic_job *job, const el_holding *ranks, findings *found)
{
    size_t world = job->group.links.world;
    found->census = el_census_take(ranks, world);
    uint64_t newest = 0;
    for (size_t rank = 0; rank < world; rank++) {
        el_holding best = found->census.best;
        newest = EL_MAX(newest, ranks[rank].held);
        if (best.held > 0 && ranks[rank].held == best.held && !el_holding_equal(ranks[rank], best))
            el_report_corruption(job, (int64_t)rank, (best.held - 1) / 2);
    }
    /* An outvoted state stays out of use even if its repair is cut short. */
    el_holding ours = ranks[job->group.links.rank];
    job->dispute.open |= ours.held > 0 && ours.held == found->census.best.held &&
                         !el_holding_equal(ours, found->census.best);
    if (found->census.disputed) open_dispute(job, found, (newest - 1) / 2);
}

/* One max-reduction answers everything: a minimum is the maximum of the complements. */
static el_status compare(elastic_job *job, uint64_t *values, findings *out, el_error *err)
{
    el_links *links = &job->group.links;
    el_holding *ranks = (el_holding *)(values + HOLDINGS);
    *out = (findings){0};
    if (job->holds_state) {
        out->ours.held = el_progress_version(&job->run.progress) + 1;
        EL_TRY(el_audit_checksum(job, &out->ours.checksum, err));
    }
    ranks[links->rank] = out->ours;
    values[TRUSTED] = job->dispute.open ? 0 : out->ours.held;
    values[NUMERICS] = numerics_hash(job);
    values[NOT_NUMERICS] = ~numerics_hash(job);
    values[DISPUTE_OPEN] = job->dispute.open;
    values[DISPUTES] = job->run.progress.step > job->dispute.step ? 0 : job->dispute.in_a_row;
    el_wait wait = el_group_wait(job, "the other ranks to say what state they hold");
    EL_TRY(el_tree_reduce(links, EL_TREE_MAX, values, HOLDINGS + 2 * links->world, &wait, err));
    out->same_numerics = values[NUMERICS] == ~values[NOT_NUMERICS];
    out->any_dispute = values[DISPUTE_OPEN];
    out->disputes = values[DISPUTES];
    /* A disputed state is nothing to go on from, but still speaks against a rank that missed the
     * dispute. */
    for (size_t rank = 0; rank < links->world; rank++)
        if (ranks[rank].held > values[TRUSTED]) ranks[rank] = (el_holding){0};
    judge(job, ranks, out);
    return EL_OK;
}

static el_status take_census(elastic_job *job, findings *out, el_error *err)
{
    uint64_t *values = calloc(HOLDINGS + 2 * job->group.links.world, sizeof *values);
    if (!values) return el_fail_nomem(err, "comparing the ranks' states");
    el_status status = compare(job, values, out, err);
    free(values);
    return status;
}

/* `origin` is for the event, and NULL for a new run's initial state. */
static el_status copy_state(elastic_job *job, size_t source, bool needed, const char *origin,
                            el_error *err)
{
    if (job->group.links.world == 1) return EL_OK;
    needed &= job->group.links.rank != source;
    EL_TRY(el_transfer_state(job, source, needed, err));
    if (needed && origin) el_report_restored(job, origin);
    return EL_OK;
}

static void note_numerics(elastic_job *job, bool same_in_group)
{
    el_run *run = &job->run;
    if (run->numerics == 0) run->numerics = numerics_hash(job);
    if (run->mixed_numerics || (same_in_group && run->numerics == numerics_hash(job))) return;
    run->mixed_numerics = true;
    el_warn("workers with different numerics have taken part in this run (here: %s). The replicas "
            "still agree, but the run can no longer be replayed bit for bit.",
            job->numerics);
    el_report_event(job, json_pack("{s:s, s:I, s:o}", "event", "mixed_numerics", "step",
                                   (json_int_t)run->progress.step, "numerics",
                                   el_json_string(job->numerics)));
}

/* A group below the minimum does not train, and the node with the checkpoint may be yet to come. */
static el_status check_progress_kept(const elastic_job *job, el_error *err)
{
    const el_generation *generation = &job->group.generation;
    if (generation->waiting || generation->saved_step <= (int64_t)job->run.progress.step)
        return EL_OK;
    return el_fail(err, EL_INVALID,
                   "this job had saved step %" PRId64 ", but no node has a checkpoint in %s. Are "
                   "the disks empty, or is a shared folder not mounted?\nBring the checkpoints "
                   "back; or to start over, add --fresh or give another --job-id.",
                   generation->saved_step, job->work_dir.text);
}

static el_status level_states(elastic_job *job, const findings *found, el_error *err)
{
    const el_census *census = &found->census;
    uint64_t held = census->best.held;
    if (census->disputed && found->disputes >= DISPUTE_LIMIT)
        return el_fail(err, EL_DIVERGED,
                       "the replicas have parted %d times after step %" PRIu64
                       "; does every rank apply the same update, to the bit?",
                       DISPUTE_LIMIT, job->dispute.step);
    if (held == 0) el_transfer_stop_expecting(job); /* a checkpoint needs the memory */
    bool from_disk;
    EL_TRY(el_restore_for_group(job, held > 0 ? (held - 1) / 2 + 1 : 0, &from_disk, err));
    if (from_disk) return copy_state(job, 0, true, "checkpoint", err);
    if (census->level) return EL_OK;
    if (held > 0)
        return copy_state(job, census->source, !el_holding_equal(found->ours, census->best), "peer",
                          err);
    if (found->any_dispute)
        return el_fail(err, EL_IO,
                       "no replica can be trusted and there is no checkpoint yet, so the run must "
                       "begin again");
    EL_TRY(copy_state(job, 0, true, NULL, err));
    if (job->run.progress.step > 0) el_report_restored(job, "checkpoint");
    return EL_OK;
}

static void tell_agent(elastic_job *job)
{
    el_agent_line_send(&job->agent, json_pack("{s:s, s:I, s:I}", "type", "holding", "step",
                                              (json_int_t)job->run.progress.step, "generation",
                                              (json_int_t)job->group.generation.token));
}

el_status el_heal(elastic_job *job, el_error *err)
{
    findings found;
    bool held = job->holds_state;
    EL_TRY(take_census(job, &found, err));
    (void)el_fault_point(EL_POINT_RECOVERY_COMPARED);
    el_status status = level_states(job, &found, err);
    /* This rank may have read a checkpoint before the group broke. */
    if (status == EL_PEER_LOST && job->holds_state) tell_agent(job);
    EL_TRY(status);
    /* An older checkpoint is the user's choice, or the best that damage has left. */
    if (!job->run.has_begun) EL_TRY(check_progress_kept(job, err));
    el_transfer_stop_expecting(job);
    note_numerics(job, found.same_numerics);
    job->dispute.open = false;
    job->group.replicas = EL_REPLICAS_EQUAL;
    job->group.dealt = false;
    job->holds_state = true;
    if (!held) job->saving.last_seconds = el_now_seconds();
    tell_agent(job);
    return EL_OK;
}

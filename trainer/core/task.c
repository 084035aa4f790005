/* One task: deal out its micro-batches, sum, vote, and only then commit. */
#include <inttypes.h>

#include "common/base/clock.h"
#include "common/base/fault_point.h"
#include "trainer/comm/tree.h"
#include "trainer/core/job.h"

/* An evaluation can be long, so it stops this often for a vote: a drain or a join need not wait
 * for its end. What has been added stays in the accumulators. */
enum { EVALUATION_ROUND_MS = 1000 };

static void start_empty(el_task *task)
{
    el_sums_clear(task->sums);
    el_assignment_reset(&task->share, task->batch.micro_count);
}

static void choose_batch(elastic_job *job)
{
    el_task *task = &job->task;
    task->batch = job->evaluate_only ? el_plan_test_batch(&job->plan)
                                     : el_plan_next_batch(&job->plan, &job->run.progress);
    task->sums = task->batch.training ? &job->train_sums : &job->test_sums;
    /* Every evaluation starts from the same bounds, so they need not be part of the state. */
    if (!task->batch.training) el_sums_set_bounds(task->sums, NULL);
    start_empty(task);
}

/* In a new generation, learns which micro-batches the survivors still hold. */
static el_status gather_held(elastic_job *job, el_error *err)
{
    el_task *task = &job->task;
    /* Newcomers know only the committed bounds. Going back to them leads to the same retry. */
    if (el_sums_forget_trial(task->sums)) start_empty(task);
    el_assignment_list_held(&task->share);
    el_wait wait = el_group_wait(job, "the other ranks to list their micro-batches");
    EL_TRY(el_tree_reduce(&job->group.links, EL_TREE_SUM, task->share.holders,
                          task->share.micro_count, &wait, err));
    if (!el_assignment_disjoint(&task->share)) start_empty(task);
    return EL_OK;
}

static el_status compare_paces(elastic_job *job, el_error *err)
{
    el_stragglers *pace = &job->group.pace;
    el_wait wait = el_group_wait(job, "the other ranks' timings");
    EL_TRY(
        el_tree_reduce(&job->group.links, EL_TREE_MAX, pace->timings, 2 * pace->world, &wait, err));
    el_report_speeds(job);
    el_stragglers_judge(pace);
    el_report_stragglers(job);
    return EL_OK;
}

static void deal(elastic_job *job)
{
    const el_links *links = &job->group.links;
    el_assignment_deal(&job->task.share, links->rank, links->world,
                       el_stragglers_costs(&job->group.pace));
}

el_status el_task_begin(elastic_job *job, el_error *err)
{
    el_task *task = &job->task;
    el_group *group = &job->group;
    bool is_new = task->phase == EL_TASK_NONE;
    if (is_new) choose_batch(job);
    task->phase = EL_TASK_PAUSED;
    if (el_stragglers_due(&group->pace)) EL_TRY(compare_paces(job, err));
    if (!group->dealt) EL_TRY(gather_held(job, err));
    if (is_new || !group->dealt) deal(job);
    task->whole_share = is_new && group->dealt;
    group->dealt = true;
    if (task->batch.training) el_fault_gate(job->run.progress.step + 1);
    if (el_fault_point(EL_POINT_STEP_BEGUN) == EL_FLIP_BIT) EL_TRY(el_audit_flip_bit(job, err));
    task->began_seconds = el_now_seconds();
    task->pause_ms = task->batch.training ? EL_NEVER : el_now_ms() + EVALUATION_ROUND_MS;
    task->phase = EL_TASK_RUNNING;
    return EL_OK;
}

elastic_micro el_task_micro(const el_plan *plan, const el_batch *batch, uint64_t index)
{
    uint64_t first = batch->first + index * batch->micro_batch;
    return (elastic_micro){.index = index,
                           .first = first,
                           .samples = el_batch_micro_samples(batch, index),
                           .seed = el_plan_micro_seed(plan, batch, first)};
}

bool el_task_take(elastic_job *job, elastic_micro *out)
{
    el_task *task = &job->task;
    size_t index;
    if (job->agent.aborted || el_now_ms() >= task->pause_ms ||
        !el_assignment_take(&task->share, &index))
        return false;
    *out = el_task_micro(&job->plan, &task->batch, index);
    return true;
}

/* Waits for the device, and gives the time that this rank's micro-batches took. */
static el_status finish_computing(elastic_job *job, uint64_t *busy_us, el_error *err)
{
    el_task *task = &job->task;
    EL_TRY(el_sums_read_peaks(task->sums, job->group.ballot + EL_VOTE_PEAKS, err));
    if (el_fault_point(EL_POINT_STEP_COMPUTED) == EL_SLOW_DOWN)
        el_sleep_seconds(2 * (el_now_seconds() - task->began_seconds));
    *busy_us = (uint64_t)((el_now_seconds() - task->began_seconds) * 1e6);
    /* A commit lets the caller change the state, which a save may still be copying. */
    return job->device->await_fetches(job->device, err);
}

static el_status sum_over_ranks(elastic_job *job, el_error *err)
{
    el_task *task = &job->task;
    el_comm *comm = job->group.comm;
    el_links *links = &job->group.links;
    el_wait wait = el_group_wait(job, "the other ranks' sums");
    /* That deadline is for the collective, and must not run while a rank is still at work. */
    uint64_t arrived = 0;
    if (job->group.comm_has_deadline)
        EL_TRY(el_tree_reduce(links, EL_TREE_MAX, &arrived, 1, &wait, err));
    if (job->parameter_server && links->world > 1)
        return el_sums_reduce_by_server(task->sums, &task->batch, comm, links->rank, &wait, err);
    return el_sums_reduce(task->sums, &task->batch, comm, links->rank, links->world, &wait, err);
}

/* A rank votes only once its own sum has finished, so a complete vote proves every rank's sum. */
static el_status sum_and_vote(elastic_job *job, const el_progress *after, el_error *err)
{
    el_task *task = &job->task;
    el_group *group = &job->group;
    if (job->agent.aborted) return el_fail(err, EL_PEER_LOST, "the group changed during a task");
    EL_TRY(el_audit_cast_vote(job, group->ballot + EL_VOTE_CHECKSUM, err));
    EL_TRY(sum_over_ranks(job, err));
    (void)el_fault_point(EL_POINT_STEP_SUMMED);
    group->ballot[EL_VOTE_UNFINISHED] = !el_assignment_all_taken(&task->share);
    group->ballot[EL_VOTE_SAVE_DUE] = el_saving_due(job, after);
    EL_TRY(el_group_vote(job, task->sums->count, err));
    (void)el_fault_point(EL_POINT_STEP_VOTED);
    return EL_OK;
}

static void commit(elastic_job *job, const el_progress *after, uint64_t busy_us)
{
    el_task *task = &job->task;
    el_group *group = &job->group;
    if (task->batch.training)
        el_stragglers_record(&group->pace, group->links.rank, busy_us,
                             task->whole_share ? task->share.queued : 0);
    job->run.progress = *after;
    job->run.has_begun = true;
    if (job->keep_history)
        el_history_add(&job->run.history, task->batch.training ? ELASTIC_TRAIN : ELASTIC_EVALUATE,
                       after->step, group->ballot[EL_VOTE_TIME_US]);
    group->replicas = EL_REPLICAS_UNCHECKED;
    task->phase = EL_TASK_COMMITTED;
}

el_status el_task_commit(elastic_job *job, el_error *err)
{
    el_task *task = &job->task;
    el_group *group = &job->group;
    if (task->misused || !el_assignment_consistent(&task->share, task->sums->count))
        return el_fail(err, EL_INVALID,
                       "each micro-batch needs exactly one elastic_add for each of the %zu sums",
                       task->sums->count);
    task->phase = EL_TASK_PAUSED;
    el_progress after = el_plan_advance(&job->plan, job->run.progress, &task->batch);
    if (job->keep_history)
        EL_TRY(el_history_reserve(&job->run.history, job->run.history.count + 1, err));
    uint64_t busy_us;
    EL_TRY(finish_computing(job, &busy_us, err));
    el_status status = sum_and_vote(job, &after, err);
    if (status != EL_OK) return el_group_survive(job, status, err);

    if (job->fallback.on_trial) job->fallback = (el_fallback){0};
    /* This comes first: a spoilt replica may well be where a NaN came from. */
    if (!el_audit_passed(group->ballot + EL_VOTE_CHECKSUM)) {
        group->replicas = EL_REPLICAS_DIFFER;
        group->ballot[EL_VOTE_SAVE_DUE] = false;
        return EL_OK;
    }
    const uint64_t *peaks = group->ballot + EL_VOTE_PEAKS;
    const el_sum *diverged = el_sums_find_diverged(task->sums, peaks);
    if (diverged)
        return el_fail(err, EL_DIVERGED, "step %" PRIu64 " gave a NaN or an infinity for %s",
                       after.step, diverged->name);
    bool whole = !group->ballot[EL_VOTE_UNFINISHED];
    if (whole && el_sums_judge(task->sums, peaks)) {
        EL_TRY(el_sums_mark_not_finite(task->sums, peaks, err));
        commit(job, &after, busy_us);
        return EL_OK;
    }
    if (whole) {
        start_empty(task);
        deal(job);
    }
    group->ballot[EL_VOTE_SAVE_DUE] = false;
    return EL_OK;
}

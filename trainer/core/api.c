/* The public functions: they check how they are called, and pass the work on. */
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "common/base/module.h"
#include "trainer/bridge/errors.h"
#include "trainer/core/job.h"
#include "trainer/core/open.h"
#include "trainer/core/sum/prefetch.h"

bool elastic_has_cuda(elastic_error *err)
{
    el_error error;
    const void *table;
    el_status status = el_module_load(EL_CUDA_SUMS_MODULE, &table, &error);
    return el_error_to_public(status, &error, err) == ELASTIC_OK;
}

elastic_status elastic_open(const elastic_config *config, elastic_job **out, elastic_error *err)
{
    el_error error;
    return el_error_to_public(el_open_job(config, out, &error), &error, err);
}

/* If another thread has crashed, the job is that thread's, until it ends the process. */
static void take_control(elastic_job *job)
{
    el_job_control was = EL_WITH_CALLER;
    (void)atomic_compare_exchange_strong(&job->control, &was, EL_WITH_LIBRARY);
    if (was == EL_WITH_RESCUER)
        for (;;)
            (void)pause();
}

static void yield_control(elastic_job *job)
{
    if (el_loop_is_state_whole(job)) job->control = EL_WITH_CALLER;
}

void elastic_close(elastic_job *job)
{
    if (!job) return;
    take_control(job);
    el_loop_abandon(job);
    el_close_job(job);
}

/* The missed step that a learner's caller is at, or NULL. */
static const el_missed_step *find_missed_step(const elastic_job *job)
{
    const el_backlog *backlog = &job->catch_up.backlog;
    return backlog->phase >= EL_REPLAY_OFFERED ? el_backlog_step(backlog) : NULL;
}

static bool awaits_commit(const elastic_job *job)
{
    return job->task.phase == EL_TASK_RUNNING || job->catch_up.backlog.phase == EL_REPLAY_OFFERED;
}

static bool has_results(const elastic_job *job)
{
    return job->task.phase == EL_TASK_COMMITTED || job->catch_up.backlog.phase == EL_REPLAY_APPLIED;
}

static elastic_task describe_task(const elastic_job *job)
{
    const el_plan *plan = &job->settings.plan;
    const el_missed_step *missed = find_missed_step(job);
    const el_progress *progress = missed ? &missed->before : &job->state.run.progress;
    const el_batch *batch = missed ? &missed->batch : &job->task.batch;
    bool ended = job->phase == EL_JOB_ENDED;
    bool training = !ended && batch->training;
    bool in_epoch = training || progress->position > 0;
    uint64_t steps_per_epoch = el_plan_steps_per_epoch(plan);
    uint64_t done = (progress->position + plan->global_batch - 1) / plan->global_batch;
    elastic_task_kind kind = training ? ELASTIC_TRAIN : ELASTIC_EVALUATE;
    return (elastic_task){
        .kind = ended ? job->ending : kind,
        .step = progress->step + training,
        .total_steps = progress->step + el_plan_steps_left(plan, progress),
        .epoch = progress->epoch + in_epoch,
        .step_in_epoch = in_epoch ? EL_MIN(done + training, steps_per_epoch) : steps_per_epoch,
        .steps_per_epoch = steps_per_epoch,
        .samples = ended ? 0 : batch->samples,
        .nodes = el_generation_nodes(&job->group.generation),
        .world = job->group.generation.world,
        .rank = job->group.links.rank,
        .local_rank = job->agent.local_rank,
    };
}

static el_status next(elastic_job *job, el_error *err)
{
    if (job->phase == EL_JOB_FAILED)
        return el_fail(err, EL_INVALID, "after an error, a job can only be closed");
    if (awaits_commit(job)) return el_fail(err, EL_INVALID, "elastic_commit must follow each task");
    return el_loop_next(job, err);
}

elastic_status elastic_next(elastic_job *job, elastic_task *out, elastic_error *err)
{
    el_error error;
    take_control(job);
    el_status status = next(job, &error);
    if (status == EL_OK) *out = describe_task(job);
    yield_control(job);
    return el_error_to_public(status, &error, err);
}

bool elastic_take(elastic_job *job, elastic_micro *out)
{
    if (job->agent.aborted || job->control == EL_WITH_RESCUER ||
        !el_task_take(&job->task, &job->settings.plan, job->agent.leave_by_ms, out))
        return false;
    el_loop_note_take(job, out);
    return true;
}

bool elastic_is_repeat(const elastic_job *job, const elastic_micro *micro)
{
    const el_assignment *assignment = &job->task.assignment;
    return micro->index < assignment->micro_count &&
           assignment->micros[micro->index].use == EL_USE_REPEAT;
}

bool elastic_is_overlapped(const elastic_job *job, const elastic_micro *micro)
{
    const el_task *task = &job->task;
    return task->phase == EL_TASK_RUNNING && task->overlaps &&
           micro->index < task->batch.micro_count &&
           el_assignment_is_last(&task->assignment, micro->index);
}

uint64_t elastic_sample(const elastic_job *job, const elastic_micro *micro, uint64_t i)
{
    const el_batch *batch = &job->task.batch;
    if (i >= micro->samples || micro->first + i - batch->first >= batch->samples) return UINT64_MAX;
    return el_plan_sample(&job->settings.plan, batch, micro->first + i);
}

bool elastic_foresee(const elastic_job *job, uint64_t ahead, elastic_foreseen *out,
                     uint64_t *samples)
{
    const el_task *task = &job->task;
    if (task->phase != EL_TASK_RUNNING) return false;
    const el_prefetch now = {.plan = &job->settings.plan,
                             .progress = job->state.run.progress,
                             .batch = &task->batch,
                             .assignment = &task->assignment,
                             .dealt_whole = task->dealt_whole,
                             .is_last = job->settings.evaluate_only,
                             .rank = job->group.links.rank,
                             .world = job->group.links.world};
    return el_prefetch_guess(&now, ahead, out, samples);
}

void elastic_add(elastic_job *job, const elastic_micro *micro, size_t sum, const float *values)
{
    elastic_add_all(job, micro, &(elastic_addend){sum, values}, 1);
}

void elastic_add_all(elastic_job *job, const elastic_micro *micro, const elastic_addend *addends,
                     size_t count)
{
    job->agent.active = true;
    el_task_add(&job->task, micro, addends, count);
}

void elastic_weigh(elastic_job *job, const elastic_micro *micro, double weight)
{
    el_task_weigh(&job->task, micro, weight);
}

void elastic_retract(elastic_job *job, size_t sum, float *out)
{
    el_task_retract(&job->task, sum, out);
}

elastic_status elastic_commit(elastic_job *job, bool *committed, elastic_error *err)
{
    el_error error;
    take_control(job);
    el_status status = awaits_commit(job)
                           ? el_loop_commit(job, &error)
                           : el_fail(&error, EL_INVALID, "elastic_commit has no task to commit");
    *committed = status == EL_OK && has_results(job);
    yield_control(job);
    return el_error_to_public(status, &error, err);
}

bool elastic_skipped(const elastic_job *job)
{
    return job->task.phase == EL_TASK_SKIPPED;
}

const float *elastic_result(const elastic_job *job, size_t sum)
{
    const el_sums *sums = find_missed_step(job) ? &job->task.train_sums : job->task.sums;
    if (!has_results(job) || sum >= sums->count) return NULL;
    return sums->results + sums->items[sum].offset;
}

static el_status add_metrics(el_task *task, const elastic_metric *metrics, size_t count,
                             el_error *err)
{
    if (task->phase != EL_TASK_COMMITTED)
        return el_fail(err, EL_INVALID, "elastic_report must follow a commit");
    for (size_t i = 0; i < count; i++) {
        json_t *value = isfinite(metrics[i].value) ? json_real(metrics[i].value) : json_null();
        if (json_object_set_new(task->metrics, metrics[i].name, value) != 0)
            return el_fail(err, EL_INVALID, "metric %zu needs a name in UTF-8", i);
    }
    return EL_OK;
}

elastic_status elastic_report(elastic_job *job, const elastic_metric *metrics, size_t count,
                              elastic_error *err)
{
    /* The ranks that committed it have reported it. */
    if (find_missed_step(job) && has_results(job)) return ELASTIC_OK;
    el_error error;
    return el_error_to_public(add_metrics(&job->task, metrics, count, &error), &error, err);
}

bool elastic_best(const elastic_job *job, elastic_score *out)
{
    const el_run *run = &job->state.run;
    const el_task *task = &job->task;
    double score;
    bool is_new = task->phase == EL_TASK_COMMITTED && !task->batch.training &&
                  el_score_beats(&job->settings.scoring, task->metrics, run->best, &score);
    *out = is_new ? (elastic_score){run->progress.step, run->progress.epoch, score}
                  : el_score_of_record(run->best);
    return is_new || run->best;
}

static size_t count_points(const elastic_job *job)
{
    size_t unseen = el_backlog_steps_after(&job->catch_up.backlog) +
                    (find_missed_step(job) && !has_results(job));
    return job->state.run.history.count - (job->settings.keep_history ? unseen : 0);
}

const elastic_point *elastic_history(const elastic_job *job, size_t *count)
{
    *count = count_points(job);
    return job->state.run.history.points;
}

void elastic_record(elastic_job *job, const float values[ELASTIC_POINT_VALUES])
{
    el_history *history = &job->state.run.history;
    if (!has_results(job) || !job->settings.keep_history) return;
    memcpy(history->points[count_points(job) - 1].values, values, sizeof history->points->values);
}

void elastic_finish(elastic_job *job)
{
    if (has_results(job)) job->finish_version = el_state_version(&job->state);
}

const char *elastic_node(const elastic_job *job)
{
    const el_group *group = &job->group;
    size_t rank = group->links.rank;
    return rank < group->generation.world ? group->generation.seats[rank].node : "";
}

void elastic_busy(elastic_job *job, bool busy)
{
    el_agent_line_set_busy(&job->agent, busy);
}

void elastic_leave(elastic_job *job)
{
    el_agent_line_leave(&job->agent);
}

int elastic_fail(const elastic_error *err)
{
    el_error error;
    if (el_error_from_public(err->status, err, &error) == EL_OK) return EL_EXIT_FINISHED;
    return el_report_fatal(&error);
}

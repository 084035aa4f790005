#include "trainer/app/training_loop.h"

#include "common/base/clock.h"
#include "trainer/bridge/errors.h"
#include "trainer/job/schedule.h"

static el_status compute(const el_training_loop *loop, el_split split, bool *committed,
                         el_error *err)
{
    EL_TRY(el_compute_threads_run(loop->compute, loop->job, split, err));
    elastic_error cause;
    return el_error_from_public(elastic_commit(loop->job, committed, &cause), &cause, err);
}

/* The committed scores, which are the task's last sums. They lie side by side, and like all results
 * in the back end's memory. */
static el_status read_scores(const el_training_loop *loop, const elastic_task *task,
                             el_outcome *out, el_error *err)
{
    const el_model *model = loop->model;
    bool training = task->kind == ELASTIC_TRAIN;
    float sums[EL_TEST_SUMS] = {0};
    EL_TRY(model->backend->ops->download(
        model->lane, sums, elastic_result(loop->job, training ? model->graph->yield_count : 0),
        (training ? EL_SCORE_COUNT : EL_TEST_SUMS) * sizeof *sums, err));
    double scored = (double)task->samples - sums[EL_SUM_LEFT_OUT];
    if (!(scored >= 1))
        return el_fail(err, EL_INVALID, "%s: every test image is bad",
                       loop->recipe->file.data.path.text);
    *out = (el_outcome){.samples = (uint64_t)scored,
                        .loss = sums[EL_SCORE_LOSS] * ((double)task->samples / scored),
                        .top1 = 100.0 * sums[EL_SCORE_TOP1] / scored,
                        .top5 = 100.0 * sums[EL_SCORE_TOP5] / scored};
    return EL_OK;
}

static el_status report(const el_training_loop *loop, const elastic_metric *metrics, size_t count,
                        el_error *err)
{
    elastic_error cause;
    return el_error_from_public(elastic_report(loop->job, metrics, count, &cause), &cause, err);
}

static el_status train(const el_training_loop *loop, const elastic_task *task, el_error *err)
{
    double start_seconds = el_now_seconds();
    bool committed;
    EL_TRY(compute(loop, EL_TRAIN_SET, &committed, err));
    if (!committed) {
        el_reporter_attempt(loop->reporter, el_now_seconds() - start_seconds);
        return EL_OK;
    }

    /* Reading waits for the device, so it comes before the update is queued. */
    el_outcome outcome;
    EL_TRY(read_scores(loop, task, &outcome, err));
    const el_job_file *file = &loop->recipe->file;
    outcome.rate = el_schedule_rate(file, task->epoch, task->step_in_epoch, task->steps_per_epoch);
    EL_TRY(el_optimizer_step(loop->optimizer, elastic_result(loop->job, 0), outcome.rate, err));

    const elastic_metric metrics[] = {{"loss", outcome.loss}, {"lr", outcome.rate}};
    EL_TRY(report(loop, metrics, EL_COUNT(metrics), err));
    outcome.seconds = el_now_seconds() - start_seconds;
    el_reporter_step(loop->reporter, task, &outcome);
    return EL_OK;
}

static el_status evaluate(const el_training_loop *loop, const elastic_task *task, el_error *err)
{
    bool committed;
    EL_TRY(compute(loop, EL_TEST_SET, &committed, err));
    if (!committed) return EL_OK;

    el_outcome outcome;
    EL_TRY(read_scores(loop, task, &outcome, err));
    const elastic_metric metrics[] = {{"top1", outcome.top1},
                                      {"top5", outcome.top5},
                                      {"loss", outcome.loss},
                                      {"left_out", (double)(task->samples - outcome.samples)}};
    EL_TRY(report(loop, metrics, EL_COUNT(metrics) - (outcome.samples == task->samples), err));
    return el_reporter_evaluation(loop->reporter, task, &outcome, err);
}

el_status el_training_loop_run(const el_training_loop *loop, bool *left, el_error *err)
{
    for (;;) {
        elastic_task task;
        elastic_error cause;
        EL_TRY(el_error_from_public(elastic_next(loop->job, &task, &cause), &cause, err));
        switch (task.kind) {
        case ELASTIC_TRAIN: EL_TRY(train(loop, &task, err)); break;
        case ELASTIC_EVALUATE: EL_TRY(evaluate(loop, &task, err)); break;
        case ELASTIC_FINISHED:
            el_reporter_finish(loop->reporter, &task);
            *left = false;
            return EL_OK;
        case ELASTIC_LEFT: *left = true; return EL_OK;
        }
    }
}

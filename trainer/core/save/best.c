/* The best evaluation, and its checkpoint.
 *
 * The next step overwrites the best weights, and a save that a fault cuts short can only be taken
 * again from the current ones. So the group stays at that boundary until the save counts. Members
 * may still come and go meanwhile. */
#include <inttypes.h>

#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "trainer/core/job.h"

enum { PATIENCE_MS = 600000, POLL_MS = 100 };

void *el_best_reported_score(const elastic_job *job)
{
    json_t *metrics = job->task.metrics;
    return job->best_metric ? json_object_iter_at(metrics, job->best_metric)
                            : json_object_iter(metrics);
}

static const json_t *reported_score(const elastic_job *job)
{
    return json_object_iter_value(el_best_reported_score(job));
}

/* One that does not name its metric took the highest of its first, and has that value twice. */
static bool is_scored_by(const json_t *evaluation, const char *metric, bool lowest)
{
    const char *named = el_json_text(evaluation, "score_metric");
    if (el_json_flag(evaluation, "score_is_lowest") != lowest) return false;
    if (!metric) return true;
    if (*named) return el_same(named, metric);
    return json_equal(json_object_get(evaluation, metric), json_object_get(evaluation, "score"));
}

bool el_best_is_comparable(const elastic_job *job, const json_t *evaluation)
{
    return is_scored_by(evaluation, job->best_metric, job->best_is_lowest);
}

bool el_best_is_beaten(const elastic_job *job)
{
    const json_t *score = reported_score(job);
    if (job->task.batch.training || !json_is_number(score)) return false;
    /* Which metric comes first shows only now. */
    const char *metric = json_object_iter_key(el_best_reported_score(job));
    if (!job->run.best || !is_scored_by(job->run.best, metric, job->best_is_lowest)) return true;
    double best = el_json_real(job->run.best, "score");
    return job->best_is_lowest ? json_number_value(score) < best : json_number_value(score) > best;
}

bool el_best_find(const elastic_job *job, elastic_score *out)
{
    const el_run *run = &job->run;
    if (job->task.phase == EL_TASK_COMMITTED && el_best_is_beaten(job)) {
        *out = (elastic_score){run->progress.step, run->progress.epoch,
                               json_number_value(reported_score(job))};
        return true;
    }
    *out = (elastic_score){(uint64_t)el_json_integer(run->best, "step"),
                           (uint64_t)el_json_integer(run->best, "epoch"),
                           el_json_real(run->best, "score")};
    return run->best != NULL;
}

static uint64_t version(const elastic_job *job)
{
    return el_progress_version(&job->run.progress);
}

bool el_best_is_unsaved(const elastic_job *job)
{
    return job->saving.keep_best && job->run.best &&
           (uint64_t)el_json_integer(job->run.best, "step") == job->run.progress.step &&
           job->group.ballot[EL_VOTE_SAVED_VERSION] < version(job) &&
           job->group.best.given_up != version(job);
}

bool el_best_is_overdue(const elastic_job *job)
{
    const el_best_save *save = &job->group.best;
    return save->awaited == version(job) && el_best_is_unsaved(job) &&
           el_now_ms() - save->wait.started_ms >= PATIENCE_MS;
}

void el_best_follow_ballot(elastic_job *job)
{
    const uint64_t *ballot = job->group.ballot;
    el_best_save *save = &job->group.best;
    if (!el_best_is_unsaved(job)) return;
    bool busy = ballot[EL_VOTE_SAVE_WRITING] || ballot[EL_VOTE_SAVE_WAITING];
    bool failed = save->begun == version(job) && !busy && !ballot[EL_VOTE_SAVE_OWED];
    if (!busy) save->begun = version(job);
    if (!failed && !ballot[EL_VOTE_BEST_OVERDUE]) return;
    save->given_up = version(job);
    if (job->agent.local_rank == 0)
        el_warn("training goes on without a checkpoint of step %" PRIu64
                ", the best so far, because its save %s",
                job->run.progress.step, failed ? "failed" : "is taking too long");
}

el_status el_best_await(elastic_job *job, el_error *err)
{
    el_best_save *save = &job->group.best;
    if (save->awaited != version(job))
        save->wait = el_group_wait(job, "the best checkpoint to be written");
    save->awaited = version(job);
    el_saver_wait(job->saving.saver, POLL_MS);
    struct pollfd none[1];
    EL_TRY(el_wait_poll(&save->wait, none, 0, 0, err));
    return el_group_vote(job, 0, err);
}

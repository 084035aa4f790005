/* The best evaluation's checkpoint.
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

static uint64_t version(const elastic_job *job)
{
    return el_progress_version(&job->state.run.progress);
}

bool el_best_is_unsaved(const elastic_job *job)
{
    return el_state_is_best_to_keep(&job->state) && job->ballot.save.saved_version < version(job) &&
           job->notes.best.given_up != version(job);
}

bool el_best_is_overdue(const elastic_job *job)
{
    const el_best_save *save = &job->notes.best;
    return save->awaited == version(job) && el_best_is_unsaved(job) &&
           el_now_ms() - save->wait.started_ms >= PATIENCE_MS;
}

void el_best_follow_ballot(elastic_job *job)
{
    const el_save_vote *ballot = &job->ballot.save;
    el_best_save *save = &job->notes.best;
    if (!el_best_is_unsaved(job)) return;
    bool busy = ballot->writing || ballot->waiting;
    bool failed = save->begun == version(job) && !busy && !ballot->owed;
    if (!busy) save->begun = version(job);
    if (!failed && !ballot->best_overdue) return;
    save->given_up = version(job);
    if (job->agent.local_rank == 0)
        el_warn("training goes on without a checkpoint of step %" PRIu64
                ", the best so far, because its save %s",
                job->state.run.progress.step, failed ? "failed" : "is taking too long");
}

el_status el_best_await(elastic_job *job, el_error *err)
{
    el_best_save *save = &job->notes.best;
    if (save->awaited != version(job))
        save->wait = el_group_wait(&job->group, "the best checkpoint to be written");
    save->awaited = version(job);
    el_saver_wait(job->saving.saver, POLL_MS);
    struct pollfd none[1];
    EL_TRY(el_wait_poll(&save->wait, none, 0, 0, err));
    return el_loop_vote(job, err);
}

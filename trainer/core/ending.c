#include "trainer/core/ending.h"

#include <inttypes.h>

#include "common/base/text.h"
#include "trainer/core/save/stand_in.h"
#include "trainer/core/voting.h"

void el_job_enter(elastic_job *job, el_job_phase phase)
{
    EL_ASSERT(phase > job->phase);
    job->phase = phase;
    if (phase >= EL_JOB_ENDED) el_signals_release(&job->guard);
}

bool el_job_has_ended(const elastic_job *job)
{
    return job->phase == EL_JOB_ENDED;
}

void el_job_end(elastic_job *job, elastic_task_kind ending)
{
    el_group_close(&job->group);
    el_job_enter(job, EL_JOB_ENDED);
    job->ending = ending;
}

el_status el_job_leave(elastic_job *job, bool last, el_error *err)
{
    el_job_end(job, ELASTIC_LEFT);
    if (!job->agent.leaving) return job->device->check_wear(job->device, err);
    el_report_left(&job->reporter, job->state.held ? job->state.run.progress.step : 0, last,
                   job->failing);
    return EL_OK;
}

static el_status finish(elastic_job *job, el_error *err)
{
    EL_ASSERT(el_state_is_complete(&job->state));
    bool already = job->phase == EL_JOB_OPENED;
    el_job_end(job, ELASTIC_FINISHED);
    el_digest digest;
    EL_TRY(el_state_digest(&job->state, &digest, err));
    el_report_finished(&job->reporter,
                       &(el_finished_message){.step = (int64_t)job->state.run.progress.step,
                                              .digest = digest.text,
                                              .already = already});
    return EL_OK;
}

el_status el_job_finish_if_saved(elastic_job *job, el_error *err)
{
    el_restored restored;
    EL_TRY(el_restore_if_complete(job->restorer, el_saver_is_saved(job->saver), &restored, err));
    if (restored.ended_without_state) el_job_end(job, ELASTIC_LEFT);
    return restored.found ? finish(job, err) : EL_OK;
}

/* With replicas, a node's store is the only place for its copies. */
static bool may_stand_in(const elastic_job *job)
{
    return job->settings.checkpoint_replicas == 0 &&
           el_generation_nodes(&job->group.generation) > 1;
}

static el_status save_together(elastic_job *job, el_save_need need, el_stand_in *stand_in,
                               el_error *err)
{
    for (;;) {
        bool stay;
        EL_TRY(el_saver_follow(job->saver, &job->ballot.save, need, &stay, err));
        if (!stay) return EL_OK;
        el_stand_in_outcome outcome = EL_STAND_IN_NONE;
        if (may_stand_in(job)) EL_TRY(el_stand_in_service(stand_in, false, &outcome, err));
        if (outcome == EL_STAND_IN_SAVED) return EL_OK;
        EL_TRY(el_job_await_save(job, "the last checkpoint to be written", err));
    }
}

/* If nobody can, `err` still says why the group could not. */
static el_status save_by_stand_in(el_stand_in *stand_in, el_error *err)
{
    el_stand_in_outcome outcome = EL_STAND_IN_WRITING;
    el_error why;
    while (outcome == EL_STAND_IN_WRITING) {
        if (el_stand_in_service(stand_in, true, &outcome, &why) == EL_OK) continue;
        *err = why;
        return why.status;
    }
    return outcome == EL_STAND_IN_SAVED ? EL_OK : EL_UNSAVED;
}

/* Returns once the current state is in a checkpoint, or with EL_UNSAVED. */
static el_status save_last(elastic_job *job, el_save_need need, el_error *err)
{
    el_stand_in stand_in;
    el_stand_in_init(&stand_in, job->saver, &job->group, &job->reporter);
    el_status status = save_together(job, need, &stand_in, err);
    if (status == EL_UNSAVED && !job->ballot.save.hold_overdue && may_stand_in(job))
        status = save_by_stand_in(&stand_in, err);
    /* The others must not wait while a save that hangs is left behind. */
    if (status == EL_PEER_LOST) el_group_close(&job->group);
    el_stand_in_deinit(&stand_in);
    return status;
}

el_status el_job_save_and_finish(elastic_job *job, el_error *err)
{
    EL_TRY(save_last(job, EL_SAVE_FINAL, err));
    return finish(job, err);
}

el_status el_job_save_and_leave(elastic_job *job, el_error *err)
{
    if (job->ballot.stopping) el_agent_line_stop(&job->agent);
    EL_TRY(save_last(job, job->ballot.failing ? EL_SAVE_RESCUE : EL_SAVE_FINAL, err));
    return el_job_leave(job, true, err);
}

el_status el_job_save_and_fail(elastic_job *job, el_error *err)
{
    el_error unsaved;
    job->ballot.save.due = false;
    el_status status = save_last(job, EL_SAVE_RESCUE, &unsaved);
    if (status == EL_PEER_LOST) return el_job_survive(job, status, &unsaved);
    uint64_t step = job->state.run.progress.step;
    if (status != EL_OK)
        el_append(err->message, sizeof err->message, "; and %s", unsaved.message);
    else if (step > 0)
        el_append(err->message, sizeof err->message, "; step %" PRIu64 " is saved", step);
    if (job->settings.skip_nonfinite == 0)
        el_append(err->message, sizeof err->message,
                  ". To pass over such steps, set skip_nonfinite.");
    return EL_DIVERGED;
}

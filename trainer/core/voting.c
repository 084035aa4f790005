#include "trainer/core/voting.h"

#include "common/base/clock.h"
#include "common/base/log.h"

/* A joiner is not kept waiting for a longer step. It would soon give up on connecting. */
enum { LONGEST_PUT_OFF_US = 30000000 };

bool el_job_wants_to_finish(const elastic_job *job)
{
    /* A wish from before a rollback is void; the caller comes to that step again. */
    uint64_t least_version = 2 * el_order_of(el_state_rollbacks(&job->state), 0);
    return job->state.run.progress.cut_short ||
           (job->finish_version > least_version &&
            el_state_version(&job->state) >= job->finish_version);
}

void el_job_cut_short(elastic_job *job)
{
    if (job->state.run.progress.cut_short) return;
    job->state.run.progress.cut_short = true;
    if (job->task.phase == EL_TASK_PAUSED) el_task_end(&job->task);
}

bool el_job_must_save_after(const elastic_job *job, uint64_t step)
{
    /* A fault would cut this save short, and it may be the only one to roll back to. */
    if (job->settings.roll_back && step == 1) return true;
    return el_suspicion_demands_save(&job->suspicion, step,
                                     el_generation_nodes(&job->group.generation));
}

/* All ranks take the longest time from the vote. So they leave together, and the time goes on
 * counting when the first members have all been replaced. */
static void keep_time(elastic_job *job)
{
    double limit = job->settings.max_seconds;
    job->began_ms = EL_MIN(job->began_ms, (int64_t)el_now_ms() - (int64_t)job->ballot.run_ms);
    if (limit == 0 || (double)job->ballot.run_ms < limit * 1e3 || job->agent.out_of_time) return;
    job->agent.out_of_time = true;
    if (el_report_speaks_for_node(&job->reporter))
        el_log("this run has had its %g s (max_seconds), and is about to leave", limit);
    el_agent_line_leave(&job->agent);
}

el_status el_job_vote(elastic_job *job, el_ballot ballot, size_t peak_count, el_error *err)
{
    job->notes.has_voted = true;
    job->notes.voted_to_leave = job->agent.leaving || job->group.worn_out;
    job->notes.save_followed = false;
    ballot.leaving = job->notes.voted_to_leave;
    ballot.staying = !job->notes.voted_to_leave;
    ballot.failing = job->failing;
    ballot.save.suspect = el_job_must_save_after(job, job->state.run.progress.step);
    ballot.run_ms = (uint64_t)((int64_t)el_now_ms() - job->began_ms);
    ballot.stopping = job->agent.stopping;
    /* While tasks go on, the joiners had better wait than the group. */
    bool puts_off = peak_count > 0 && job->task.step_us < LONGEST_PUT_OFF_US &&
                    el_catch_up_is_making_room(&job->catch_up);
    ballot.superseded = job->agent.superseded && !puts_off;
    ballot.finishing = el_job_wants_to_finish(job);
    ballot.retry_nccl = el_group_wants_nccl_retry(&job->group);
    ballot.time_us = job->settings.keep_history ? (uint64_t)(el_unix_seconds() * 1e6) : 0;
    el_saver_vote(job->saver, &ballot.save);
    job->ballot = ballot;
    EL_TRY(el_group_vote(&job->group, &job->ballot, job->task.peaks, peak_count, err));
    keep_time(job);
    return EL_OK;
}

el_status el_job_vote_between_tasks(elastic_job *job, el_error *err)
{
    /* A group that takes no steps has no commit at which to notice that a save was asked for. */
    bool due = job->group.generation.waiting && el_saver_is_requested(job->saver);
    EL_TRY(el_job_vote(job, (el_ballot){.save.due = due}, 0, err));
    if (job->ballot.finishing) el_job_cut_short(job);
    return EL_OK;
}

el_status el_job_survive(elastic_job *job, el_status status, const el_error *err)
{
    if (status != EL_PEER_LOST) return status;
    el_group_close(&job->group);
    el_catch_up_abandon(&job->catch_up);
    el_catch_up_stop_expecting(&job->catch_up);
    /* Usually a member has died and the agents know. If not, they form the same group again. */
    el_report_broken(&job->reporter, &job->group,
                     job->agent.abandoned ? "its worker waited for the others in vain"
                                          : err->message);
    return EL_OK;
}

el_status el_job_await_save(elastic_job *job, const char *what, el_error *err)
{
    EL_TRY(el_saver_await(job->saver, what, err));
    return el_job_vote_between_tasks(job, err);
}

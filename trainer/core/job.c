/* The loop: runs tasks, and between them carries out what step.c decides. */
#include "trainer/core/job.h"

#include <inttypes.h>

#include "common/base/clock.h"
#include "common/base/fault_point.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "trainer/core/ending.h"
#include "trainer/core/joining.h"
#include "trainer/core/state/replica_check.h"
#include "trainer/core/step.h"
#include "trainer/core/voting.h"

enum { IDLE_MS = 50 }; /* between the votes of a group that is waiting for more nodes */

/* Crashing. */

static bool seize(void *user)
{
    elastic_job *job = user;
    el_job_control expected = EL_WITH_CALLER;
    return atomic_compare_exchange_strong(&job->control, &expected, EL_WITH_RESCUER);
}

static void rescue(void *job)
{
    el_loop_abandon(job);
}

/* Getting ready. */

/* Whatever could never be saved or sent is refused before the first step. */
static el_status check_limits(elastic_job *job, el_error *err)
{
    EL_TRY(el_saver_check_limits(job->saver, err));
    if (job->agent.fd >= 0) EL_TRY(el_settings_check_sendable(&job->settings, err));
    return el_restore_check_writable(job->restorer, err);
}

static el_status announce(elastic_job *job, el_error *err)
{
    EL_TRY(el_job_finish_if_saved(job, err));
    if (el_job_has_ended(job)) return EL_OK;
    EL_TRY(check_limits(job, err));
    size_t bytes;
    EL_TRY(el_state_measure(&job->state, &bytes, err));
    if (job->agent.fd >= 0) el_landing_expect(&job->state, bytes);
    job->guard = (el_signal_guard){&job->agent, seize, rescue, job, bytes};
    el_signals_guard(&job->guard);
    const el_settings *settings = &job->settings;
    el_batch first = el_plan_next_batch(&settings->plan, &(el_progress){0});
    const el_ready_message ready = {.protocol = EL_PROTOCOL_VERSION,
                                    .port = (uint16_t)job->group.address.port,
                                    .micro_batches = (int64_t)first.micro_count,
                                    .settings = el_settings_for_peers(settings),
                                    .start = settings->start,
                                    .numerics = settings->numerics};
    if (!ready.settings) return el_fail_nomem(err, "reporting to the agent");
    (void)el_fault_point(EL_POINT_WORKER_READY);
    el_job_enter(job, EL_JOB_READY);
    el_agent_line_send(&job->agent, &(el_worker_message){EL_WORKER_READY, .ready = ready});
    json_decref(ready.settings);
    return EL_OK;
}

/* A task. */

static bool is_task_over(const el_task *task)
{
    return task->phase == EL_TASK_COMMITTED || task->phase == EL_TASK_SKIPPED;
}

static el_status expect_joiners(elastic_job *job, el_error *err)
{
    if (!job->agent.superseded || job->agent.aborted || job->agent.leaving ||
        job->notes.expects_joiners || !job->task.batch.training)
        return EL_OK;
    job->notes.expects_joiners = true;
    return el_catch_up_expect(&job->catch_up, err);
}

/* A rank votes only once its own sum has finished, so a complete vote proves every rank's sum. */
static el_status sum_and_vote(elastic_job *job, el_error *err)
{
    el_task *task = &job->task;
    EL_TRY(el_task_pause(task, err));
    EL_TRY(el_state_prepare_commit(&job->state, err));
    if (job->agent.aborted) return el_fail(err, EL_PEER_LOST, "the group changed during a task");
    el_ballot ballot = {.unfinished = job->failing};
    EL_TRY(expect_joiners(job, err));
    EL_TRY(el_task_exchange(task, &job->state, &job->group, &ballot, err));
    EL_TRY(expect_joiners(job, err));
    el_progress after = el_plan_advance(&job->settings.plan, job->state.run.progress, &task->batch);
    ballot.save.due = el_saver_is_due(job->saver, &after);
    ballot.suspect_next = el_job_must_save_after(job, after.step);
    EL_TRY(el_job_vote(job, ballot, task->sums->count, err));
    (void)el_fault_point(EL_POINT_STEP_VOTED);
    return EL_OK;
}

static el_status try_to_commit(elastic_job *job, el_error *err)
{
    EL_TRY(sum_and_vote(job, err));
    switch (el_step_judge_task(&job->state.run.progress, &job->ballot)) {
    case EL_TASK_SPOILT: job->state.replicas = EL_REPLICAS_DIFFER; break;
    case EL_TASK_VOID: el_job_cut_short(job); break;
    case EL_TASK_RETRACTED: el_task_begin_again(&job->task, &job->state, &job->group); break;
    case EL_TASK_PARTIAL: break;
    case EL_TASK_WHOLE:
        EL_TRY(el_task_settle(&job->task, &job->state, &job->group, &job->reporter, &job->ballot,
                              err));
        break;
    }
    /* The vote was on the state after the task, too. */
    if (is_task_over(&job->task))
        job->ballot.save.suspect = job->ballot.suspect_next;
    else
        job->ballot.save.due = false;
    return EL_OK;
}

static el_status begin_task(elastic_job *job, el_error *err)
{
    EL_TRY(el_task_begin(&job->task, &job->state, &job->group, &job->reporter, err));
    /* The others are at work on this task, and hear nothing before its vote. So a rank that wants
     * to finish goes straight there, and its caller never sees the task. */
    bool has_news = el_job_wants_to_finish(job) && !job->state.run.progress.cut_short;
    if (!has_news && !el_catch_up_is_learning(&job->catch_up)) return EL_OK;
    el_catch_up_use_idle_time(&job->catch_up);
    EL_TRY(try_to_commit(job, err));
    if (is_task_over(&job->task)) el_task_end(&job->task); /* it is in the learner's backlog */
    return EL_OK;
}

/* The caller has applied the results, and reported its metrics. */
static el_status conclude_task(elastic_job *job, el_error *err)
{
    el_task *task = &job->task;
    if (!task->batch.training)
        EL_TRY(el_state_record_evaluation(&job->state, task->batch.samples, task->metrics, err));
    el_task_report report = {.batch = &task->batch,
                             .progress = job->state.run.progress,
                             .metrics = task->metrics,
                             .skipped = task->phase == EL_TASK_SKIPPED};
    report.total_steps = report.progress.step;
    if (!el_job_wants_to_finish(job))
        report.total_steps += el_plan_steps_left(&job->settings.plan, &report.progress);
    EL_TRY(el_report_task(&job->reporter, &job->group, &report, err));
    el_task_end(task);
    return EL_OK;
}

/* Between tasks: the actions of step.h. */

static el_status check_replicas(elastic_job *job, el_error *err)
{
    bool finishing = el_job_wants_to_finish(job);
    EL_TRY(el_replica_check(&job->state, &job->group, &finishing, err));
    if (finishing) el_job_cut_short(job);
    return EL_OK;
}

static el_status repair(elastic_job *job, el_error *err)
{
    if (job->ballot.save.due) el_saver_postpone(job->saver);
    EL_TRY(el_job_heal(job, (el_catch_up_terms){0}, err));
    return el_job_vote_between_tasks(job, err);
}

static el_status follow_save(elastic_job *job, el_save_need need, el_error *err)
{
    bool stay; /* for a hold; step.c sees to that, once nobody is leaving or joining */
    job->notes.save_followed = true;
    return el_saver_follow(job->saver, &job->ballot.save, need, &stay, err);
}

static el_status hand_over(elastic_job *job, el_error *err)
{
    if (job->notes.voted_to_leave) return el_job_leave(job, false, err);
    job->notes.handed_over = true;
    el_group_close(&job->group);
    return EL_OK;
}

static el_status retry_nccl(elastic_job *job, el_error *err)
{
    EL_TRY(el_job_build_comm(job, err));
    return el_job_vote_between_tasks(job, err);
}

/* A node without a seat may finish the job meanwhile, and tells nobody. The first rank to see that
 * breaks the group, and then the others look too. */
static el_status await_nodes(elastic_job *job, el_error *err)
{
    el_agent_line_idle(&job->agent, IDLE_MS);
    if (el_now_ms() - job->notes.looked_ms >= EL_LOOK_FOR_END_MS) {
        job->notes.looked_ms = el_now_ms();
        if (el_saver_is_saved(job->saver))
            el_report_saved(&job->reporter, job->state.run.progress.step);
        EL_TRY(el_job_finish_if_saved(job, err));
    }
    return el_job_has_ended(job) ? EL_OK : el_job_vote_between_tasks(job, err);
}

static el_status follow_ballot(elastic_job *job, el_error *err)
{
    EL_ASSERT(job->state.held || el_catch_up_is_learning(&job->catch_up));
    const el_shared shared = {.plan = &job->settings.plan,
                              .progress = job->state.run.progress,
                              .replicas = job->state.replicas,
                              .catch_up = job->catch_up.stage,
                              .below_minimum = job->group.generation.waiting,
                              .held_for_save = el_saver_holds_group(job->saver, &job->ballot.save),
                              .save_followed = job->notes.save_followed,
                              .keeps_best = job->settings.keep_best};
    switch (el_step_next(&shared, &job->ballot)) {
    case EL_STEP_END_CATCH_UP: return el_catch_up_end(&job->catch_up, err);
    case EL_STEP_CHECK_REPLICAS: return check_replicas(job, err);
    case EL_STEP_REPAIR: return repair(job, err);
    case EL_STEP_FINISH: return el_job_save_and_finish(job, err);
    case EL_STEP_STOP: return el_job_save_and_leave(job, err);
    case EL_STEP_SAVE_IF_DUE: return follow_save(job, EL_SAVE_IF_DUE, err);
    case EL_STEP_SAVE_ONCE: return follow_save(job, EL_SAVE_ONCE, err);
    case EL_STEP_HAND_OVER: return hand_over(job, err);
    case EL_STEP_RETRY_NCCL: return retry_nccl(job, err);
    case EL_STEP_AWAIT_SAVE:
        return el_job_await_save(job,
                                 job->ballot.save.suspect
                                     ? "a checkpoint, as this step may have ended a worker"
                                     : "the best checkpoint to be written",
                                 err);
    case EL_STEP_AWAIT_NODES: return await_nodes(job, err);
    case EL_STEP_BEGIN_TASK: break;
    }
    return begin_task(job, err);
}

static el_status evaluate_once(elastic_job *job, bool done, el_error *err)
{
    if (!el_group_is_open(&job->group)) EL_TRY(el_job_join_alone(job, err));
    if (!done && !job->agent.leaving)
        return el_task_begin(&job->task, &job->state, &job->group, &job->reporter, err);
    el_job_end(job, done ? ELASTIC_FINISHED : ELASTIC_LEFT);
    return EL_OK;
}

static el_status advance(elastic_job *job, el_error *err)
{
    bool committed = is_task_over(&job->task);
    if (committed) EL_TRY(conclude_task(job, err));
    if (el_job_has_ended(job)) return EL_OK;
    if (job->settings.evaluate_only) return evaluate_once(job, committed, err);
    if (job->phase == EL_JOB_OPENED) EL_TRY(announce(job, err));
    if (committed) EL_TRY(el_saver_check_limits(job->saver, err));
    while (!el_job_has_ended(job) && job->task.phase != EL_TASK_RUNNING) {
        if (el_catch_up_is_replaying(&job->catch_up) && el_catch_up_replay(&job->catch_up)) break;
        bool in_group = el_group_is_open(&job->group);
        /* With nobody to keep in step with, it needs no vote; and a joiner will copy it. */
        if (el_job_wants_to_finish(job) && (!in_group || job->group.links.world == 1))
            el_job_cut_short(job);
        EL_TRY(el_job_survive(job, in_group ? follow_ballot(job, err) : el_job_find_group(job, err),
                              err));
    }
    return EL_OK;
}

static void tell_of_rescue(elastic_job *job, el_status status, const el_error *err)
{
    uint64_t step = job->state.run.progress.step;
    if (step == 0 || !el_report_speaks_for_node(&job->reporter)) return;
    if (status != EL_OK)
        el_warn("this worker is failing, and could not pass step %" PRIu64 " on: %s", step,
                err->message);
    else if (el_saver_is_saved(job->saver))
        el_log("this worker is failing; step %" PRIu64 " is saved", step);
}

/* Too little memory, say, may strike every holder in turn. So this one leaves as if its caller had
 * failed, and if it cannot even do that, saves alone. */
static void pass_state_on(elastic_job *job)
{
    const el_state *state = &job->state;
    if (!state->held || state->may_be_torn || state->dispute.open ||
        state->replicas == EL_REPLICAS_DIFFER || state->run.progress.step == 0 ||
        el_job_has_ended(job) || el_saver_is_saved(job->saver))
        return;
    if (is_task_over(&job->task)) el_task_end(&job->task);
    job->failing = true;
    el_agent_line_leave(&job->agent);
    el_error err = {EL_PEER_LOST, "this worker is failing"};
    if (job->agent.fd >= 0) (void)el_job_survive(job, EL_PEER_LOST, &err);
    el_group_close(&job->group);
    el_status status = advance(job, &err);
    if ((status == EL_NOMEM || status == EL_IO) && !state->may_be_torn && !el_job_has_ended(job)) {
        el_group_close(&job->group);
        status = el_job_leave_alone(job, &err);
        if (status == EL_OK) status = advance(job, &err);
    }
    tell_of_rescue(job, status, &err);
}

static el_status note_failure(elastic_job *job, el_status status)
{
    if (status == EL_NOMEM || status == EL_IO) pass_state_on(job);
    if (status != EL_OK) el_job_enter(job, EL_JOB_FAILED);
    return status;
}

el_status el_loop_next(elastic_job *job, el_error *err)
{
    EL_ASSERT(job->phase != EL_JOB_FAILED && job->task.phase != EL_TASK_RUNNING);
    el_lone_claim_keep(&job->claim);
    return note_failure(job, advance(job, err));
}

el_status el_loop_commit(elastic_job *job, el_error *err)
{
    EL_ASSERT(job->phase < EL_JOB_ENDED && el_group_is_open(&job->group));
    if (el_catch_up_is_replaying(&job->catch_up)) {
        job->agent.active = true; /* it neither adds nor waits, for several steps */
        return note_failure(job, el_backlog_apply(&job->catch_up.backlog, err));
    }
    EL_TRY(el_task_check_adds(&job->task, err));
    if (el_suspicion_covers(&job->suspicion, job->state.run.progress.step))
        el_report_computing(&job->reporter, "");
    uint64_t convicted_from = job->state.run.doubt.convicted_from;
    el_status status = el_job_survive(job, try_to_commit(job, err), err);
    /* At once, as there may never be a next group. */
    if (job->settings.roll_back && job->state.run.doubt.convicted_from != convicted_from)
        el_restore_note_doubt(job->restorer);
    if (status == EL_DIVERGED) status = el_job_save_and_fail(job, err);
    return note_failure(job, status);
}

static void tell_pending(elastic_job *job)
{
    char pending[EL_COMPUTING_BYTES];
    el_task_name_pending(&job->task, &job->state, pending, sizeof pending);
    el_report_computing(&job->reporter, pending);
}

void el_loop_note_take(elastic_job *job, const elastic_micro *micro)
{
    el_task *task = &job->task;
    uint64_t step = job->state.run.progress.step;
    if (el_suspicion_covers(&job->suspicion, step)) tell_pending(job);
    if (task->batch.training)
        el_injected_take(&task->injected, &task->assignment, step + 1, micro->index);
}

bool el_loop_is_state_whole(const elastic_job *job)
{
    if (el_catch_up_is_replaying(&job->catch_up)) return false;
    return job->task.phase == EL_TASK_RUNNING ||
           (job->phase == EL_JOB_READY && job->task.phase == EL_TASK_PAUSED);
}

/* It goes to the task's vote, where the others are heading. That shows whether any of them stays.
 */
void el_loop_abandon(elastic_job *job)
{
    el_task *task = &job->task;
    if (job->phase == EL_JOB_READY && task->phase == EL_TASK_COMMITTED) {
        if (el_undo_commit(&task->undo, &job->state, task->sums)) pass_state_on(job);
        return;
    }
    if (!el_loop_is_state_whole(job) || job->settings.evaluate_only) return;
    tell_pending(job);
    job->failing = true;
    el_agent_line_leave(&job->agent);
    el_error err;
    el_status status = advance(job, &err);
    if (status == EL_OK && job->task.phase == EL_TASK_RUNNING)
        status = el_job_survive(job, try_to_commit(job, &err), &err);
    if (status == EL_OK) status = advance(job, &err);
    tell_of_rescue(job, status, &err);
}

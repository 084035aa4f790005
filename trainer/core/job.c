/* The loop: finds a group, heals it, takes its votes, and carries out what step.c decides. */
#include "trainer/core/job.h"

#include <inttypes.h>

#include "common/base/clock.h"
#include "common/base/fault_point.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "trainer/core/state/heal.h"
#include "trainer/core/state/replica_check.h"
#include "trainer/core/state/transfer.h"
#include "trainer/core/step.h"

enum {
    IDLE_MS = 50,          /* between the votes of a group that is waiting for more nodes */
    LOOK_FOR_END_MS = 500, /* between looks at the checkpoints by a worker with no group */
};

static void enter(elastic_job *job, el_job_phase phase)
{
    EL_ASSERT(phase > job->phase);
    job->phase = phase;
    if (phase >= EL_JOB_ENDED) el_signals_release(&job->guard);
}

static bool has_ended(const elastic_job *job)
{
    return job->phase == EL_JOB_ENDED;
}

/* Ending early. The caller's wish is this rank's alone until a vote has carried it. */

static bool wants_to_finish(const elastic_job *job)
{
    return job->state.run.progress.cut_short ||
           (job->finish_version > 0 && el_state_version(&job->state) >= job->finish_version);
}

static void cut_short(elastic_job *job)
{
    if (job->state.run.progress.cut_short) return;
    job->state.run.progress.cut_short = true;
    if (job->task.phase == EL_TASK_PAUSED) el_task_end(&job->task);
}

/* Voting. */

static bool must_save_after(const elastic_job *job, uint64_t step)
{
    /* A fault would cut this save short, and it may be the only one to roll back to. */
    if (job->settings.roll_back && step == 1) return true;
    return el_suspicion_demands_save(&job->suspicion, step,
                                     el_generation_nodes(&job->group.generation));
}

static uint64_t last_trusted_step(const elastic_job *job)
{
    const el_run *run = &job->state.run;
    uint64_t from = el_doubt_earlier(job->task.checker.unchecked_from, run->doubt.convicted_from);
    return el_doubt_earlier(from, run->progress.step + 1) - 1;
}

/* Adds all that this rank alone knows to `ballot`, and leaves the group's in the job. */
static el_status vote(elastic_job *job, el_ballot ballot, size_t peak_count, el_error *err)
{
    job->notes.voted_to_leave = job->agent.leaving || job->group.worn_out;
    job->notes.save_followed = false;
    ballot.leaving = job->notes.voted_to_leave;
    ballot.staying = !job->notes.voted_to_leave;
    ballot.failing = job->failing;
    ballot.save.suspect = must_save_after(job, job->state.run.progress.step);
    ballot.save.not_trusted = ~last_trusted_step(job);
    ballot.stopping = job->agent.stopping;
    ballot.superseded = job->agent.superseded;
    ballot.finishing = wants_to_finish(job);
    ballot.retry_nccl = el_group_wants_nccl_retry(&job->group);
    ballot.time_us = job->settings.keep_history ? (uint64_t)(el_unix_seconds() * 1e6) : 0;
    el_saver_vote(job->saver, &ballot.save);
    job->ballot = ballot;
    return el_group_vote(&job->group, &job->ballot, job->task.peaks, peak_count, err);
}

static el_status vote_between_tasks(elastic_job *job, el_error *err)
{
    /* A group that takes no steps has no commit at which to notice that a save was asked for. */
    bool due = job->group.generation.waiting && el_saver_is_requested(job->saver);
    EL_TRY(vote(job, (el_ballot){.save.due = due}, 0, err));
    if (job->ballot.finishing) cut_short(job);
    return EL_OK;
}

/* Turns EL_PEER_LOST into a closed group and EL_OK; passes any other status through. */
static el_status survive(elastic_job *job, el_status status, const el_error *err)
{
    if (status != EL_PEER_LOST) return status;
    el_group_close(&job->group);
    /* Usually a member has died and the agents know. If not, they form the same group again. */
    el_report_broken(&job->reporter, &job->group,
                     job->agent.abandoned ? "its worker waited for the others in vain"
                                          : err->message);
    return EL_OK;
}

/* Ending. */

static void end_job(elastic_job *job, elastic_task_kind ending)
{
    el_group_close(&job->group);
    enter(job, EL_JOB_ENDED);
    job->ending = ending;
}

/* A worker that leaves unasked ends with an error, so that its agent starts another. */
static el_status leave(elastic_job *job, bool last, el_error *err)
{
    end_job(job, ELASTIC_LEFT);
    if (!job->agent.leaving) return job->device->check_wear(job->device, err);
    el_report_left(&job->reporter, job->state.held ? job->state.run.progress.step : 0, last,
                   job->failing);
    return EL_OK;
}

static el_status finish(elastic_job *job, el_error *err)
{
    EL_ASSERT(el_state_is_complete(&job->state));
    bool already = job->phase == EL_JOB_OPENED;
    end_job(job, ELASTIC_FINISHED);
    el_digest digest;
    EL_TRY(el_state_digest(&job->state, &digest, err));
    el_report_finished(&job->reporter,
                       &(el_finished_message){.step = (int64_t)job->state.run.progress.step,
                                              .digest = digest.text,
                                              .already = already});
    return EL_OK;
}

/* The manifest decides whether the job is over, so a worker that comes late, or that lost its
 * group at the very end, needs nobody else to find out. */
static el_status finish_if_saved_complete(elastic_job *job, el_error *err)
{
    el_restored restored;
    EL_TRY(el_restore_if_complete(job->restorer, el_saver_is_saved(job->saver), &restored, err));
    if (restored.ended_without_state) end_job(job, ELASTIC_LEFT);
    return restored.found ? finish(job, err) : EL_OK;
}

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

/* Joining. */

/* Whatever could never be saved or sent is refused before the first step. */
static el_status check_limits(elastic_job *job, el_error *err)
{
    EL_TRY(el_saver_check_limits(job->saver, err));
    if (job->agent.fd >= 0) EL_TRY(el_settings_check_sendable(&job->settings, err));
    return el_restore_check_writable(job->restorer, err);
}

static el_status announce(elastic_job *job, el_error *err)
{
    EL_TRY(finish_if_saved_complete(job, err));
    if (has_ended(job)) return EL_OK;
    EL_TRY(check_limits(job, err));
    size_t bytes;
    EL_TRY(el_state_measure(&job->state, &bytes, err));
    if (job->agent.fd >= 0) el_transfer_expect(&job->state, bytes);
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
    enter(job, EL_JOB_READY);
    el_agent_line_send(&job->agent, &(el_worker_message){EL_WORKER_READY, .ready = ready});
    json_decref(ready.settings);
    return EL_OK;
}

static el_status roll_back(elastic_job *job, el_heal *healing, el_error *err)
{
    /* Only a checkpoint of the new state tells a restart that the later ones are set aside. */
    el_saver_postpone(job->saver);
    el_restored restored;
    EL_TRY(el_restore_before_doubt(job->restorer, &restored, err));
    return restored.found ? el_heal_level(healing, true, err) : EL_OK;
}

static el_status heal(elastic_job *job, el_error *err)
{
    el_state *state = &job->state;
    el_heal healing = {.state = state, .group = &job->group, .reporter = &job->reporter};
    el_restored restored;
    EL_TRY(el_heal_compare(&healing, err));
    el_status status = el_restore_for_group(job->restorer, healing.min_saved_order, &restored, err);
    if (restored.adopted) el_saver_note_restored(job->saver);
    if (restored.ended_without_state) {
        end_job(job, ELASTIC_LEFT);
        return el_fail(err, EL_PEER_LOST, "the job is over");
    }
    if (status == EL_OK) status = el_heal_level(&healing, restored.found, err);
    if (status == EL_OK && job->settings.roll_back && state->run.doubt.convicted_from > 0)
        status = roll_back(job, &healing, err);
    /* This rank may have read a checkpoint before the group broke. */
    if (status == EL_OK || (status == EL_PEER_LOST && state->held))
        el_report_holding(&job->reporter, &job->group, state->run.progress.step);
    EL_TRY(status);
    job->task.dealt = false;
    return EL_OK;
}

static el_status build_comm(elastic_job *job, el_error *err)
{
    el_comm_choice choice;
    EL_TRY(el_group_build_comm(&job->group, &choice, err));
    el_report_communicator(&job->reporter, &job->group, &choice);
    return EL_OK;
}

static bool has_lost_a_worker(const elastic_job *job, const el_generation *next)
{
    bool all_were_asked = job->notes.handed_over && !job->ballot.failing;
    return !all_were_asked && !el_generation_keeps(next, &job->group.generation);
}

static void review_suspicion(elastic_job *job, bool has_newcomer)
{
    uint64_t step = job->state.run.progress.step;
    int64_t fatal_step = job->agent.fatal_step;
    if (fatal_step > 0) el_suspicion_inherit(&job->suspicion, (uint64_t)fatal_step, step);
    const el_checker *checker = &job->task.checker;
    if (el_checker_is_due(checker, step + 1) || (has_newcomer && checker->every_steps > 0))
        el_suspicion_note_cross_check(&job->suspicion, step);
}

/* Takes over `generation`; connects, heals and votes. */
static el_status join(elastic_job *job, el_generation *generation, size_t rank, el_error *err)
{
    const el_generation *last = &job->group.generation;
    /* After a fault, or a generation that we missed, the others may have given the save up. */
    bool keeps_all = el_generation_keeps(generation, last);
    bool save_goes_on = job->notes.handed_over && generation->number == last->number + 1 &&
                        keeps_all && !job->lone_save.has_begun;
    bool has_newcomer = !el_generation_keeps(last, generation);
    el_saver_regroup(job->saver, save_goes_on);
    el_lone_save_note_join(&job->lone_save, !job->notes.handed_over && keeps_all && !has_newcomer);
    if (job->task.phase == EL_TASK_PAUSED && has_lost_a_worker(job, generation))
        el_suspicion_note_loss(&job->suspicion, job->state.run.progress.step);
    job->notes = (el_group_notes){0};
    job->state.replicas = EL_REPLICAS_UNCHECKED;
    EL_TRY(el_group_connect(&job->group, generation, rank, &job->agent.secret, err));
    /* From here on a mere join waits for the next vote, as an abandoned NCCL initialisation leaks.
     */
    el_agent_line_mark_connected(&job->agent);
    (void)el_fault_point(EL_POINT_RECOVERY_CONNECTED);
    EL_TRY(el_task_regroup(&job->task, job->group.links.world, err));
    EL_TRY(build_comm(job, err));
    if (!job->settings.evaluate_only) EL_TRY(heal(job, err));
    review_suspicion(job, has_newcomer);
    return vote_between_tasks(job, err);
}

/* A group of this process alone, unknown to any agent. */
static el_status join_alone(elastic_job *job, el_error *err)
{
    el_seat seat = {.node = "local", .worker = el_token_create()};
    el_generation alone = {.number = 1, .token = el_token_create(), .seats = &seat, .world = 1};
    el_generation generation;
    if (!el_generation_copy(&generation, &alone)) return el_fail_nomem(err, "forming a group");
    return join(job, &generation, 0, err);
}

/* With no group to hand the state to, this may be its last holder. */
static el_status leave_alone(elastic_job *job, el_error *err)
{
    const el_state *state = &job->state;
    if (job->lone_save.has_saved) return leave(job, true, err);
    /* With replicas, what this node's store shows may be only some of the shards. */
    if (state->held && !state->dispute.open &&
        (job->settings.checkpoint_replicas > 0 ||
         el_restore_newest_order(job->restorer) < el_state_order(state)))
        return join_alone(job, err);
    return leave(job, false, err);
}

static el_status find_group(elastic_job *job, el_error *err)
{
    if (job->agent.fd < 0) return join_alone(job, err);
    uint64_t began_ms = el_now_ms();
    uint64_t looked_ms = began_ms;
    bool expects_seat = job->state.held && !job->agent.abandoned;
    el_lone_save_schedule(&job->lone_save, !job->notes.handed_over);
    while (!has_ended(job)) {
        EL_TRY(el_lone_save_service(&job->lone_save, err));
        el_generation generation;
        int64_t rank;
        bool taken;
        EL_TRY(el_agent_line_take(&job->agent, &generation, &rank, &taken, err));
        bool is_overdue = el_group_is_overdue(&job->group);
        if (taken && rank >= 0 && !is_overdue) return join(job, &generation, (size_t)rank, err);
        if (taken) {
            el_generation_deinit(&generation);
            expects_seat = false;
        }
        uint64_t now_ms = el_now_ms();
        bool may_come = expects_seat && !is_overdue && now_ms - began_ms <= EL_LEAVER_PATIENCE_MS;
        if (job->agent.leaving && !may_come) return leave_alone(job, err);
        if (now_ms - looked_ms >= LOOK_FOR_END_MS) {
            looked_ms = now_ms;
            EL_TRY(finish_if_saved_complete(job, err));
        } else {
            el_agent_line_idle(&job->agent, LOOK_FOR_END_MS / 2);
        }
    }
    return EL_OK;
}

/* A task. */

static bool is_task_over(const el_task *task)
{
    return task->phase == EL_TASK_COMMITTED || task->phase == EL_TASK_SKIPPED;
}

/* A rank votes only once its own sum has finished, so a complete vote proves every rank's sum. */
static el_status sum_and_vote(elastic_job *job, el_error *err)
{
    el_task *task = &job->task;
    EL_TRY(el_task_pause(task, err));
    EL_TRY(el_state_prepare_commit(&job->state, err));
    if (job->agent.aborted) return el_fail(err, EL_PEER_LOST, "the group changed during a task");
    el_ballot ballot = {.unfinished = job->failing};
    EL_TRY(el_task_exchange(task, &job->state, &job->group, &ballot, err));
    el_progress after = el_plan_advance(&job->settings.plan, job->state.run.progress, &task->batch);
    ballot.save.due = el_saver_is_due(job->saver, &after);
    ballot.suspect_next = must_save_after(job, after.step);
    EL_TRY(vote(job, ballot, task->sums->count, err));
    (void)el_fault_point(EL_POINT_STEP_VOTED);
    return EL_OK;
}

static el_status try_to_commit(elastic_job *job, el_error *err)
{
    EL_TRY(sum_and_vote(job, err));
    switch (el_step_judge_task(&job->state.run.progress, &job->ballot)) {
    case EL_TASK_SPOILT: job->state.replicas = EL_REPLICAS_DIFFER; break;
    case EL_TASK_VOID: cut_short(job); break;
    case EL_TASK_PARTIAL: break;
    case EL_TASK_WHOLE:
        EL_TRY(el_task_settle(&job->task, &job->state, &job->group, &job->reporter,
                              job->ballot.time_us, err));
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
    bool has_news = wants_to_finish(job) && !job->state.run.progress.cut_short;
    return has_news ? try_to_commit(job, err) : EL_OK;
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
    if (!wants_to_finish(job))
        report.total_steps += el_plan_steps_left(&job->settings.plan, &report.progress);
    EL_TRY(el_report_task(&job->reporter, &job->group, &report, err));
    el_task_end(task);
    return EL_OK;
}

/* Between tasks: the actions of step.h. */

static el_status check_replicas(elastic_job *job, el_error *err)
{
    bool finishing = wants_to_finish(job);
    EL_TRY(el_replica_check(&job->state, &job->group, &finishing, err));
    if (finishing) cut_short(job);
    return EL_OK;
}

static el_status repair(elastic_job *job, el_error *err)
{
    if (job->ballot.save.due) el_saver_postpone(job->saver);
    EL_TRY(heal(job, err));
    return vote_between_tasks(job, err);
}

static el_status await_save(elastic_job *job, const char *what, el_error *err)
{
    EL_TRY(el_saver_await(job->saver, what, err));
    return vote_between_tasks(job, err);
}

/* Returns once the current state is in a checkpoint, or with EL_UNSAVED. */
static el_status save_last(elastic_job *job, el_save_need need, el_error *err)
{
    for (;;) {
        bool stay;
        EL_TRY(el_saver_follow(job->saver, &job->ballot.save, need, &stay, err));
        if (!stay) return EL_OK;
        EL_TRY(await_save(job, "the last checkpoint to be written", err));
    }
}

static el_status save_and_finish(elastic_job *job, el_error *err)
{
    EL_TRY(save_last(job, EL_SAVE_FINAL, err));
    return finish(job, err);
}

static el_status save_and_leave(elastic_job *job, el_error *err)
{
    if (job->ballot.stopping) el_agent_line_stop(&job->agent);
    EL_TRY(save_last(job, job->ballot.failing ? EL_SAVE_RESCUE : EL_SAVE_FINAL, err));
    return leave(job, true, err);
}

/* All ranks have seen in one vote that the data gives a NaN, which `err` describes, and that their
 * replicas are equal. If the group breaks now, the next one meets the same NaN. */
static el_status save_and_fail(elastic_job *job, el_error *err)
{
    el_error unsaved;
    job->ballot.save.due = false;
    el_status status = save_last(job, EL_SAVE_RESCUE, &unsaved);
    if (status == EL_PEER_LOST) return survive(job, status, &unsaved);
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

static el_status follow_save(elastic_job *job, el_save_need need, el_error *err)
{
    bool stay; /* for a hold; step.c sees to that, once nobody is leaving or joining */
    job->notes.save_followed = true;
    return el_saver_follow(job->saver, &job->ballot.save, need, &stay, err);
}

static el_status hand_over(elastic_job *job, el_error *err)
{
    if (job->notes.voted_to_leave) return leave(job, false, err);
    job->notes.handed_over = true;
    el_group_close(&job->group);
    return EL_OK;
}

static el_status retry_nccl(elastic_job *job, el_error *err)
{
    EL_TRY(build_comm(job, err));
    return vote_between_tasks(job, err);
}

/* A node without a seat may finish the job meanwhile, and tells nobody. The first rank to see that
 * breaks the group, and then the others look too. */
static el_status await_nodes(elastic_job *job, el_error *err)
{
    el_agent_line_idle(&job->agent, IDLE_MS);
    if (el_now_ms() - job->notes.looked_ms >= LOOK_FOR_END_MS) {
        job->notes.looked_ms = el_now_ms();
        if (el_saver_is_saved(job->saver))
            el_report_saved(&job->reporter, job->state.run.progress.step);
        EL_TRY(finish_if_saved_complete(job, err));
    }
    return has_ended(job) ? EL_OK : vote_between_tasks(job, err);
}

static el_status follow_ballot(elastic_job *job, el_error *err)
{
    EL_ASSERT(job->state.held);
    const el_shared shared = {.plan = &job->settings.plan,
                              .progress = job->state.run.progress,
                              .replicas = job->state.replicas,
                              .below_minimum = job->group.generation.waiting,
                              .held_for_save = el_saver_holds_group(job->saver, &job->ballot.save),
                              .save_followed = job->notes.save_followed,
                              .keeps_best = job->settings.keep_best};
    switch (el_step_next(&shared, &job->ballot)) {
    case EL_STEP_CHECK_REPLICAS: return check_replicas(job, err);
    case EL_STEP_REPAIR: return repair(job, err);
    case EL_STEP_FINISH: return save_and_finish(job, err);
    case EL_STEP_STOP: return save_and_leave(job, err);
    case EL_STEP_SAVE_IF_DUE: return follow_save(job, EL_SAVE_IF_DUE, err);
    case EL_STEP_SAVE_ONCE: return follow_save(job, EL_SAVE_ONCE, err);
    case EL_STEP_HAND_OVER: return hand_over(job, err);
    case EL_STEP_RETRY_NCCL: return retry_nccl(job, err);
    case EL_STEP_AWAIT_SAVE:
        return await_save(job,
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
    if (!el_group_is_open(&job->group)) EL_TRY(join_alone(job, err));
    if (!done && !job->agent.leaving)
        return el_task_begin(&job->task, &job->state, &job->group, &job->reporter, err);
    end_job(job, done ? ELASTIC_FINISHED : ELASTIC_LEFT);
    return EL_OK;
}

static el_status advance(elastic_job *job, el_error *err)
{
    bool committed = is_task_over(&job->task);
    if (committed) EL_TRY(conclude_task(job, err));
    if (has_ended(job)) return EL_OK;
    if (job->settings.evaluate_only) return evaluate_once(job, committed, err);
    if (job->phase == EL_JOB_OPENED) EL_TRY(announce(job, err));
    if (committed) EL_TRY(el_saver_check_limits(job->saver, err));
    while (!has_ended(job) && job->task.phase != EL_TASK_RUNNING) {
        bool in_group = el_group_is_open(&job->group);
        /* With nobody to keep in step with, it needs no vote; and a joiner will copy it. */
        if (wants_to_finish(job) && (!in_group || job->group.links.world == 1)) cut_short(job);
        EL_TRY(survive(job, in_group ? follow_ballot(job, err) : find_group(job, err), err));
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
        state->replicas == EL_REPLICAS_DIFFER || state->run.progress.step == 0 || has_ended(job) ||
        el_saver_is_saved(job->saver))
        return;
    if (is_task_over(&job->task)) el_task_end(&job->task);
    job->failing = true;
    el_agent_line_leave(&job->agent);
    el_error err = {EL_PEER_LOST, "this worker is failing"};
    if (job->agent.fd >= 0) (void)survive(job, EL_PEER_LOST, &err);
    el_group_close(&job->group);
    el_status status = advance(job, &err);
    if ((status == EL_NOMEM || status == EL_IO) && !state->may_be_torn && !has_ended(job)) {
        el_group_close(&job->group);
        status = leave_alone(job, &err);
        if (status == EL_OK) status = advance(job, &err);
    }
    tell_of_rescue(job, status, &err);
}

static el_status note_failure(elastic_job *job, el_status status)
{
    if (status == EL_NOMEM || status == EL_IO) pass_state_on(job);
    if (status != EL_OK) enter(job, EL_JOB_FAILED);
    return status;
}

el_status el_loop_next(elastic_job *job, el_error *err)
{
    EL_ASSERT(job->phase != EL_JOB_FAILED && job->task.phase != EL_TASK_RUNNING);
    return note_failure(job, advance(job, err));
}

el_status el_loop_commit(elastic_job *job, el_error *err)
{
    EL_ASSERT(job->phase < EL_JOB_ENDED && el_group_is_open(&job->group));
    EL_TRY(el_task_check_adds(&job->task, err));
    if (el_suspicion_covers(&job->suspicion, job->state.run.progress.step))
        el_report_computing(&job->reporter, "");
    el_status status = survive(job, try_to_commit(job, err), err);
    if (status == EL_DIVERGED) status = save_and_fail(job, err);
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

/* It goes to the task's vote, where the others are heading. That shows whether any of them stays.
 */
void el_loop_abandon(elastic_job *job)
{
    if (job->task.phase != EL_TASK_RUNNING || job->settings.evaluate_only) return;
    tell_pending(job);
    job->failing = true;
    el_agent_line_leave(&job->agent);
    el_error err;
    el_status status = survive(job, try_to_commit(job, &err), &err);
    if (status == EL_OK) status = advance(job, &err);
    tell_of_rescue(job, status, &err);
}

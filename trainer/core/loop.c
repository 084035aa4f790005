/* What happens between two tasks: finding a group, saving, leaving, waiting and finishing. */
#include "common/base/clock.h"
#include "common/base/json.h"
#include "trainer/core/job.h"

enum {
    IDLE_MS = 50,              /* between the votes of a group that is waiting for more nodes */
    LOOK_FOR_END_MS = 500,     /* between looks at the checkpoints by a worker with no group */
    LEAVER_PATIENCE_MS = 2000, /* for a generation in which to hand over, before saving alone */
};

static void end_job(elastic_job *job, elastic_task_kind ending)
{
    el_group_close(job);
    job->ended = true;
    job->ending = ending;
}

/* A worker that leaves unasked ends with an error, so that its agent starts another. */
static el_status leave(elastic_job *job, bool last, el_error *err)
{
    end_job(job, ELASTIC_LEFT);
    if (!job->agent.leaving) return job->device->check_wear(job->device, err);
    el_report_left(job, last);
    return EL_OK;
}

static el_status finish(elastic_job *job, bool already, el_error *err)
{
    end_job(job, ELASTIC_FINISHED);
    return el_report_finished(job, already, err);
}

/* The manifest decides whether the job is over, so a worker that comes late, or that lost its
 * group at the very end, needs nobody else to find out. */
static el_status finish_if_saved_complete(elastic_job *job, el_error *err)
{
    bool complete;
    EL_TRY(el_restore_if_complete(job, &complete, err));
    return complete ? finish(job, !job->announced, err) : EL_OK;
}

static el_status announce(elastic_job *job, el_error *err)
{
    EL_TRY(finish_if_saved_complete(job, err));
    if (job->ended) return EL_OK;
    EL_TRY(el_transfer_expect(job, err));
    job->announced = true;
    uint64_t micro_batches = el_plan_next_batch(&job->plan, &(el_progress){0}).micro_count;
    json_t *ready = json_pack(
        "{s:s, s:i, s:i, s:o, s:s, s:I, s:o, s:s}", "type", "ready", "protocol",
        EL_PROTOCOL_VERSION, "port", job->address.port, "settings", el_settings_for_peers(job),
        "start", job->start, "micro_batches", (json_int_t)micro_batches, "numerics",
        el_json_string(job->numerics), "device", job->on_gpu ? "cuda" : "cpu");
    if (!ready) return el_fail_nomem(err, "reporting to the agent");
    el_agent_line_send(&job->agent, ready);
    return EL_OK;
}

/* With no group to hand the state to, this may be its last holder. */
static el_status leave_alone(elastic_job *job, el_error *err)
{
    /* With replicas, what this node's disk shows may be only a part. */
    bool unsaved = job->saving.replicas > 0 || el_saving_newest(job).step < job->run.progress.step;
    if (job->holds_state && !job->dispute.open && unsaved) return el_group_open_alone(job, err);
    return leave(job, false, err);
}

static el_status find_group(elastic_job *job, el_error *err)
{
    if (job->agent.fd < 0) return el_group_open_alone(job, err);
    uint64_t began_ms = el_now_ms();
    uint64_t looked_ms = began_ms;
    bool expects_seat = job->holds_state;
    while (!job->ended) {
        el_generation generation;
        int64_t rank;
        bool taken;
        EL_TRY(el_agent_line_take(&job->agent, &generation, &rank, &taken, err));
        if (taken && rank >= 0) return el_group_open(job, &generation, (size_t)rank, err);
        if (taken) {
            el_generation_deinit(&generation);
            expects_seat = false;
        }
        uint64_t now_ms = el_now_ms();
        if (job->agent.leaving && (!expects_seat || now_ms - began_ms > LEAVER_PATIENCE_MS))
            return leave_alone(job, err);
        if (now_ms - looked_ms >= LOOK_FOR_END_MS) {
            looked_ms = now_ms;
            EL_TRY(finish_if_saved_complete(job, err));
        } else {
            el_agent_line_idle(&job->agent, LOOK_FOR_END_MS / 2);
        }
    }
    return EL_OK;
}

/* Survivors take the last step, evaluate and save even below the minimum. */
static bool must_wait_for_nodes(const elastic_job *job)
{
    const el_progress *progress = &job->run.progress;
    return job->group.generation.waiting &&
           (progress->step == 0 || el_plan_steps_left(&job->plan, progress) > 1);
}

static bool all_leave(const uint64_t *ballot)
{
    return !ballot[EL_VOTE_STAYING] || ballot[EL_VOTE_STOPPING];
}

static bool may_save(const elastic_job *job)
{
    const uint64_t *ballot = job->group.ballot;
    return ballot[EL_VOTE_SAVE_DUE] || ballot[EL_VOTE_SAVE_OWED] || all_leave(ballot) ||
           must_wait_for_nodes(job) || el_best_is_unsaved(job) ||
           el_plan_complete(&job->plan, &job->run.progress);
}

static el_status repair(elastic_job *job, el_error *err)
{
    job->saving.owed |= job->group.ballot[EL_VOTE_SAVE_DUE];
    EL_TRY(el_heal(job, err));
    return el_group_vote(job, 0, err);
}

/* A node without a seat may finish the job meanwhile, and tells nobody. The first rank to see that
 * breaks the group, and then the others look too. */
static el_status idle(elastic_job *job, el_error *err)
{
    el_agent_line_idle(&job->agent, IDLE_MS);
    if (el_now_ms() - job->group.looked_ms >= LOOK_FOR_END_MS) {
        job->group.looked_ms = el_now_ms();
        EL_TRY(finish_if_saved_complete(job, err));
    }
    return job->ended ? EL_OK : el_group_vote(job, 0, err);
}

/* Every rank takes the same branch here. */
static el_status follow_ballot(elastic_job *job, el_error *err)
{
    el_group *group = &job->group;
    if (group->replicas == EL_REPLICAS_UNCHECKED && may_save(job)) EL_TRY(el_audit_run(job, err));
    if (group->replicas == EL_REPLICAS_DIFFER) return repair(job, err);
    if (el_plan_complete(&job->plan, &job->run.progress)) {
        EL_TRY(el_saving_flush(job, err));
        return finish(job, false, err);
    }
    if (all_leave(group->ballot)) {
        /* The word may not have reached this node's agent yet, or ever. */
        if (group->ballot[EL_VOTE_STOPPING]) job->agent.stopping = job->agent.leaving = true;
        EL_TRY(el_saving_flush(job, err));
        return leave(job, true, err);
    }
    bool waits = must_wait_for_nodes(job);
    bool settled;
    el_best_follow_ballot(job);
    bool wanted = el_best_is_unsaved(job) || (waits && !group->saved_for_waiting);
    EL_TRY(el_saving_follow_ballot(job, wanted, &settled, err));
    group->saved_for_waiting |= waits && settled;

    if (group->voted_to_leave) return leave(job, false, err);
    if (group->ballot[EL_VOTE_LEAVING] || group->ballot[EL_VOTE_SUPERSEDED]) {
        group->handed_over = true;
        el_group_close(job);
        return EL_OK;
    }
    if (group->ballot[EL_VOTE_RETRY_NCCL]) return el_group_retry_nccl(job, err);
    if (el_best_is_unsaved(job)) return el_best_await(job, err);
    if (!waits) return el_task_begin(job, err);
    return idle(job, err);
}

static el_status evaluate_once(elastic_job *job, bool done, el_error *err)
{
    if (!job->group.open) EL_TRY(el_group_open_alone(job, err));
    if (!done && !job->agent.leaving) return el_task_begin(job, err);
    end_job(job, done ? ELASTIC_FINISHED : ELASTIC_LEFT);
    return EL_OK;
}

el_status el_loop_next(elastic_job *job, el_error *err)
{
    bool committed = job->task.phase == EL_TASK_COMMITTED;
    if (committed) {
        job->task.phase = EL_TASK_NONE;
        EL_TRY(el_report_committed_task(job, err));
    }
    if (job->ended) return EL_OK;
    if (job->evaluate_only) return evaluate_once(job, committed, err);
    if (!job->announced) EL_TRY(announce(job, err));
    while (!job->ended && job->task.phase != EL_TASK_RUNNING) {
        el_status status = job->group.open ? follow_ballot(job, err) : find_group(job, err);
        EL_TRY(el_group_survive(job, status, err));
    }
    return EL_OK;
}

#include "trainer/core/joining.h"

#include "common/base/clock.h"
#include "common/base/fault_point.h"
#include "trainer/core/ending.h"
#include "trainer/core/state/heal.h"
#include "trainer/core/voting.h"

static el_status roll_back(elastic_job *job, el_heal *healing, el_error *err)
{
    /* Only a checkpoint of the new state tells a restart that the later ones are set aside. Until
     * then their notes do, which the last group may have been unable to leave. */
    el_restore_note_doubt(job->restorer);
    el_saver_postpone(job->saver);
    el_restored restored;
    EL_TRY(el_restore_before_doubt(job->restorer, &restored, err));
    return restored.found ? el_heal_level(healing, true, err) : EL_OK;
}

el_status el_job_heal(elastic_job *job, el_catch_up_terms terms, el_error *err)
{
    el_state *state = &job->state;
    el_heal healing = {.state = state,
                       .group = &job->group,
                       .reporter = &job->reporter,
                       .catch_up = &job->catch_up,
                       .terms = terms};
    el_restored restored;
    EL_TRY(el_heal_compare(&healing, err));
    /* With nothing sound in this group, a holder that has no seat must be given one. */
    if (state->dispute.open && healing.census.best.held == 0) el_report_disputed(&job->reporter);
    el_status status = el_restore_for_group(job->restorer, healing.min_saved_order, &restored, err);
    if (restored.adopted) el_saver_note_restored(job->saver);
    if (restored.ended_without_state) {
        el_job_end(job, ELASTIC_LEFT);
        return el_fail(err, EL_PEER_LOST, "the job is over");
    }
    if (status == EL_OK) status = el_heal_level(&healing, restored.found, err);
    if (status == EL_OK && job->settings.roll_back && state->run.doubt.convicted_from > 0)
        status = roll_back(job, &healing, err);
    /* This rank may have read a checkpoint before the group broke. */
    if ((status == EL_OK && state->held) ||
        (status == EL_PEER_LOST && state->held && (!state->dispute.open || restored.adopted)))
        el_report_holding(&job->reporter, &job->group, state->run.progress.step);
    EL_TRY(status);
    job->task.dealt = false;
    return EL_OK;
}

el_status el_job_build_comm(elastic_job *job, el_error *err)
{
    el_comm_choice choice;
    EL_TRY(el_group_build_comm(&job->group, &choice, err));
    el_report_communicator(&job->reporter, &job->group, &choice);
    return EL_OK;
}

static void note_losses(elastic_job *job, const el_generation *next)
{
    /* Once this rank has voted, another may be computing a task that it has yet to begin. */
    bool was_at_work = job->task.phase == EL_TASK_PAUSED || job->notes.has_voted;
    bool all_were_asked = job->notes.handed_over && !job->ballot.failing;
    if (!was_at_work || all_were_asked) return;
    uint64_t step = job->state.run.progress.step;
    size_t nodes = el_generation_nodes_with_losses(next, &job->group.generation);
    if (nodes > 0) el_suspicion_note_loss(&job->suspicion, step);
    /* There may be a fatal micro-batch for each node that is left. */
    if (nodes >= el_generation_nodes(next)) el_suspicion_note_loss(&job->suspicion, step);
}

static void review_suspicion(elastic_job *job, bool has_newcomer)
{
    uint64_t step = job->state.run.progress.step;
    el_suspicion_inherit(&job->suspicion, &job->agent.fatal_steps, step);
    const el_checker *checker = &job->task.checker;
    if (el_checker_is_due(checker, step + 1) || (has_newcomer && checker->every_steps > 0))
        el_suspicion_note_cross_check(&job->suspicion, step);
}

/* Learners add no copy of the state, so a join must not let the job train with only one, unless it
 * already did. And a group that was waiting has no steps to keep short. */
static bool can_teach(const el_generation *last, const el_generation *next)
{
    size_t nodes = el_generation_nodes(last);
    return !last->waiting &&
           (nodes == 1 || nodes - el_generation_nodes_with_losses(next, last) > 1);
}

/* A catch-up is for a group that has plain steps ahead. A learner is no safe place for the state,
 * so none of them may be suspected of ending workers. */
static el_catch_up_terms offer_terms(const elastic_job *job, bool may_teach)
{
    const el_state *state = &job->state;
    if (job->group.generation.waiting || job->agent.leaving) return (el_catch_up_terms){0};
    if (!state->held) return (el_catch_up_terms){.most_steps = EL_BACKLOG_LIMIT};
    const el_plan *plan = &job->settings.plan;
    el_progress at = state->run.progress;
    if (!may_teach || job->agent.fatal_steps.steps[0] >= (int64_t)at.step ||
        el_suspicion_covers(&job->suspicion, at.step) ||
        (job->settings.roll_back && state->run.doubt.convicted_from > 0))
        return (el_catch_up_terms){0};
    el_catch_up_terms terms = {.step_us = job->task.step_us};
    for (; terms.most_steps < EL_BACKLOG_LIMIT && !el_plan_complete(plan, &at) &&
           !el_plan_evaluation_due(plan, &at);
         terms.most_steps++) {
        el_batch batch = el_plan_next_batch(plan, &at);
        at = el_plan_advance(plan, at, &batch);
    }
    return terms;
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
    bool may_teach = can_teach(last, generation);
    el_saver_regroup(job->saver, save_goes_on);
    el_lone_save_note_join(&job->lone_save, !job->notes.handed_over && keeps_all && !has_newcomer);
    note_losses(job, generation);
    job->notes = (el_group_notes){0};
    job->state.replicas = EL_REPLICAS_UNCHECKED;
    job->state.lists_differ = false;
    el_catch_up_abandon(&job->catch_up);
    EL_TRY(el_group_connect(&job->group, generation, rank, &job->agent.secret, err));
    /* From here on a mere join waits for the next vote, as an abandoned NCCL initialisation leaks.
     */
    el_agent_line_mark_connected(&job->agent);
    (void)el_fault_point(EL_POINT_RECOVERY_CONNECTED);
    EL_TRY(el_task_regroup(&job->task, job->group.links.world, err));
    EL_TRY(el_job_build_comm(job, err));
    if (!job->settings.evaluate_only) EL_TRY(el_job_heal(job, offer_terms(job, may_teach), err));
    el_catch_up_stop_expecting(&job->catch_up);
    review_suspicion(job, has_newcomer);
    return el_job_vote_between_tasks(job, err);
}

el_status el_job_join_alone(elastic_job *job, el_error *err)
{
    el_seat seat = {.node = "local", .worker = el_token_create()};
    el_generation alone = {.number = 1, .token = el_token_create(), .seats = &seat, .world = 1};
    el_generation generation;
    if (!el_generation_copy(&generation, &alone)) return el_fail_nomem(err, "forming a group");
    return join(job, &generation, 0, err);
}

el_status el_job_leave_alone(elastic_job *job, el_error *err)
{
    const el_state *state = &job->state;
    if (job->lone_save.has_saved) return el_job_leave(job, true, err);
    /* With replicas, what this node's store shows may be only some of the shards. */
    if (state->held && !state->dispute.open &&
        (job->settings.checkpoint_replicas > 0 ||
         el_restore_newest_order(job->restorer) < el_state_order(state)))
        return el_job_join_alone(job, err);
    return el_job_leave(job, false, err);
}

el_status el_job_find_group(elastic_job *job, el_error *err)
{
    if (job->agent.fd < 0) return el_job_join_alone(job, err);
    uint64_t began_ms = el_now_ms();
    uint64_t looked_ms = began_ms;
    bool expects_seat = job->state.held && !job->agent.abandoned;
    el_lone_save_schedule(&job->lone_save, !job->notes.handed_over);
    while (!el_job_has_ended(job)) {
        EL_TRY(el_lone_save_service(&job->lone_save, err));
        el_generation generation;
        int64_t rank;
        bool taken;
        EL_TRY(el_agent_line_take(&job->agent, &generation, &rank, &taken, err));
        bool is_overdue = job->agent.alone || el_group_is_overdue(&job->group);
        if (taken && rank >= 0 && !is_overdue) return join(job, &generation, (size_t)rank, err);
        if (taken) {
            el_generation_deinit(&generation);
            expects_seat = false;
        }
        uint64_t now_ms = el_now_ms();
        bool may_come = expects_seat && !is_overdue && now_ms - began_ms <= EL_LEAVER_PATIENCE_MS;
        if (job->agent.leaving && !may_come) return el_job_leave_alone(job, err);
        if (now_ms - looked_ms >= EL_LOOK_FOR_END_MS) {
            looked_ms = now_ms;
            EL_TRY(el_job_finish_if_saved(job, err));
        } else {
            el_agent_line_idle(&job->agent, EL_LOOK_FOR_END_MS / 2);
        }
    }
    return EL_OK;
}

#include "trainer/core/step.h"

/* Survivors take the last step, evaluate and save even below the minimum. */
static bool must_wait_for_nodes(const el_shared *shared)
{
    return shared->below_minimum &&
           (shared->progress.step == 0 || el_plan_steps_left(shared->plan, &shared->progress) > 1);
}

/* A newer generation that keeps all members can wait the few steps. */
static el_step_action next_with_learners(const el_shared *shared, const el_ballot *ballot)
{
    if (shared->replicas == EL_REPLICAS_DIFFER || ballot->leaving || ballot->retry_nccl ||
        el_plan_evaluation_due(shared->plan, &shared->progress))
        return EL_STEP_END_CATCH_UP;
    return shared->save_followed ? EL_STEP_BEGIN_TASK : EL_STEP_SAVE_IF_DUE;
}

el_step_action el_step_next(const el_shared *shared, const el_ballot *ballot)
{
    bool complete = el_plan_complete(shared->plan, &shared->progress);
    bool all_leave = !ballot->staying || ballot->stopping;
    bool waits = must_wait_for_nodes(shared);

    /* These are all the reasons for a save. No state is saved unless its replicas are equal. */
    bool may_save = ballot->save.due || ballot->save.owed || shared->held_for_save || waits ||
                    all_leave || complete;
    if (shared->catch_up == EL_CATCH_UP_TO_END) return EL_STEP_END_CATCH_UP;
    if (shared->catch_up == EL_CATCH_UP_UNDER_WAY)
        return may_save ? EL_STEP_END_CATCH_UP : next_with_learners(shared, ballot);

    /* Each rank has judged by its own caller's scores whether these weights are the best. */
    bool may_be_held = shared->keeps_best && shared->progress.step > 0 &&
                       shared->progress.evaluated_step == shared->progress.step;
    /* The check also carries a wish to finish, which must not leave with its rank. */
    bool loses_a_voter = ballot->leaving && !ballot->failing;
    /* And it shows that a learner is level, before anybody counts on its copy. */
    loses_a_voter |= ballot->leaving && shared->catch_up == EL_CATCH_UP_REPLAYING;
    if (shared->replicas == EL_REPLICAS_UNCHECKED && (may_save || may_be_held || loses_a_voter))
        return EL_STEP_CHECK_REPLICAS;
    if (shared->replicas == EL_REPLICAS_DIFFER) return EL_STEP_REPAIR;
    if (complete) return EL_STEP_FINISH;
    if (all_leave) return EL_STEP_STOP;
    if (!shared->save_followed) return waits ? EL_STEP_SAVE_ONCE : EL_STEP_SAVE_IF_DUE;

    if (ballot->leaving || ballot->superseded) return EL_STEP_HAND_OVER;
    if (ballot->retry_nccl) return EL_STEP_RETRY_NCCL;
    if (shared->held_for_save) return EL_STEP_AWAIT_SAVE;
    return waits ? EL_STEP_AWAIT_NODES : EL_STEP_BEGIN_TASK;
}

el_task_outcome el_step_judge_task(const el_progress *progress, const el_ballot *ballot)
{
    /* This comes first: a spoilt replica may well be where a NaN came from. */
    if (!el_comparison_is_equal(ballot->checksum)) return EL_TASK_SPOILT;
    if (ballot->finishing && !progress->cut_short) return EL_TASK_VOID;
    if (ballot->retracted) return EL_TASK_RETRACTED;
    return ballot->unfinished ? EL_TASK_PARTIAL : EL_TASK_WHOLE;
}

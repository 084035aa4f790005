/* The step protocol's decisions: what a group does between two tasks, and what becomes of a task
 * that it has voted on. Pure. Every rank gives the same arguments, and so takes the same action;
 * job.c carries it out. */
#ifndef EL_CORE_STEP_H
#define EL_CORE_STEP_H

#include "trainer/core/group/ballot.h"
#include "trainer/core/state/catch_up.h"

/* What all ranks of a group know alike, besides the ballot. */
typedef struct {
    const el_plan *plan;
    el_progress progress;
    el_replicas replicas;
    el_catch_up_stage catch_up;
    bool below_minimum; /* the generation has too few nodes to train */
    bool held_for_save; /* this state must be saved before the next task, and is not yet */
    bool save_followed; /* the saver has acted on this ballot */
    bool keeps_best;    /* the weights of the best evaluation are to be saved */
} el_shared;

typedef enum {
    EL_STEP_END_CATCH_UP, /* send the learners the rest; they are level by their next collective */
    EL_STEP_CHECK_REPLICAS, /* compare checksums, as the state may be about to be saved */
    EL_STEP_REPAIR,         /* heal the replicas that differ, and vote */
    EL_STEP_FINISH,         /* save, wait for that, and end the job */
    EL_STEP_STOP,           /* save, wait for that, and leave: all ranks do */
    EL_STEP_SAVE_IF_DUE,    /* move a save along, or start one that is due, owed or awaited */
    EL_STEP_SAVE_ONCE,      /* the same, and save in any case unless this group already has */
    EL_STEP_HAND_OVER,      /* close the group: some leave, and the rest find the next generation */
    EL_STEP_RETRY_NCCL,     /* build the communicator again, and vote */
    EL_STEP_AWAIT_SAVE,     /* give the save a moment, and vote */
    EL_STEP_AWAIT_NODES,    /* give more nodes a moment to come, and vote */
    EL_STEP_BEGIN_TASK,
} el_step_action;

/* Ask again after each action, until a task has begun or the group is closed. */
el_step_action el_step_next(const el_shared *shared, const el_ballot *ballot);

typedef enum {
    EL_TASK_SPOILT,    /* the replicas differ, so the sums mean nothing */
    EL_TASK_VOID,      /* some rank had ended the job before this task */
    EL_TASK_RETRACTED, /* what some rank has added is not what its caller meant */
    EL_TASK_PARTIAL,   /* micro-batches are left; what has been added is kept */
    EL_TASK_WHOLE,     /* commit it, if its sums fit their grids */
} el_task_outcome;

/* `progress` is as it was when the task began. */
el_task_outcome el_step_judge_task(const el_progress *progress, const el_ballot *ballot);

#endif

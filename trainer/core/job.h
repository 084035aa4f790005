/* An elastic_job: all the parts, and the loop that drives them. Only the loop's own files see it:
 * voting.c, ending.c, joining.c, job.c, open.c and api.c, of which each calls only earlier ones.
 * Each part includes only those before it in this list:
 *
 *   sum/      exact arithmetic, and which rank computes what
 *   group/    connect, exchange, vote, close
 *   control/  the line to the agent, and all that a worker reports
 *   check/    repeating micro-batches, to find bad data and faulty devices
 *   state/    the replica, its settings and checksum, and healing it from peers
 *   start/    the starting point, such as another program's weights
 *   save/     when a checkpoint is saved (machine.h), and writing and reading them
 *   signals.c what a signal or a crash does to a job
 *   task.c    one step or evaluation, from dealing to the commit
 *   step.c    what a group does next; pure */
#ifndef EL_CORE_JOB_H
#define EL_CORE_JOB_H

#include "common/workdir/lone_claim.h"
#include "trainer/core/check/suspicion.h"
#include "trainer/core/save/lone_save.h"
#include "trainer/core/signals.h"
#include "trainer/core/task.h"

typedef enum {
    EL_JOB_OPENED,
    EL_JOB_READY,  /* the agent has been told so */
    EL_JOB_ENDED,  /* it has finished or left */
    EL_JOB_FAILED, /* it can only be closed */
} el_job_phase;

/* Who may act on the job next. A crash can come on any thread, at any time. */
typedef enum {
    EL_WITH_LIBRARY, /* or with a caller that may be changing the state */
    EL_WITH_CALLER,  /* which has nothing to apply, so the state is whole */
    EL_WITH_RESCUER,
} el_job_control;

/* What the loop remembers about the current group, or else the last one. */
typedef struct {
    bool has_voted;
    bool voted_to_leave;  /* this rank did, in the last vote */
    bool save_followed;   /* the saver has acted on the last vote */
    bool expects_joiners; /* it has heard of a newer generation that keeps all members */
    bool handed_over;     /* it closed at a boundary, with every rank agreeing to */
    uint64_t looked_ms;   /* for the job's end, while waiting for nodes */
} el_group_notes;

struct elastic_job {
    el_job_phase phase;
    _Atomic el_job_control control;
    bool failing; /* the caller has given up within a task */
    elastic_task_kind ending;
    el_path work_dir;
    el_lone_claim claim; /* only without an agent */
    const el_device *device;

    el_agent_line agent;
    el_worker_reporter reporter;
    el_settings settings;
    el_state state;
    el_group group;
    void (*make_room)(void *user); /* the caller's */
    el_catch_up catch_up;
    el_task task;
    el_saver *saver;
    el_restorer *restorer;
    el_lone_save lone_save;
    el_signal_guard guard;

    int64_t began_ms; /* this run did, by this rank's clock; it may be before that clock's zero */
    el_ballot ballot; /* the group's last */
    el_group_notes notes;
    el_suspicion suspicion;
    uint64_t finish_version; /* of the state at which the caller ended the job early; or 0 */
};

/* Returns with a task running, a missed step on offer, or with the job ended. */
el_status el_loop_next(elastic_job *job, el_error *err);
/* Sums the running task over the ranks and votes. It is then committed, or will come again. */
el_status el_loop_commit(elastic_job *job, el_error *err);
/* Tells the agent which micro-batches this rank is at, if the task is suspect. Thread-safe. */
void el_loop_note_take(elastic_job *job, const elastic_micro *micro);
/* Between two calls: the caller is computing a task, or one that was not committed comes again. */
bool el_loop_is_state_whole(const elastic_job *job);
/* If so, gives the task up and leaves the group; the last to leave saves first. So it does
 * after a commit, if that can be undone. */
void el_loop_abandon(elastic_job *job);

#endif

/* Running a user's script or program in place of the trainer.
 *
 * Nothing tells from outside whether it uses libelastic. So it is first taken for a *plain* one,
 * which is restarted for each generation, with torchrun's environment. Once any worker of the job
 * speaks to its agent, all nodes keep their workers, and these follow generations *in place*.
 *
 *   script.c   starting workers, and telling the two kinds apart
 *   plain.c    stopping and restarting plain workers; rendezvous/relaunch.h has the protocol
 *   failure.c  their failures, and this node's budget for those */
#ifndef EL_AGENT_SCRIPT_H
#define EL_AGENT_SCRIPT_H

#include "agent/supervise/command.h"
#include "agent/supervise/logs.h"
#include "rendezvous/rendezvous.h"

typedef struct el_agent el_agent;

/* The plain workers of one generation. Zero is none. */
typedef struct {
    el_generation generation;
    uint64_t started_ms;
    int64_t exited_well;
    uint64_t finished_ms; /* when the last of them did */
    uint64_t remark_ms;
    uint64_t output_bytes, output_ms; /* how much they have printed, and when they last did */

    int64_t signalled_us; /* the Unix time at which they were told to stop, or 0 */
    uint64_t kill_ms;

    char failure[EL_REASON_BYTES]; /* the first, until it has been judged */
    uint64_t failed_ms;
    bool superseded; /* a later generation has been seen */
    bool excused;    /* the nodes changed, which is enough to make workers fail */
} el_attempt;

typedef struct {
    el_logs logs;
    const char *in_place_because;         /* if it was never started as a plain one */
    el_rendezvous *next_job, *former_job; /* before and after el_lone_move; or NULL */
    el_attempt attempt;
    bool runs_elsewhere;        /* a member of the last generation has this node's command */
    int64_t failures, restarts; /* that were this node's fault: in a row, and in all */
} el_script;

/* script.c */
/* Before etcd is used. */
el_status el_script_choose_folder(el_agent_options *options, el_error *err);
/* Before the node registers. */
el_status el_script_enter(el_agent *agent, el_error *err);
/* The program has turned out to use libelastic. */
el_status el_script_go_in_place(el_agent *agent, el_error *err);
el_status el_script_start_worker(el_agent *agent, size_t local_rank, const el_placing *placing,
                                 el_error *err);
/* Completes the description of an in-place worker's unasked exit. False if another is no use. */
bool el_script_explain_exit(el_agent *agent, size_t local_rank, int wait_status, el_error *err);
void el_script_deinit(el_agent *agent);

/* lone.c */
el_status el_lone_init(el_agent *agent, el_error *err);
/* No worker may start while this holds. */
bool el_lone_is_connecting(const el_agent *agent);
/* For when the script turns out to use libelastic. Views from before are not to be used after. */
void el_lone_move(el_agent *agent);
el_status el_lone_service(el_agent *agent, el_error *err);
void el_lone_deinit(el_agent *agent);

/* plain.c */
el_status el_plain_enter(el_agent *agent, el_error *err);
/* Whether this node's command has run to its end, here or by a member for which this one was a
 * spare. */
bool el_plain_has_run(const el_agent *agent);
/* Acts on the view, once any new generation has been adopted. */
el_status el_plain_service(el_agent *agent, const el_view *view, el_error *err);
void el_plain_adopt(el_agent *agent, const el_view *view);
/* Signals the workers' process groups, and kills them after the grace time. */
void el_plain_stop(el_agent *agent, int signal_number);
/* Whether a worker that has been signalled, or anything that it started, is still at work. */
bool el_plain_is_stopping(const el_agent *agent, pid_t pid);
void el_plain_bury(el_agent *agent, size_t local_rank, pid_t pid, int wait_status);
/* The name of a member of the last attempt that has given up, or NULL. */
const char *el_plain_quitter(const el_agent *agent, const el_view *view);

/* failure.c */
/* Notes the end of a worker that did not exit with 0. */
void el_failure_note_exit(el_agent *agent, size_t local_rank, pid_t pid, int wait_status);
void el_failure_watch_output(el_agent *agent, const el_view *view);
void el_failure_adopt(el_agent *agent, const el_view *view);
/* Once all members have cleared: charges this node if it is to blame, and fails if it is spent. */
el_status el_failure_judge(el_agent *agent, const el_view *view, el_error *err);

#endif

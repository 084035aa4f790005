/* The supervisor of workers that use libelastic. Each has a seat of its own for as long as it
 * lives, is offered every generation, and is replaced alone if it dies or hangs. */
#ifndef EL_AGENT_IN_PLACE_H
#define EL_AGENT_IN_PLACE_H

#include "agent/supervise/hangs.h"
#include "agent/supervise/supervisor.h"
#include "agent/work_folder.h"

/* What is known of one worker process. */
typedef struct {
    int port; /* 0 until it is ready */
    bool holds_state;
    bool is_disputed;   /* that state is not believed, and its group has no other */
    bool is_behind;     /* it has been left out of a group since it last got the state */
    uint64_t seated_ms; /* since when it has had a seat; 0 without one */
    bool done;          /* it has left the group or finished, and is about to exit */
    bool finished;      /* the latter, and it holds the result */
    int64_t start_step; /* the node's highest step when it started */
    el_token save_id;   /* of the last order to save that it was given */
    el_hang_watch watch;
    bool failing; /* it has left the group over an error of its own */
    /* Set once we have decided to end it, as hung or faulty; completes "it ...". */
    char verdict[128];
    el_change_kind verdict_kind;
    uint64_t kill_ms; /* when it has had long enough to save, after EL_GIVE_UP_SIGNAL; or 0 */
    bool gives_up;    /* it has been sent that signal, for whatever reason */
    char computing[EL_COMPUTING_BYTES];
    char last_error[EL_MESSAGE_BYTES];
    el_confirm_message confirm; /* its open question, if that is not 0 */
    uint64_t confirm_ticket;
} el_follower;

/* Of one local rank, across its processes. */
typedef struct {
    int64_t failures; /* in a row, with no new step in between */
    uint64_t due_ms;
} el_restarts;

typedef struct {
    const el_agent_options *options;
    el_workers *workers;
    el_local_node *node;
    el_event_log *log;
    const el_work_folder *folder;

    el_follower followers[EL_WORKER_LIMIT];
    el_restarts restarts[EL_WORKER_LIMIT];
    el_hang_rules hang_rules;
    const char *evidence; /* why a script was taken to use libelastic before it ran, or NULL */
    /* When the first workers stop waiting for each other; 0 until one is ready. */
    uint64_t gathered_ms;
    int64_t step;     /* of the state that the workers hold */
    uint64_t join_ms; /* that the last new worker took from its seat to the state, or to learning */
    el_token learning_in; /* the last generation in which a worker of this node was a learner */
    int64_t saved_step;   /* as they have said since they last joined a group */
    int64_t micro_batches;
    json_t *speeds;
    double longest_save_s;
    el_last_step last_step;
    el_farewell farewell; /* with no text until the workers are dismissed */
    uint64_t give_up_ms; /* after a signal: when a micro-batch that is still running is cut short */
} el_in_place;

extern const el_supervisor_ops el_in_place_ops;

/* Borrows all four. */
void el_in_place_init(el_in_place *in_place, el_workers *workers, el_local_node *node,
                      el_event_log *log, const el_work_folder *folder);
void el_in_place_deinit(el_in_place *in_place);

/* Before the node registers: takes the workers if it is plain to see that they use libelastic. */
bool el_in_place_claim(el_in_place *in_place);
/* Takes a script's workers, running or not, once that has turned out. */
void el_in_place_take_over(el_in_place *in_place);

/* A bit for each hung worker that has only the time for a save left. */
uint64_t el_in_place_out_of_time(const el_in_place *in_place, uint64_t now_ms);

/* Outside the table, as only these workers speak. `rendezvous` is that of the moment. */
el_status el_in_place_hear(el_in_place *in_place, size_t local_rank,
                           const el_worker_message *message, el_rendezvous *rendezvous,
                           uint64_t now_ms, el_stop_reason *stop, el_error *err);

#endif

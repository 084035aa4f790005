/* The agent: one thread and one loop, which never waits for a worker, a peer or etcd.
 *
 *   agent.c  the loop, signals, and stopping      crew.c      the workers: messages and restarts
 *   node.c   this node's place in the job         patience.c  long waits and the join timeout
 *   script/  users' programs                      torchrun/   that launcher's options
 *   folder.c the work folder and --fresh          record.c    what outlasts all nodes
 *   control.c --http and elastic-ctl            monitor/    what those show */
#ifndef EL_AGENT_AGENT_H
#define EL_AGENT_AGENT_H

#include "agent/etcd/private_etcd.h"
#include "agent/event_log.h"
#include "agent/heartbeats.h"
#include "agent/monitor/server.h"
#include "agent/options.h"
#include "agent/process/worker.h"
#include "agent/supervise/script.h"
#include "rendezvous/orders.h"
#include "rendezvous/rendezvous.h"

typedef enum {
    EL_AGENT_CONNECTING,  /* until etcd first answers */
    EL_AGENT_REGISTERING, /* until our name is ours */
    EL_AGENT_WORKING,
    EL_AGENT_STOPPING, /* until the workers have exited */
    EL_AGENT_PARTING,  /* until etcd knows */
    EL_AGENT_DONE,
} el_agent_phase;

#define EL_SECRET_SETTING "fingerprint of the secret"
#define EL_NUMERICS_SETTING "numerics"

/* A place for one worker after another. */
typedef struct {
    el_worker worker;
    int64_t failures;   /* in a row, with no new step in between */
    int64_t start_step; /* the node's highest step when the worker started */
    uint64_t restart_ms;
} el_worker_slot;

typedef struct {
    int64_t generation; /* of the last step */
    uint64_t step_ms;   /* when that was committed */
    uint64_t long_step_ms;
    uint64_t serviced_ms;
    bool was_paused; /* this process, since the turn before */
} el_hangs;

typedef struct {
    int lock;
    el_token run; /* the record's id as the folder notes it; 0 until it is claimed */
    enum { EL_FRESH_NO, EL_FRESH_ASKED, EL_FRESH_GRANTED } fresh;
    el_token ended_run;                         /* the record that --fresh is to replace */
    uint64_t expired_ms, followed_ms, check_ms; /* when these are due */
} el_folder;

struct el_agent {
    el_agent_options *options; /* only the job id ever changes */
    el_agent_phase phase;
    uint64_t now_ms;
    int signals;

    el_private_etcd private_etcd;
    el_etcd *etcd;
    el_rendezvous *rendezvous;
    el_heartbeats peers;
    el_folder folder;
    struct {
        uint64_t refresh_ms;
        bool forgotten; /* a step that it shows from now on is the next job's */
    } record;
    int name_claim;
    int name_slot; /* the next to try */
    el_event_log journal;
    el_hangs hangs;
    el_script script;

    el_node self; /* its workers point at `seats` */
    el_seat seats[EL_WORKER_LIMIT];
    el_worker_slot slots[EL_WORKER_LIMIT];
    el_token generation; /* the last that was adopted */
    bool seated;         /* in that generation */
    bool regrouping;     /* seated, but the workers may still be in an earlier one */
    uint64_t lost_ms;    /* the last long pause of this process, until the next generation */
    int64_t step;        /* of the state that the workers hold */
    int64_t micro_batches;
    double longest_save_s;
    /* When the first workers stop waiting for each other; 0 until one is ready. */
    uint64_t gathered_ms;
    uint64_t etcd_start_ms; /* when that is next due */
    uint64_t refused_ms;    /* since when etcd refuses this node, or 0 */
    struct {
        el_token generation;
        uint64_t since_ms; /* 0 once it has been reported, or superseded */
        char why[EL_REASON_BYTES / 2];
    } broken;

    struct {
        uint64_t since_ms; /* 0 while there is nothing to wait for */
        uint64_t remark_ms;
        uint64_t etcd_remark_ms;
        bool etcd_missed, spare;
    } patience;

    struct {
        el_server *server;
        json_t *speeds;                 /* a worker's last message of that type */
        uint64_t publish_ms, answer_ms; /* when these are due */
        uint64_t signposted;            /* a hash of the URLs */
        double start_time, unseated_time;
    } control;

    bool stopped; /* by elastic-ctl; it leaves as on a signal, but with another exit code */
    /* Set by the first reason to stop. */
    int exit_code;
    el_farewell farewell;
    uint64_t deadline_ms;
    double allowed_s; /* until that */
    el_ending ending;
    int signal_number;
    bool interrupted;
    struct {
        int64_t step;
        bool saved, with_group;
    } left;
};

/* hangs.c */
void el_hangs_note_step(el_hangs *hangs, int64_t generation, uint64_t now_ms);
/* How long a worker may be inactive. `timeout_s` is the option. */
uint64_t el_hangs_limit_ms(const el_hangs *hangs, double timeout_s, bool is_script);
void el_hangs_service(el_agent *agent);

/* agent.c */
/* `signals` is from el_signal_open. Returns the exit code. */
int el_agent_run(el_agent_options *options, int signals);
int64_t el_agent_lease_s(const el_agent_options *options);
/* A save has taken this long, which the grace time must allow for. */
void el_agent_note_save(el_agent *agent, double seconds);
/* Asks the workers to leave, and then exits with `exit_code`. `farewell` is for the other nodes,
 * and completes "node NAME ...". Only the first call counts. */
void el_agent_stop(el_agent *agent, int exit_code, el_farewell farewell);
/* Prints the error, and stops. */
void el_agent_fail(el_agent *agent, const el_error *err);
/* The job is over, as our worker or another node has found; `announce` tells the other nodes. */
void el_agent_end(el_agent *agent, const el_ending *ending, bool announce, bool already);

/* node.c */
el_status el_node_service(el_agent *agent, el_error *err);
/* The one that was given, or else the work folder's. */
el_status el_node_find_secret(const el_agent_options *options, el_secret *out, el_error *err);
/* Brings our key up to date with the workers. `news` may be NULL. */
void el_node_update(el_agent *agent, const char *news);

/* folder.c */
/* Takes the work folder for this job's checkpoints. That may need several calls. */
el_status el_folder_claim(el_agent *agent, const el_view *view, el_error *err);
bool el_folder_is_claimed(const el_agent *agent);
el_status el_folder_service(el_agent *agent, const el_view *view, el_error *err);
void el_folder_release(el_agent *agent);

/* record.c */
/* Makes sure that there is a record, and that it knows of this node's checkpoints. */
el_status el_record_service(el_agent *agent, const el_view *view, el_error *err);
el_status el_record_start_over(el_agent *agent, el_error *err);
void el_record_stop(const el_agent *agent);
/* Puts back a stop that etcd has lost. *out_pending until the view shows it. */
el_status el_record_recall_stop(el_agent *agent, const el_view *view, bool *out_pending,
                                el_error *err);

/* crew.c */
void el_workers_service(el_agent *agent);
el_status el_workers_start(el_agent *agent, size_t local_rank, const el_spawn_options *command,
                           el_error *err);
/* What nodes must agree on, short of their workers' settings. NULL if out of memory. */
json_t *el_workers_settings(const el_agent *agent, const el_secret *secret);
/* Adds the ways out to a message that lists how two nodes' settings differ. */
void el_workers_advise(el_error *err, const json_t *ours, const json_t *theirs);
void el_workers_offer(el_agent *agent, const el_generation *generation);
/* Kills the workers that have nothing to finish or to hand over, and may ask the rest to leave. */
void el_workers_dismiss(el_agent *agent, bool ask_to_leave);
/* Gives up the seat of a worker that is no longer ready. `how` completes "it ...". */
void el_workers_announce_loss(el_agent *agent, el_change_kind kind, const char *how);
void el_workers_kill(el_agent *agent);
bool el_workers_running(const el_agent *agent);

/* control.c */
el_status el_control_init(el_agent *agent, el_error *err);
void el_control_deinit(el_agent *agent);
/* Comes before the node enters the job, as one that is stopped must not. */
void el_control_obey(el_agent *agent, const el_view *view);
void el_control_stop(el_agent *agent);
/* Whether the job is stopped, and this node must stay until others have saved it. */
bool el_control_awaits_save(const el_agent *agent);
el_status el_control_service(el_agent *agent, el_error *err);

/* patience.c */
void el_patience_service(el_agent *agent);

#endif

/* All that is known of a run: what its nodes logged, and what was done to them. It does no I/O, so
 * whatever is computed from a trace can be tested with a made-up one.
 *
 * Each node's events must arrive in order. Those of different nodes may interleave in any way. */
#ifndef EL_CHAOS_TRACE_TRACE_H
#define EL_CHAOS_TRACE_TRACE_H

#include <jansson.h>

#include "chaos/trace/fault.h"
#include "chaos/trace/usage.h"

enum {
    EL_TRACE_NODE_LIMIT = 256,
    EL_TRACE_WORKER_LIMIT = 64, /* on a node */
    EL_NODE_NAME_BYTES = 32,
    EL_DIGEST_TEXT_BYTES = 80,
    EL_NOTICE_BYTES = 512,
};

/* One life of an agent. A replacement is another node, with another name. */
typedef struct {
    char name[EL_NODE_NAME_BYTES];
    int64_t first_generation;             /* the first that seated it, or 0 */
    bool killed;                          /* by us */
    bool drained;                         /* killed, but gently: it should leave in good order */
    double first_time, last_time;         /* of its events; 0 without any */
    pid_t workers[EL_TRACE_WORKER_LIMIT]; /* by local rank: the last that started, or 0 */
    size_t workers_started;
    size_t last_step; /* 1 + the index of that record, or 0 */
    bool quarantined; /* ever */
    bool exited;
    int wait_status;
    char digest[EL_DIGEST_TEXT_BYTES]; /* of its final weights, or "" */
} el_trace_node;

typedef enum {
    EL_RECORD_STEP,
    EL_RECORD_CHECKPOINT_READ,
    EL_RECORD_WORKER_STARTED,
    EL_RECORD_WORKER_EXITED,
} el_trace_record_kind;

/* One event of one node. Fields that the event lacks are zero. */
typedef struct {
    el_trace_record_kind kind;
    size_t node;
    double time;
    int64_t step, generation;
    double loss;
    pid_t pid;
    size_t earlier_step; /* its node's `last_step` before this record */
} el_trace_record;

typedef enum {
    EL_NOTICE_GENERATION, /* a waiting one too */
    EL_NOTICE_CHECKPOINT,
    EL_NOTICE_SAVE_FAILED,
    EL_NOTICE_STRAGGLER,
    EL_NOTICE_CAUGHT_UP,
    EL_NOTICE_CORRUPTION,
    EL_NOTICE_QUARANTINED,
} el_notice_kind;

/* Something that the job has noticed. A generation, a checkpoint or a quarantine is there once,
 * however many nodes log it. */
typedef struct {
    el_notice_kind kind;
    double time;
    int64_t step, generation;
    char subject[EL_NODE_NAME_BYTES]; /* the node that it is about, or "" */
    char text[EL_NOTICE_BYTES];
    el_changes changes;    /* of a generation */
    size_t catch_up_steps; /* that it committed while some rank was a learner */
} el_notice;

/* A step of a generation, as the whole group committed it. */
typedef struct {
    int64_t generation, step;
    double time; /* when the first node logged it */
    double loss;
    bool epoch_end;   /* an evaluation follows */
    size_t witnesses; /* how many nodes logged it */
} el_trace_commit;

typedef struct {
    int64_t generation, world;
    size_t members[EL_TRACE_NODE_LIMIT]; /* nodes, in the order of their ranks */
    size_t member_count;
} el_trace_group;

/* Zero is an empty trace. A node is known by its index in `nodes`. */
typedef struct {
    el_trace_node *nodes;
    el_trace_record *records;
    el_trace_commit *commits; /* ordered by generation, then step */
    el_fault *faults;         /* ordered by time */
    el_notice *notices;       /* in the order in which they were read */
    el_usage_sample *samples; /* of the survivor */
    size_t node_count, record_count, commit_count, fault_count, notice_count, sample_count;
    size_t save_count;         /* checkpoints among the notices */
    int64_t saved_step;        /* of the last of them */
    int64_t newest_generation; /* which may be a waiting one */
    el_trace_group seating;    /* of the newest generation that trains */
    int64_t total_steps;
    bool has_losses;
    int64_t evaluated_step; /* of the newest evaluation, or 0 */
    double top1;
} el_trace;

void el_trace_deinit(el_trace *trace);

el_status el_trace_add_node(el_trace *trace, const char *name, el_error *err);
/* Takes in one line of a node's events file. Events of other kinds are ignored. */
el_status el_trace_add_event(el_trace *trace, size_t node, const json_t *event, el_error *err);
el_status el_trace_add_fault(el_trace *trace, const el_fault *fault, el_error *err);
el_status el_trace_add_sample(el_trace *trace, const el_usage_sample *sample, el_error *err);

bool el_trace_node_is_live(const el_trace_node *node);
/* Whether the node ended badly, and not by our hand. */
bool el_trace_node_has_failed(const el_trace_node *node);
/* Whether a node that was told to leave has yet to exit, or one in quarantine to be told. */
bool el_trace_has_leavers(const el_trace *trace);
size_t el_trace_live_nodes(const el_trace *trace);
/* Whether the job's last step had been committed at that time. */
bool el_trace_ended_by(const el_trace *trace, double time);
/* Whether the newest generation has named this node as slow, and not taken that back. */
bool el_trace_is_straggling(const el_trace *trace, const char *name);
/* How many steps that generation is known to have committed while some rank was a learner. */
size_t el_trace_catch_up_steps(const el_trace *trace, int64_t generation);
/* The victim's name, "all", "etcd" or "store". */
const char *el_trace_victim(const el_trace *trace, const el_fault *fault);
/* The process that last started as this worker, or 0. */
pid_t el_trace_worker(const el_trace *trace, size_t node, size_t local_rank);
/* Which live node has started this worker; false if none has said so yet. */
bool el_trace_find_worker(const el_trace *trace, pid_t worker, size_t *out_node);
/* The index of the first commit at or after this one; `commit_count` if there is none. */
size_t el_trace_find_commit(const el_trace *trace, int64_t generation, int64_t step);
/* A step of an undisturbed run, which commits each step once; NULL if it has no such step. */
const el_trace_commit *el_reference_step(const el_trace *reference, int64_t step);

#endif

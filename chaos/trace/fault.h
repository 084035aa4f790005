/* The kinds of fault, and the record of one that was injected. */
#ifndef EL_CHAOS_TRACE_FAULT_H
#define EL_CHAOS_TRACE_FAULT_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "common/base/error.h"
#include "common/base/fault_point.h"
#include "common/protocol/change.h"

typedef enum {
    EL_KILL_WORKER,
    EL_KILL_NODE,
    EL_JOIN_NODE,
    EL_KILL_ALL,
    EL_DRAIN,
    EL_FREEZE_NODE,
    EL_FREEZE_ALL,
    EL_HANG_WORKER,
    EL_STRAGGLER,
    EL_FLIP,
    EL_CRASH_STEP,
    EL_CRASH_EXCHANGE,
    EL_CRASH_RECOVERY,
    EL_CRASH_DONOR,
    EL_CRASH_LEARNER,
    EL_CRASH_SAVE,
    EL_DAMAGE_CHECKPOINT,
    EL_DISK_FULL,
    EL_FREEZE_STORE,
    EL_NO_MEMORY,
    EL_BLOCK_OUTPUT,
    EL_POISON_BATCH,
    EL_NAN_DEVICE,
    EL_WRONG_DEVICE,
    EL_WRONG_NEWCOMER,
    EL_FLAP_NODE,
    EL_ETCD_KILL_LEADER,
    EL_ETCD_PAUSE,
    EL_ETCD_RESTART_EMPTY,
    EL_CUT_PEERS,
    EL_CUT_ETCD,
    EL_CUT_BOTH,
    EL_CUT_ONE_WAY,
    EL_CUT_LINK,
} el_fault_kind;
enum { EL_FAULT_KINDS = EL_CUT_LINK + 1 };

/* What a kind does and needs. */
enum {
    EL_AT_WORKER = 1 << 0,   /* its victim is one worker, and not the whole node */
    EL_AT_ALL = 1 << 1,      /* it strikes every node */
    EL_AT_ETCD = 1 << 2,     /* it strikes no node */
    EL_AT_TWO = 1 << 3,      /* it involves a second node */
    EL_LETHAL = 1 << 4,      /* the victim's processes end */
    EL_LASTS = 1 << 5,       /* until it is healed */
    EL_STOPS_STEPS = 1 << 6, /* no step follows in the generation that it strikes */
    EL_NEEDS_SAVES = 1 << 7,
    EL_CUTS = 1 << 8,
    EL_AT_STORE = 1 << 9,     /* it strikes no node */
    EL_SPOILS = 1 << 10,      /* the job must find that the victim's state or gradients are wrong */
    EL_SICKENS = 1 << 11,     /* it counts toward the victim's quarantine */
    EL_IN_CATCH_UP = 1 << 12, /* a worker is killed first, so that its replacement is a learner */
    EL_NEEDS_BUCKETS = 1 << 13, /* the sums and the state must travel in several pieces */
};

/* How often a learner may be tried for again, after a replacement that got its state at once. */
enum { EL_MISS_LIMIT = 8 };

typedef struct {
    const char *name;
    unsigned traits;
    size_t least_nodes;
    el_change_kind blame;     /* what unseats the victim; EL_CHANGE_NONE if it stays */
    const char *point_prefix; /* of the fault points at which it can strike, or NULL */
} el_fault_class;

typedef struct {
    bool has[EL_FAULT_KINDS];
    bool optional[EL_FAULT_KINDS];  /* it came with "all", and is left out if it is impossible */
    int64_t rarity[EL_FAULT_KINDS]; /* it comes in one round of this many; 0 is every round */
    bool has_point[EL_FAULT_KINDS];
    el_point point[EL_FAULT_KINDS];
} el_fault_set;

typedef struct {
    el_fault_kind kind;
    double time;        /* Unix seconds, like the time of an event */
    int64_t step;       /* the last one known to be committed by then */
    int64_t generation; /* the one that was training */
    int64_t world;      /* its number of workers */
    size_t node;        /* the victim, or the newcomer of a join */
    pid_t worker;       /* with EL_AT_WORKER */
    size_t peer;        /* with EL_AT_TWO, or the node of `peer_worker` */
    pid_t peer_worker;  /* killed to set the fault off, or its other victim; or 0 */
    el_point point;     /* with a `point_prefix` */
    pid_t missed_workers[EL_MISS_LIMIT]; /* earlier values of `peer_worker`, killed in vain */
    size_t misses;
    int64_t armed_generation; /* with EL_IN_CATCH_UP: the last before the learner's, or 0 */
    size_t nodes_before, nodes_after;
    size_t first_notice;          /* in the trace */
    bool pending;                 /* it has not been seen to land */
    bool outlasts_leases;         /* so etcd may drop any node */
    double healed_time, end_time; /* 0 until it is taken back, and until the job is whole again */
} el_fault;

const el_fault_class *el_fault_class_of(el_fault_kind kind);
const char *el_fault_name(el_fault_kind kind);
/* Whether the kind has all of these traits. */
bool el_fault_is(el_fault_kind kind, unsigned traits);
bool el_fault_strikes_one_node(el_fault_kind kind);
/* The fewest nodes on which the kind can be seen, in a job with that minimum. */
size_t el_fault_least_nodes(el_fault_kind kind, int64_t min_nodes);
/* Whether the kind takes its victim out of the job for good. */
bool el_fault_removes_node(el_fault_kind kind);
bool el_fault_has_point(el_fault_kind kind, el_point point);

/* These two fail with the nearest valid name. */
el_status el_fault_kind_parse(const char *name, el_fault_kind *out, el_error *err);
el_status el_fault_point_parse(el_fault_kind kind, const char *name, el_point *out, el_error *err);
/* Reads "all" and NAME[@POINT][/RARITY], separated by commas. */
el_status el_fault_set_parse(const char *list, el_fault_set *out, el_error *err);

/* Whether the fault left no worker whose state is believed, so that it survives only on disk. */
bool el_fault_left_no_holder(const el_fault *fault);
/* Whether the fault was aimed at this process, to end it or not. */
bool el_fault_names_worker(const el_fault *fault, pid_t worker);
/* How many of this node's workers the fault ended, for its agent to restart. */
size_t el_fault_ended_workers(const el_fault *fault, size_t node);

#endif

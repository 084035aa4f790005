/* One agent's part in the membership protocol, as a pure state machine: facts and the time go in,
 * and one action comes out. It has no sockets, clock or randomness of its own.
 *
 * It is driven by levels, not edges. An action that was lost, or whose outcome is unknown, needs no
 * bookkeeping: the next view shows whether it is still called for. Every write is conditional on
 * the view that it was decided from, so a stale agent changes nothing.
 *
 * A node that has died loses its key; if it is in fact healthy, it sees that and registers again. A
 * node that is only silent keeps its key, and draws a complaint; see blame.h. */
#ifndef EL_RENDEZVOUS_MEMBERSHIP_H
#define EL_RENDEZVOUS_MEMBERSHIP_H

#include "common/cli/options.h"
#include "rendezvous/view.h"

/* What this agent has found out about a node by watching it directly. */
typedef struct {
    el_token instance;
    int64_t created; /* with the instance, names one registration */
    enum {
        EL_PEER_UNKNOWN,
        EL_PEER_ALIVE, /* even if it has another secret */
        EL_PEER_SILENT,
        EL_PEER_GONE, /* its connection closed, or was refused */
    } state;
    char why[EL_REASON_BYTES / 2]; /* if silent or gone; completes "node NAME ..." */
} el_verdict;

enum { EL_NEIGHBOURS = 3, EL_WATCH_LIMIT = 32 };

typedef struct {
    const el_view *view;
    bool can_write;             /* the view is fresh, there is a lease, and no write is under way */
    const el_node *self;        /* what this node's key should say */
    const el_verdict *verdicts; /* EL_WATCH_LIMIT of them */
    const el_ending *ending;    /* what this node's workers know of the job's end */
    const el_farewell *farewell; /* NULL until the agent wants to go */
    uint64_t gather_ms;          /* how long a newcomer waits for another, below the maximum */
} el_facts;

typedef enum {
    EL_ACT_NONE,
    /* For etcd */
    EL_ACT_PUBLISH,    /* put our key, if it is as in the view: `node`, or absent if that is NULL */
    EL_ACT_REMOVE,     /* delete the key of `node`, which is dead because of `why`, or is ours */
    EL_ACT_PROPOSE,    /* swap in `generation`, which the caller must release */
    EL_ACT_RECORD_END, /* put our ending */
    /* For the agent */
    EL_ACT_ADOPT,          /* the view's generation is new */
    EL_ACT_END,            /* the view's ending is ours too */
    EL_ACT_EVICTED,        /* our key is gone because of `why`; we will register again */
    EL_ACT_NAME_TAKEN,     /* `node` has our name, and is alive */
    EL_ACT_OTHER_SETTINGS, /* `node` has the job's settings, which are not ours, and is alive */
    EL_ACT_GONE,           /* the farewell is complete */
    EL_ACT_OUT_OF_MEMORY,
} el_action_kind;

/* Pointers are into the facts. */
typedef struct {
    el_action_kind kind;
    const el_node *node;
    const char *why;
    el_generation generation;
} el_action;

/* Zero everything but the first two. */
typedef struct {
    el_range nodes;
    uint64_t seed; /* of the tokens that this agent proposes */

    bool started;
    el_token known_ending; /* the last that was seen, which may be an earlier run's */
    bool ended;
    bool agrees; /* with the job's settings, when those were last seen */
    el_token adopted;
    uint64_t proposals;
    bool registered;
    unsigned recent_evictions;
    uint64_t evicted_ms;
    bool survivor;
    uint64_t planned_changes; /* the view for which these were last worked out */
    bool change_wanted;
    el_token change_from;
    uint64_t change_wanted_ms, change_delay_ms;
    size_t change_world;
    uint64_t gather_delay_ms;
} el_membership;

/* Call it again after any action, and every 50 ms or so. */
el_action el_membership_step(el_membership *membership, const el_facts *facts, uint64_t now_ms);

/* What an EL_ACT_REMOVE writes about its node. */
el_farewell el_membership_farewell(const el_action *removal, const el_facts *facts);

/* Brings the complaints in `self` up to date, and what it says in its own defence. Returns whether
 * anything changed. */
bool el_membership_update_complaints(const el_membership *membership, const el_view *view,
                                     const el_verdict *verdicts, el_node *self);

/* Whether to tell the others that this node's workers lost their connections `waited_ms` ago.
 * Nearly always a death is the cause and a new generation is on its way; and one node's word is
 * enough. */
bool el_membership_should_report_break(const el_membership *membership, const el_view *view,
                                       const el_node *self, uint64_t waited_ms);

/* This agent's own key in the view, or NULL. */
const el_node *el_membership_own_key(const el_view *view, const el_node *self);
/* The nodes that this agent must watch: any that it would be refused for, its next neighbours by
 * seniority, those that it complains about, and those that its workers connect to. Returns how
 * many. */
size_t el_membership_watch_list(const el_view *view, const el_node *self,
                                const el_node *out[EL_WATCH_LIMIT]);

#endif

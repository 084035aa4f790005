/* A node's count of its own faults, and how long it stays out for them. Pure.
 *
 * The first fault is free. The second keeps the node out for `factor` times what that fault cost
 * the group, and each further one doubles the multiple, so the share of time that the group loses
 * is bounded whatever its timeouts are. After the sixth the node gives up.
 *
 * A fault in a step may be the step's doing. It is acted on at once, but is counted only when the
 * job has got past that step, and is taken back if every holder of the state is lost first.
 *
 * A node only asks to stay out. rendezvous/seating.h seats it all the same if the job needs it. */
#ifndef EL_AGENT_QUARANTINE_FAULTS_H
#define EL_AGENT_QUARANTINE_FAULTS_H

#include "common/protocol/generation.h"

enum { EL_FAULT_LIMIT = 6 };

typedef struct {
    enum {
        EL_FAULT_IN_STEP, /* a crash, a hang, a freeze or a cut link */
        EL_FAULT_CERTAIN, /* the same where no step can be to blame, as in a join */
        EL_FAULT_WRONG,   /* a device gave wrong results, which counts as two */
    } kind;
    uint64_t workers; /* a mask of local ranks; 0 for the node as a whole */
    int64_t step;     /* the last that the node knows to be committed */
    uint64_t lost_ms; /* the group's time, apart from regrouping */
    const char *what; /* completes "node NAME ..." */
} el_node_fault;

/* One time of staying out. Zero is none. */
typedef struct {
    uint64_t until_ms, length_ms;
    uint64_t sick, wrong; /* masks of local ranks; the second is part of the first */
    bool is_last;         /* the node gives up, once the job goes on without it */
    char reason[EL_REASON_BYTES / 2];
} el_quarantine_term;

/* Zero everything but the first. */
typedef struct {
    double factor; /* --quarantine; with 0 nothing is counted */

    int64_t count; /* without the one in doubt */
    uint64_t forget_ms;
    el_quarantine_term term;
    struct {
        bool open;
        int64_t step;
        el_quarantine_term before;
    } doubt;
    struct {
        uint64_t workers, until_ms; /* workers that fail together are one fault */
    } incident;
    uint64_t unneeded_ms; /* since when the job has gone on without the node; or 0 */
} el_fault_count;

typedef struct {
    int64_t step;   /* as in el_node_fault */
    bool no_holder; /* no worker of the job has its state any more */
    bool unneeded;  /* the job trains, and this node has no seat */
} el_fault_facts;

void el_faults_add(el_fault_count *faults, const el_node_fault *fault, uint64_t now_ms);
/* For each turn. Returns whether the node is to give up. */
bool el_faults_review(el_fault_count *faults, const el_fault_facts *facts, uint64_t now_ms);

/* The local ranks, of `worker_count`, that get no seat even if their node is needed: those whose
 * results were wrong, and other sick ones if the node has a sound one to offer. */
uint64_t el_faults_withheld(const el_fault_count *faults, size_t worker_count);

/* Whether a worker that ended so was killed from outside, which says nothing about its node. */
bool el_faults_is_outside_kill(int wait_status);

#endif

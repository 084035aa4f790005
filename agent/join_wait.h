/* An agent that is not training says what it is waiting for, and does not wait for ever. */
#ifndef EL_AGENT_JOIN_WAIT_H
#define EL_AGENT_JOIN_WAIT_H

#include "agent/local_node.h"
#include "agent/stop_reason.h"

/* Zero has not waited yet. */
typedef struct {
    uint64_t since_ms;                  /* 0 while there is nothing to wait for */
    uint64_t remark_ms, etcd_remark_ms; /* when these are due */
    bool etcd_missed;                   /* and that has been said */
    bool overdue;                       /* it has said why it stays beyond its timeout */
    bool spare;                         /* the job has all the nodes that it may have */
} el_join_wait;

typedef struct {
    const el_local_node *node;
    const el_rendezvous *rendezvous;
    bool registered;
    int64_t unsaved_step; /* as in el_worker_summary; the node does not give up while it has one */
    const char *quitter;  /* a member that gave up in a way that others are likely to, or NULL */
} el_join_facts;

/* For each turn until the agent stops. Sets *stop once it has waited for too long. */
void el_join_wait_service(el_join_wait *wait, const el_join_facts *facts, el_event_log *log,
                          uint64_t now_ms, el_stop_reason *stop);

#endif

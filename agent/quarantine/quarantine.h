/* Carries out what faults.h decides: puts it into this node's key, logs it, and keeps the count in
 * etcd, so that an agent which is started again on the same machine goes on with it. */
#ifndef EL_AGENT_QUARANTINE_H
#define EL_AGENT_QUARANTINE_H

#include "agent/supervise/supervisor.h"

/* Zero everything but the first two, which are borrowed. */
typedef struct {
    el_local_node *node;
    el_event_log *log;

    bool recalled;
    el_quarantine_term published;
    int64_t published_count;
    json_t *entry; /* what etcd should hold for this node, or NULL */
    json_t *noted; /* by node name, the id of the last quarantine that needs no more logging */
} el_quarantine;

void el_quarantine_deinit(el_quarantine *quarantine);

/* While the node is working, before each step of the membership protocol. `keeps_state` is the
 * supervisor's. Sets *stop if the node gives up. */
void el_quarantine_service(el_quarantine *quarantine, const el_worker_summary *workers,
                           bool keeps_state, el_moment now, el_stop_reason *stop);
/* After those steps, whose writes are more urgent. */
el_status el_quarantine_store(el_quarantine *quarantine, el_rendezvous *rendezvous, uint64_t now_ms,
                              el_error *err);

#endif

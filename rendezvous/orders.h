/* What passes between elastic-ctl and the agents. It all goes through etcd, so whoever can reach
 * that needs neither the job's secret nor a route to its nodes.
 *
 *   stop         every agent that sees it saves and exits, until it is deleted
 *   resumed      shows that a missing `stop` was deleted, and not lost with etcd's data
 *   orders/NAME  leased by one elastic-ctl: a node to drain, a step to save, or neither
 *   answer       one agent's account of the job's progress, written after any new order
 *
 * So a job that nobody asks writes nothing. Orders are levels: obeying one twice does no harm. */
#ifndef EL_RENDEZVOUS_ORDERS_H
#define EL_RENDEZVOUS_ORDERS_H

#include "rendezvous/view.h"

/* How the farewells of those who obey begin. The last is followed by the step, if it was saved. */
#define EL_DRAINED "was drained"
#define EL_STOPPED "was stopped"
#define EL_STOPPED_AND_SAVED EL_STOPPED ", and saved step "

/* Zero only asks for an answer. */
typedef struct {
    el_token drain;    /* the instance of the agent that is to leave */
    int64_t save_step; /* a checkpoint of this step or a later one is wanted */
    el_token save_id;  /* each new one is worth another try */
} el_order;

/* NULL if out of memory. */
json_t *el_order_to_json(el_order order);
/* All the orders together, as far as they concern the agent `instance`. */
el_order el_orders_for(const el_view *view, el_token instance);
/* Whether some order is newer than the answer. */
bool el_orders_are_unanswered(const el_view *view);

/* Of one of those keys: when it was last written, or 0 if it is absent; and its value, or NULL. */
int64_t el_orders_revision(const el_view *view, const char *key);
json_t *el_orders_value(const el_view *view, const char *key);

#endif

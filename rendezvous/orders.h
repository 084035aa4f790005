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

/* Zero only asks for an answer. */
typedef struct {
    el_token drain;    /* the instance of the agent that is to leave */
    int64_t save_step; /* a checkpoint of this step or a later one is wanted */
    el_token save_id;  /* each new one is worth another try */
} el_order;

/* What elastic-ctl steers by in an answer, whose other fields it only shows. The texts are as valid
 * as the answer. */
typedef struct {
    int64_t step;
    struct {
        int64_t step; /* 0 for none */
        const char *path;
    } saved;
    struct {
        int64_t step;
        double time; /* Unix time; 0 for none */
        const char *reason;
    } failed_save;
} el_answer;

/* The key `run`. Zero is none. */
typedef struct {
    el_token id;
    int64_t saved_step; /* this step or a later one */
    int64_t request;    /* of the --fresh that began it, or 0 */
} el_run_record;

/* These give NULL if out of memory. A mark is the value of `stop` or `resumed`. */
json_t *el_order_to_json(el_order order);
json_t *el_mark_to_json(double unix_time);
json_t *el_run_record_to_json(el_run_record record);

el_answer el_answer_from_json(const json_t *answer);
el_run_record el_run_record_of(const el_view *view);

bool el_orders_say_stop(const el_view *view);
/* All the orders together, as far as they concern the agent `instance`. */
el_order el_orders_for(const el_view *view, el_token instance);
/* Whether some order is newer than the answer. */
bool el_orders_are_unanswered(const el_view *view);

/* Of one of those keys: when it was last written, or 0 if it is absent; and its value, or NULL. */
int64_t el_orders_revision(const el_view *view, const char *key);
json_t *el_orders_value(const el_view *view, const char *key);

#endif

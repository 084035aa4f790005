/* What this node tells those who watch the job: the server behind --http, and the answers that
 * elastic-ctl asks for through etcd. */
#ifndef EL_AGENT_STATUS_FEED_H
#define EL_AGENT_STATUS_FEED_H

#include "agent/local_node.h"
#include "agent/monitor/server.h"

typedef struct {
    el_server *server;              /* NULL without --http */
    uint64_t publish_ms, answer_ms; /* when these are due */
    double start_time, unseated_time;
} el_status_feed;

typedef struct {
    const el_local_node *node;
    const el_event_log *log;
    bool working;
    bool ready;            /* for /readyz: it trains, or stands by as a spare */
    bool sees_steps;       /* its workers report their steps and saves */
    int64_t micro_batches; /* of one step, or 0 */
    json_t *speeds;        /* may be NULL */
} el_status_facts;

/* el_status_feed_deinit must follow even if this fails. */
el_status el_status_feed_init(el_status_feed *feed, const el_agent_options *options, el_error *err);
void el_status_feed_deinit(el_status_feed *feed);
el_status el_status_feed_service(el_status_feed *feed, const el_status_facts *facts,
                                 el_rendezvous *rendezvous, uint64_t now_ms, el_error *err);

#endif

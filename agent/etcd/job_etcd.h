/* This agent's way to its job's keys: the client, the server if that is ours to start, and the
 * rendezvous under the job's id.
 *
 * A script's launch for one node goes by a random id, so that it runs whatever else shares its
 * etcd. But etcd must remember checkpoints and a stop under the id that later runs will have, so a
 * script that turns out to use libelastic moves to that. */
#ifndef EL_AGENT_JOB_ETCD_H
#define EL_AGENT_JOB_ETCD_H

#include "agent/etcd/private_etcd.h"
#include "agent/options.h"
#include "common/base/errand.h"
#include "rendezvous/rendezvous.h"

typedef struct {
    el_agent_options *options; /* only the job id is ever changed */
    el_private_etcd server;
    uint64_t start_ms; /* when the server may next be started */
    el_errand *errand; /* that starts or closes it, or NULL */
    el_etcd *client;
    uint64_t refused_ms;                  /* since when etcd refuses this node, or 0 */
    el_rendezvous *rendezvous;            /* another one after the move */
    el_rendezvous *next_job, *former_job; /* before and after the move; or NULL */
} el_job_etcd;

/* Cannot fail, and makes el_job_etcd_deinit safe. */
void el_job_etcd_init(el_job_etcd *etcd, el_agent_options *options);
/* Does not wait for an answer. */
el_status el_job_etcd_connect(el_job_etcd *etcd, el_error *err);
void el_job_etcd_deinit(el_job_etcd *etcd);

/* Takes in etcd's replies, and keeps our server running. Until the node has `entered`, a server
 * that does not start is an error. `uses_folder`: it has claimed its work folder. */
el_status el_job_etcd_service(el_job_etcd *etcd, bool entered, bool uses_folder, uint64_t now_ms,
                              el_error *err);
/* NULL until etcd has answered for every id that the job may have. */
const el_view *el_job_etcd_view(const el_job_etcd *etcd);
/* For each turn until the node has registered: fails if etcd refuses it. */
el_status el_job_etcd_check_access(el_job_etcd *etcd, uint64_t now_ms, el_error *err);

/* Moves to the usual id, and returns whether the job had another. Views from before are not to be
 * used after that. */
bool el_job_etcd_take_usual_id(el_job_etcd *etcd);
/* A private etcd may come back at another one. */
const char *el_job_etcd_urls(const el_job_etcd *etcd);

#endif

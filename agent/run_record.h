/* What must outlast all nodes. etcd and the work folder each remember something for the other:
 * etcd that the job has checkpoints, in case the disks are empty, and the folder that the job is
 * stopped, in case etcd is. */
#ifndef EL_AGENT_RUN_RECORD_H
#define EL_AGENT_RUN_RECORD_H

#include "agent/options.h"
#include "rendezvous/rendezvous.h"

/* Zero everything but the first. */
typedef struct {
    const el_agent_options *options;
    uint64_t refresh_ms;
    bool forgotten; /* a step that the record shows from now on is the next job's */
} el_run_recorder;

typedef struct {
    int64_t durable_step; /* the highest that this node knows to have been saved */
    el_token folder_run;  /* the id that the work folder notes */
    bool leads;           /* this node has rank 0 */
    bool stopping;
    bool finished; /* as a member */
} el_run_facts;

/* Makes sure that there is a record, and that it knows of this node's checkpoints. All functions
 * that write need a view, and only a later one shows whether they have succeeded. */
el_status el_run_recorder_service(el_run_recorder *recorder, const el_run_facts *facts,
                                  el_rendezvous *rendezvous, uint64_t now_ms, el_error *err);
el_status el_run_record_start_over(const el_agent_options *options, el_rendezvous *rendezvous,
                                   uint64_t now_ms, el_error *err);

/* Puts back a stop that etcd has lost. *out_pending until the view shows it. */
el_status el_run_record_recall_stop(const el_agent_options *options, el_rendezvous *rendezvous,
                                    uint64_t now_ms, bool *out_pending, el_error *err);

#endif

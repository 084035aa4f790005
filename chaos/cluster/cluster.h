/* A job on real processes: an etcd and any number of agents, on loopback or on a private network.
 * It keeps a trace of what they log. */
#ifndef EL_CHAOS_CLUSTER_CLUSTER_H
#define EL_CHAOS_CLUSTER_CLUSTER_H

#include "chaos/cluster/children.h"
#include "chaos/cluster/console_pipe.h"
#include "chaos/cluster/etcd_ensemble.h"
#include "chaos/cluster/namespaces.h"
#include "chaos/settings.h"
#include "chaos/trace/event_tail.h"

typedef struct {
    pid_t pid;           /* 0 once collected */
    size_t host;         /* in the network */
    size_t number, life; /* as in "node-3", whose replacements are "node-3-2" and so on */
    el_event_tail tail;
    el_console_pipe console; /* only if block-output is asked for */
} el_agent_process;

typedef struct {
    const el_chaos_settings *settings;
    el_trace *trace;
    el_namespaces *network; /* NULL unless a cut is asked for */
    el_ensemble etcd;
    el_path fault_dir;
    el_agent_process *agents; /* by the index of their node in the trace */
    size_t agent_count, last_number;
    bool has_survivor;
} el_cluster;

/* Starts etcd, waits for it, and starts the first agents. `trace` must be empty. It and
 * `settings` stay borrowed. */
el_status el_cluster_create(const el_chaos_settings *settings, el_children *children,
                            el_trace *trace, el_cluster **out, el_error *err);
/* Kills etcd and any agents that still run. The trace shows those as still live. */
void el_cluster_destroy(el_cluster *cluster);

/* Brings the trace up to date, without blocking. Fails if etcd or an agent has failed. */
el_status el_cluster_update(el_cluster *cluster, el_error *err);
el_status el_cluster_start_agents(el_cluster *cluster, size_t count, el_error *err);
/* Tells that agent to leave, and starts another with its number. */
el_status el_cluster_replace_agent(el_cluster *cluster, size_t node, el_error *err);
/* The newest node with that number, which must have been given out. */
size_t el_cluster_node_numbered(const el_cluster *cluster, size_t number);
/* With --survivor, the last agent of each start is never quarantined, until this has returned one.
 * It is the youngest, so that rank 0 is fair game for as long as possible. */
size_t el_cluster_choose_survivor(el_cluster *cluster);
/* Lets the workers compute up to this step, which is 0 at first. See el_fault_gate. */
el_status el_cluster_set_gate(const el_cluster *cluster, int64_t last_step, el_error *err);
/* A worker's id comes from a log, so this makes sure of it before anything is sent there. */
el_status el_cluster_find_worker(const el_cluster *cluster, size_t node, size_t local_rank,
                                 pid_t *out, el_error *err);

#endif

/* Does a fault to a cluster, sees it land, and takes it back. */
#ifndef EL_CHAOS_INJECT_INJECTION_H
#define EL_CHAOS_INJECT_INJECTION_H

#include "chaos/cluster/cluster.h"
#include "chaos/inject/planner.h"

/* The fault that is under way, which is the last of the cluster's trace. */
typedef struct {
    el_cluster *cluster;
    el_fault_plan plan;
    size_t spared;                     /* a node whose processes must live, or SIZE_MAX */
    el_path damaged;                   /* the checkpoint of damage-checkpoint */
    size_t armed_saves, armed_commits; /* the trace's counts when this victim was armed */
    pid_t ordered_agent;               /* whose node has been given an order, or 0 */
    size_t victims_tried;
    int64_t killed_generation; /* in which a worker was last killed to make a learner */
    double tried_time;         /* when that was, or when the learner was let in; in Unix seconds */
} el_injection;

/* Whether the plan can be carried out now, given a whole and steady group. */
bool el_injection_is_ready(const el_injection *injection);
/* Carries out the plan and records the fault. Set the first three fields beforehand. */
el_status el_injection_begin(el_injection *injection, el_error *err);
/* Looks whether a pending fault has landed. */
el_status el_injection_watch(el_injection *injection, el_error *err);
/* Ends a fault that lasts, and disarms one that is pending. */
el_status el_injection_heal(el_injection *injection, el_error *err);

#endif

/* A series of faults from a file. All that can be checked before the run is: the names of the nodes
 * that will be alive at each point follow from the faults before it. */
#ifndef EL_CHAOS_INJECT_SCENARIO_H
#define EL_CHAOS_INJECT_SCENARIO_H

#include "chaos/inject/planner.h"

typedef struct {
    el_fault_plan *plans;
    size_t count;
} el_scenario;

typedef struct {
    el_range nodes;
    size_t start_nodes, workers_per_node;
    uint64_t seed; /* for the delays, and the points that are not named */
} el_scenario_limits;

el_status el_scenario_load(const char *path, const el_scenario_limits *limits, el_scenario *out,
                           el_error *err);
void el_scenario_deinit(el_scenario *scenario);

#endif

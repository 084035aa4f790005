/* The supervisor of a plain program. All of the job's workers are stopped for each generation and
 * started again; relaunch_protocol.h has how the nodes agree on that. */
#ifndef EL_AGENT_RELAUNCH_H
#define EL_AGENT_RELAUNCH_H

#include "agent/supervise/attempt.h"
#include "agent/supervise/supervisor.h"

typedef struct {
    const el_agent_options *options;
    el_workers *workers;
    el_local_node *node;

    el_relaunch_notes notes; /* as in the node's key */
    el_attempt attempt;
    uint64_t remark_ms;         /* when a wait is next worth a message */
    bool runs_elsewhere;        /* a member of the last generation has this node's command */
    int64_t failures, restarts; /* that were this node's fault: in a row, and in all */
} el_relaunch;

extern const el_supervisor_ops el_relaunch_ops;

/* Borrows both. */
void el_relaunch_init(el_relaunch *relaunch, el_workers *workers, el_local_node *node);
void el_relaunch_deinit(el_relaunch *relaunch);

/* Before the node registers: takes the workers, and describes the program in the node's key. */
el_status el_relaunch_claim(el_relaunch *relaunch, el_error *err);
/* Whether the workers have been told to stop. What they say then does not count. */
bool el_relaunch_has_signalled(const el_relaunch *relaunch);
/* Undoes the claim, and gives up the seats. Workers go on running unless they were told to stop. */
void el_relaunch_unclaim(el_relaunch *relaunch);

#endif

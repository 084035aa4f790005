/* Takes the place of agent/deadlock.c in the planted simulators. The watch would get a job out of
 * several of their bugs, and so hide whether the seeds reach them. */
#include <string.h>

#include "agent/deadlock.h"

void el_deadlock_init(el_deadlock_watch *watch, const el_agent_options *options)
{
}

void el_deadlock_hear(el_deadlock_watch *watch, size_t local_rank, el_token worker,
                      const el_worker_message *message, uint64_t now_ms)
{
}

el_status el_deadlock_service(el_deadlock_watch *watch, const el_deadlock_facts *facts,
                              el_local_node *node, el_turn turn, el_token aborts[EL_WORKER_LIMIT],
                              el_error *err)
{
    memset(aborts, 0, EL_WORKER_LIMIT * sizeof *aborts);
    return EL_OK;
}

/* The agent: one thread and one loop, which never waits for a worker, a peer, etcd or a file.
 * The loop is the only place that sees all of the parts, and no part calls it.
 *
 *   lifecycle    when to stop, and why (pure)      supervise/   the workers, and their hangs
 *   local_node   this node's key and its seat      process/     starting and sweeping up
 *   heartbeats   watching other agents             etcd/        reaching it, or serving it
 *   join_wait    long waits, and their limit       status_feed  --http, and answers to ctl
 *   work_folder  errands to it, from folder/       monitor/     what those show
 *   run_record   what outlasts all nodes           torchrun/    that launcher's options
 *   event_log    the events file                   ctl/         elastic-ctl
 *   quarantine/  keeping a sick node out           deadlock     workers that wait in vain */
#ifndef EL_AGENT_AGENT_H
#define EL_AGENT_AGENT_H

#include "agent/options.h"

/* `signals` is from el_signal_open. Returns the exit code. */
int el_agent_run(el_agent_options *options, int signals);

#endif

/* The last resort for a signal that the agent does not get round to. Before it has peers or
 * workers, the agent reads files and waits for the trainer's check, and any of that may hang. */
#ifndef EL_AGENT_WATCHDOG_H
#define EL_AGENT_WATCHDOG_H

#include "agent/options.h"

/* From now on the process exits with 75 if one of its signals to leave stays pending for --grace.
 * They must be blocked already. */
el_status el_watchdog_start(const el_agent_options *options, el_error *err);

#endif

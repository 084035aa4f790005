/* The disturbed run: joins the planner and the pacer, which are pure, to a cluster and a clock. */
#ifndef EL_CHAOS_CAMPAIGN_H
#define EL_CHAOS_CAMPAIGN_H

#include "chaos/cluster/children.h"
#include "chaos/settings.h"
#include "chaos/trace/trace.h"

/* Fills the empty `trace`, and prints each fault as the job recovers from it. Returns once all
 * agents have exited, or fails if the run has to be cut short. Either way they and etcd are gone.
 */
el_status el_campaign_run(const el_chaos_settings *settings, el_children *children,
                          const el_trace *reference, el_trace *trace, el_error *err);

#endif

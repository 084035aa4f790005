/* Who should train together: a pure function of the view, so every agent comes to the same answer.
 *
 * Holders of state are seated first, then present members, then the rest by seniority. So a
 * generation never drops the last holder, and a newcomer never displaces a member. Nodes that
 * blame.h bars get no seat. One in quarantine gets a seat only while the job needs it: as its last
 * holder, or to reach the minimum. */
#ifndef EL_RENDEZVOUS_SEATING_H
#define EL_RENDEZVOUS_SEATING_H

#include "common/cli/options.h"
#include "rendezvous/view.h"

/* The node whose settings are the job's: the oldest member, else the oldest holder of state, else
 * the oldest that has any. Provisional settings do not count once they are overruled. */
const el_node *el_seating_authority(const el_view *view);
bool el_seating_any_provisional(const el_view *view);
bool el_seating_any_overrules(const el_view *view);
/* The nodes that could be seated: those with a ready worker and the job's settings, unless barred.
 */
size_t el_seating_ready_nodes(const el_view *view);

/* Whether this node of the view is barred; if so `why` completes "node NAME ...". */
bool el_seating_bars(const el_view *view, const el_node *node, char why[EL_REASON_BYTES / 2]);
/* Whether some member is barred. */
bool el_seating_bars_a_member(const el_view *view);

/* Whether some node held a later step than this one when it last had no seat. Members' steps are
 * not in etcd, so it is they who must notice: one that is outdated stops claiming to hold state,
 * and that seats the other. */
bool el_seating_outdated(const el_view *view, int64_t step);

/* Whether `next` can wait: no member that is still there has lost a peer or a worker. */
bool el_seating_only_grows(const el_view *view, const el_generation *next);

/* The generation that should follow the view's, with its number and reason but no token; or a world
 * of 0 if the present one stands, or if none can be formed. False if out of memory. */
bool el_seating_plan(const el_view *view, el_range nodes, el_generation *out);

#endif

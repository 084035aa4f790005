/* Arms the fault points of a cluster's processes, and learns which of them a fault has struck. The
 * files are described in common/base/fault_point.h.
 *
 * An order is addressed to a worker, to an agent along with all its workers, or to EL_TO_ALL. */
#ifndef EL_CHAOS_INJECT_ORDERS_H
#define EL_CHAOS_INJECT_ORDERS_H

#include "chaos/cluster/cluster.h"

enum { EL_TO_ALL = -1 };

el_status el_order_give(const el_cluster *cluster, pid_t to, el_point point, const char *action,
                        el_error *err);
/* Of us and a worker, only one can remove an order, so *in_time is certain. It may be NULL. */
el_status el_order_withdraw(const el_cluster *cluster, pid_t to, bool *in_time, el_error *err);
bool el_order_stands(const el_cluster *cluster, pid_t to);

/* Forgets who has been struck, and which micro-batch was poisoned. */
el_status el_orders_forget(const el_cluster *cluster, el_error *err);
/* The process that was struck after `earlier` others; 0 if there is none yet. */
pid_t el_orders_struck(const el_cluster *cluster, size_t earlier);

#endif

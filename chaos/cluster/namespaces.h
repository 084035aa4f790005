/* A private network: one namespace for each host, on a bridge in a namespace of our own. None has a
 * name or a link to the machine's network, so the kernel removes them with their last process. */
#ifndef EL_CHAOS_CLUSTER_NAMESPACES_H
#define EL_CHAOS_CLUSTER_NAMESPACES_H

#include "chaos/trace/fault.h"
#include "common/base/process.h"

#define EL_BRIDGE_ADDRESS "10.77.0.1"

typedef struct el_namespaces el_namespaces;

/* Fails, saying why, unless such a network can be made here. Changes nothing. */
el_status el_namespaces_probe(el_error *err);
/* Moves this process into the bridge's namespace, for good. */
el_status el_namespaces_create(const char *log_path, el_namespaces **out, el_error *err);
void el_namespaces_destroy(el_namespaces *network);

/* Starts a program on a host, which is made if it is the first unused number. */
el_status el_namespaces_spawn(el_namespaces *network, size_t host, const el_spawn_options *options,
                              pid_t *out, el_error *err);
/* Drops the packets of a fault with EL_CUTS, without a word to either end. */
el_status el_namespaces_cut(el_namespaces *network, el_fault_kind kind, size_t host, size_t peer,
                            el_error *err);
el_status el_namespaces_reconnect(el_namespaces *network, size_t host, el_error *err);

#endif

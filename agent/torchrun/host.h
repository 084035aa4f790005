/* What a host name means on this machine. These may wait for a name server. */
#ifndef EL_AGENT_HOST_H
#define EL_AGENT_HOST_H

#include "common/base/net.h"

/* The name's first address that belongs to this machine, IPv4 before IPv6. */
bool el_host_local_address(const char *name, char out[EL_HOST_BYTES]);
/* Whether it is this machine's own name, with or without a domain. */
bool el_host_is_own_name(const char *name);
/* The address of the interface that has the default route, or else of any but loopback. */
bool el_host_outward_address(char out[EL_HOST_BYTES]);

#endif

/* --http: probes, metrics and the dashboard. It only ever reads.
 *
 * Each connection has a thread of its own and sees only what the agent last published. So no client
 * can hold up the agent, and a slow work folder cannot hold up a probe. */
#ifndef EL_MONITOR_SERVER_H
#define EL_MONITOR_SERVER_H

#include <jansson.h>

#include "agent/monitor/access.h"
#include "common/base/net.h"

typedef struct el_server el_server;

/* ADDR:PORT, where ADDR is an IP address, localhost, or nothing for all of IPv4. */
el_status el_server_parse_address(const char *text, el_address *out, el_error *err);
/* Says where it listens. Its threads inherit the caller's blocked signals. */
el_status el_server_start(const el_address *address, const el_http_access *access,
                          const char *work_dir, el_server **out, el_error *err);
/* Accepts NULL. */
void el_server_stop(el_server *server);

/* Takes over `status`, which has the agent's "self" and must never change again. The server is
 * healthy for as long as this is called often. */
void el_server_publish(el_server *server, json_t *status);

#endif

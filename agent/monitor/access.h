/* Who may see more of --http than its probes and metrics: a client on this machine, or one with
 * the token. The token has nothing to do with the job's secret, as it may cross a network. */
#ifndef EL_MONITOR_ACCESS_H
#define EL_MONITOR_ACCESS_H

#include "common/base/files.h"
#include "common/protocol/secret.h"

struct MHD_Connection;

typedef struct {
    bool has_token; /* otherwise only this machine is admitted */
    el_secret token;
    el_path token_path;
} el_http_access;

/* Without a `token_file`, the token is a random one in the work folder. `job_secret` is the one
 * that the user gave, or NULL. */
el_status el_http_access_init(el_http_access *out, const char *token_file, const char *work_dir,
                              const el_secret *job_secret, el_error *err);
/* The token comes as a bearer token, or as the password of any user, which a browser asks for. */
bool el_http_access_admits(const el_http_access *access, struct MHD_Connection *connection);
/* Whether a browser may be asked for the token: it has called its own machine, as through a
 * container's published port, or a proxy with TLS. Any other would send it across in clear. */
bool el_http_access_may_prompt(struct MHD_Connection *connection);

#endif

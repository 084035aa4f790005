/* When the etcd that an agent hosts, for --rdzv-endpoint or --master-addr, is closed with the job's
 * secret: as soon as the job has one.
 *
 * A job file has one from the start, given or in the work folder. A script that was given none has
 * none while it may be a plain program, whose nodes share no folder. Once it turns out to use
 * libelastic, the host closes its etcd, and the other nodes follow when they are refused. */
#ifndef EL_AGENT_HOSTED_ETCD_H
#define EL_AGENT_HOSTED_ETCD_H

#include "agent/etcd/private_etcd.h"
#include "agent/options.h"

/* Before any etcd is started or called: sets `closed` and `secret`, if that is known by now. */
el_status el_hosted_etcd_init(el_private_etcd *server, const el_agent_options *options,
                              el_error *err);

/* The host closes its etcd; another node follows if the work folder has a secret by now. */
typedef enum { EL_CLOSING_NONE, EL_CLOSING_HOST, EL_CLOSING_GUEST } el_closing;

/* What is due. `uses_folder` is whether this node has claimed its work folder. */
el_closing el_hosted_etcd_closing(const el_private_etcd *server, const el_agent_options *options,
                                  el_etcd *client, bool uses_folder);
/* Does it, with files. Once `closed` is set, the client needs `secret` too. */
el_status el_hosted_etcd_close(el_private_etcd *server, const char *work_dir, el_closing closing,
                               el_error *err);

#endif

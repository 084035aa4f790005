/* The etcd that agents share when they have one work folder and one machine, and no --etcd.
 *
 * It belongs to no agent, but to a detached daemon, which starts it empty and stops it once the
 * last agent's flock is gone. Any agent starts a daemon when it finds none. Its data and its
 * sockets are in a new folder under $TMPDIR that no other user can enter, and it has no TCP port.
 *
 * A *hosted* one is the same, but at an address that the command line names, and for other machines
 * too. It stays for as long as any node is registered in it; see also hosted_etcd.h. */
#ifndef EL_AGENT_PRIVATE_ETCD_H
#define EL_AGENT_PRIVATE_ETCD_H

#include "common/base/etcd_process.h"
#include "common/base/net.h"
#include "common/protocol/secret.h"

typedef struct {
    const char *work_dir; /* NULL if this agent is to start none */
    el_address hosted;    /* with a port of 0, it is private */
    bool closed;          /* a hosted one, with this secret */
    el_secret secret;
    int use_lock;           /* -1 until the first el_private_etcd_ensure */
    el_etcd_url url;        /* of the socket; a hosted one has only that folder */
    unsigned futile_starts; /* reset this whenever etcd answers */
} el_private_etcd;

/* Starts a daemon unless one is running, and sets `url`. Closes a hosted etcd that is still open
 * and should not be. Does not wait for etcd to serve. */
el_status el_private_etcd_ensure(el_private_etcd *etcd, el_error *err);
void el_private_etcd_release(el_private_etcd *etcd);

/* Whether the socket at that URL is in a folder of another user, who is then in *owner. */
bool el_private_etcd_is_foreign(const char *url, uid_t *owner);

#endif

/* The detached process that owns an etcd which agents have started; see private_etcd.h. It is this
 * program again, started as `elastic-agent --keep-etcd WORK_DIR FOLDER ADDRESS`. */
#ifndef EL_AGENT_ETCD_DAEMON_H
#define EL_AGENT_ETCD_DAEMON_H

#include "common/base/etcd_process.h"
#include "common/base/files.h"
#include "common/base/machine.h"

#define EL_ETCD_DAEMON_FLAG "--keep-etcd"
#define EL_ETCD_DAEMON_FOLDER_PREFIX "elastic-etcd-"

/* In its folder. etcd wants the name of a socket to look like HOST:PORT. */
#define EL_ETCD_DAEMON_SOCKET "client:0"
/* Once the first of these is there, a hosted etcd is closed: it starts again, with TLS. */
#define EL_ETCD_DAEMON_AUTHORITY "authority.pem"
#define EL_ETCD_DAEMON_IDENTITY "identity.pem"

typedef struct {
    const char *work_dir;
    const char *folder;  /* local, and this user's alone; the daemon removes it */
    const char *address; /* HOST:PORT for a hosted etcd, and "" for a private one */
} el_etcd_daemon;

typedef struct {
    char text[EL_HOST_NAME_BYTES + 48];
} el_etcd_daemon_file;

/* Of a file in WORK_DIR/.locks. It has the host's name, so that other hosts leave it alone. */
el_etcd_daemon_file el_etcd_daemon_name(const el_etcd_daemon *daemon, const char *purpose);
el_status el_etcd_daemon_path(el_path *out, const el_etcd_daemon *daemon, const char *purpose,
                              el_error *err);
/* Fills its file "url", which is open and locked. */
el_status el_etcd_daemon_write_url(const el_etcd_daemon *daemon, int url_file, el_etcd_url *out,
                                   el_error *err);

/* Detaches, and holds the lock that it was passed until its etcd has ended. */
el_status el_etcd_daemon_run(const el_etcd_daemon *daemon, el_error *err);

#endif

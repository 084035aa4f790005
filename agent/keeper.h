/* The detached process that owns an etcd which agents have started; see private_etcd.h. It is this
 * program again, started as `elastic-agent --keep-etcd WORK_DIR FOLDER ADDRESS`. */
#ifndef EL_AGENT_KEEPER_H
#define EL_AGENT_KEEPER_H

#include "common/base/files.h"
#include "common/base/machine.h"

#define EL_KEEPER_FLAG "--keep-etcd"
#define EL_KEEPER_FOLDER_PREFIX "elastic-etcd-"

/* In its folder. etcd wants the name of a socket to look like HOST:PORT. */
#define EL_KEEPER_SOCKET "client:0"
/* Once the first of these is there, a hosted etcd is closed: it starts again, with TLS. */
#define EL_KEEPER_AUTHORITY "authority.pem"
#define EL_KEEPER_IDENTITY "identity.pem"

typedef struct {
    const char *work_dir;
    const char *folder;  /* local, and this user's alone; the keeper removes it */
    const char *address; /* HOST:PORT for a hosted etcd, and "" for a private one */
} el_keeper;

typedef struct {
    char text[EL_HOST_NAME_BYTES + 48];
} el_keeper_file;

/* Of a file in WORK_DIR/.locks. It has the host's name, so that other hosts leave it alone. */
el_keeper_file el_keeper_name(const el_keeper *keeper, const char *purpose);
el_status el_keeper_path(el_path *out, const el_keeper *keeper, const char *purpose, el_error *err);

/* Detaches, and holds the lock that it was passed until its etcd has ended. */
el_status el_keeper_run(const el_keeper *keeper, el_error *err);

#endif

/* The job's etcd: one member or several, as children of this process. */
#ifndef EL_CHAOS_CLUSTER_ETCD_ENSEMBLE_H
#define EL_CHAOS_CLUSTER_ETCD_ENSEMBLE_H

#include <sys/types.h>

#include "common/base/net.h"

enum { EL_MEMBER_LIMIT = 5, EL_URLS_BYTES = 256 };

typedef struct {
    char name[16]; /* also of its log */
    pid_t pid;     /* 0 unless it runs */
    el_address client, peer;
} el_member;

typedef struct {
    const char *work_dir;
    el_member members[EL_MEMBER_LIMIT];
    size_t count;
    char urls[EL_URLS_BYTES]; /* for the agents */
} el_quorum;

/* Starts nothing. el_quorum_wipe accepts a zeroed quorum. */
el_status el_quorum_init(el_quorum *quorum, const char *work_dir, const char *host, size_t count,
                         el_error *err);
/* Starts each member that does not run, on the data that it has. */
el_status el_quorum_start(el_quorum *quorum, el_error *err);
/* Kills every member and removes their data. */
el_status el_quorum_wipe(el_quorum *quorum, el_error *err);
void el_member_kill(el_member *member);

/* The leader, once every running member follows one; otherwise NULL. Blocks while it asks them. */
el_member *el_quorum_leader(el_quorum *quorum);

#endif

/* The job's etcd: one member or several, as children of this process. */
#ifndef EL_CHAOS_CLUSTER_ETCD_ENSEMBLE_H
#define EL_CHAOS_CLUSTER_ETCD_ENSEMBLE_H

#include <sys/types.h>

#include "common/base/net.h"

enum { EL_ENSEMBLE_LIMIT = 5, EL_URLS_BYTES = 256 };

typedef struct {
    char name[16]; /* also of its log */
    pid_t pid;     /* 0 unless it runs */
    el_address client, peer;
} el_ensemble_member;

typedef struct {
    const char *work_dir;
    el_ensemble_member members[EL_ENSEMBLE_LIMIT];
    size_t count;
    char urls[EL_URLS_BYTES]; /* for the agents */
} el_ensemble;

/* Starts nothing. el_ensemble_wipe accepts a zeroed ensemble. */
el_status el_ensemble_init(el_ensemble *ensemble, const char *work_dir, const char *host,
                           size_t count, el_error *err);
/* Starts each member that does not run, on the data that it has. */
el_status el_ensemble_start(el_ensemble *ensemble, el_error *err);
/* Kills every member and removes their data. */
el_status el_ensemble_wipe(el_ensemble *ensemble, el_error *err);
void el_ensemble_member_kill(el_ensemble_member *member);

/* The leader, once every running member follows one; otherwise NULL. Blocks while it asks them. */
el_ensemble_member *el_ensemble_leader(el_ensemble *ensemble);

#endif

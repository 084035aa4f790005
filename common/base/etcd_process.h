/* Runs a throw-away etcd. */
#ifndef EL_COMMON_BASE_ETCD_PROCESS_H
#define EL_COMMON_BASE_ETCD_PROCESS_H

#include <stdbool.h>
#include <sys/types.h>

#include "common/base/error.h"

typedef struct {
    char text[256];
} el_etcd_url;

typedef struct {
    const char *name, *client_url, *peer_url;
    const char *cluster; /* NAME=PEER_URL of every member, separated by commas */
    const char *data_dir, *log_path;
    bool alone;
    const char *cluster_token; /* decides the cluster's id; may be NULL */
    /* With these PEM files, of an authority and of a certificate with its key, it serves only
     * clients that have a certificate from that authority. */
    const char *authority_path, *identity_path;
} el_etcd_member;

/* Fails, saying how to get it, unless the etcd program is in PATH. */
el_status el_etcd_check_installed(el_error *err);
/* A URL whose port is free just now. */
el_status el_etcd_pick_url(el_etcd_url *out, el_error *err);
/* Starts a child, on whatever data the member has. */
el_status el_etcd_spawn_member(const el_etcd_member *member, pid_t *out, el_error *err);
/* Empties `data_dir` and starts a lone member, which will soon serve `url`. */
el_status el_etcd_spawn(const char *url, const char *data_dir, const char *log_path, pid_t *out,
                        el_error *err);

#endif

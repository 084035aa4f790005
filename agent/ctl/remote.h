/* elastic-ctl's connection to a job: a view of its keys, and one order at a time. It is no node. */
#ifndef EL_CTL_REMOTE_H
#define EL_CTL_REMOTE_H

#include "agent/etcd/endpoint_file.h"
#include "rendezvous/orders.h"
#include "rendezvous/rendezvous.h"

/* What the user gave. The strings are NULL otherwise. */
typedef struct {
    const char *work_dir, *etcd, *job_id;
    el_etcd_access access;
    bool has_secret;
    el_secret secret; /* for an etcd that an agent hosts */
} el_target;

typedef struct {
    el_endpoint_file job;
    el_etcd *etcd;
    el_rendezvous *rendezvous;
    char order_key[32];
    const char *work_dir;
    uint64_t answered_ms; /* by etcd */
} el_remote;

/* Returns once there is a view. el_remote_close must follow even if this fails. With EL_IO, there
 * is no etcd to be reached, which for a private one means that the job is not running. */
el_status el_remote_open(el_remote *remote, const el_target *target, el_error *err);
/* Takes the order back. */
void el_remote_close(el_remote *remote);

/* Valid until the next of the calls below. */
const el_view *el_remote_view(const el_remote *remote);
/* Refuses what may be a mistyped job id. */
el_status el_remote_check_known(const el_remote *remote, el_error *err);
/* Whether it was a private etcd, and has gone with the last agent. */
bool el_remote_has_gone(const el_remote *remote);
/* Keeps the view up to date for a moment. */
el_status el_remote_turn(el_remote *remote, el_error *err);
/* Returns once etcd has done it. A NULL `value` deletes the key. */
el_status el_remote_set(el_remote *remote, const char *key, json_t *value, bool leased,
                        el_error *err);
/* Gives the order, which stands until the next, and waits for an agent's answer. *out is NULL if
 * none came within a few seconds, and otherwise is as valid as the view. */
el_status el_remote_ask(el_remote *remote, el_order order, json_t **out, el_error *err);

#endif

/* Drives the membership state machine against a real etcd: keeps a lease and a view of the job's
 * keys, and carries out the machine's writes, one at a time. An etcd that is away is no error; the
 * view just stays as it was. */
#ifndef EL_RENDEZVOUS_RENDEZVOUS_H
#define EL_RENDEZVOUS_RENDEZVOUS_H

#include "rendezvous/etcd.h"
#include "rendezvous/membership.h"

typedef struct el_rendezvous el_rendezvous;

/* Borrows `etcd`; it is the caller who calls el_etcd_wait. */
el_status el_rendezvous_create(el_etcd *etcd, const char *job_id, el_range nodes,
                               int64_t lease_seconds, el_rendezvous **out, el_error *err);
void el_rendezvous_destroy(el_rendezvous *rendezvous);

/* Takes in etcd's replies, and starts what is needed to keep the lease and the view. */
el_status el_rendezvous_exchange(el_rendezvous *rendezvous, uint64_t now_ms, el_error *err);

/* Steps the machine, filling in the view and `can_write`. Starts a write itself, and gives back
 * only actions for the agent, or EL_ACT_NONE. Needs a view. */
el_status el_rendezvous_step(el_rendezvous *rendezvous, el_facts facts, uint64_t now_ms,
                             el_action *out, el_error *err);

/* Whether the view is fresh, there is a lease, and no write is under way. */
bool el_rendezvous_can_write(const el_rendezvous *rendezvous, uint64_t now_ms);
/* Only then: starts to put one of the keys of orders.h, or to delete it if `value` is NULL. A later
 * view shows whether that worked. */
el_status el_rendezvous_set(el_rendezvous *rendezvous, const char *key, json_t *value, bool leased,
                            el_error *err);
/* Likewise, with no lease, and only if the key is still as in the view. */
el_status el_rendezvous_swap(el_rendezvous *rendezvous, const char *key, json_t *value,
                             el_error *err);

/* NULL until etcd has answered once. Valid until the next exchange. */
const el_view *el_rendezvous_view(const el_rendezvous *rendezvous);
const el_membership *el_rendezvous_membership(const el_rendezvous *rendezvous);
/* Why etcd cannot be used just now, or NULL. */
const char *el_rendezvous_trouble(const el_rendezvous *rendezvous);

/* Asks for a linearizable read. Once the ticket is served, the view is at least as new as etcd was
 * at the time of asking. */
uint64_t el_rendezvous_request_read(el_rendezvous *rendezvous);
bool el_rendezvous_served(const el_rendezvous *rendezvous, uint64_t ticket);

#endif

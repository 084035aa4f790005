/* Agents reduced to the facts that they give the membership machine, and an etcd reduced to one
 * view in memory. */
#ifndef EL_TESTS_ACTORS_H
#define EL_TESTS_ACTORS_H

#include "rendezvous/membership.h"
#include "support.h"

/* It points into itself, so it must not be moved. */
typedef struct {
    el_node self;
    el_seat workers[2];
    el_membership membership;
    el_verdict verdicts[EL_WATCH_LIMIT];
    el_ending ending;
    const el_farewell *farewell;
} actor;

/* An agent with one ready worker and the usual settings. */
void actor_init(actor *a, const char *name, el_range nodes);
void actor_deinit(actor *a);
void actor_change_settings(actor *a);
/* Replaces the worker by a new process. */
void actor_restart_worker(actor *a);
extern const el_farewell drained;

/* A verdict that `node` is alive, or else that it is gone because of `why`. */
el_verdict verdict_of(const el_node *node, const char *why);
el_facts actor_facts(const actor *a, const el_view *view);

/* Zero is an empty store. */
typedef struct {
    el_view view;
    int64_t revision;
} store;

/* Releases `value`. */
void store_put(store *s, const char *key, json_t *value);
void store_publish(store *s, const el_node *node);
/* Deletes a node's key; a NULL `why` stands for a lease that ran out. */
void store_remove(store *s, const char *name, const char *why);
void store_depart(store *s, const char *name, const el_farewell *farewell);
/* Carries out the action if it is a write, and releases it. */
void store_apply(store *s, const actor *a, el_action *action);

/* The nodes by rank, as in "a a b", with " (waiting)" below the minimum. */
void assert_seats(const el_generation *generation, const char *expected);

#endif

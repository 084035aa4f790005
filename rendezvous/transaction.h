/* The requests that a job sends to etcd, in the gateway's JSON. Each gives NULL if out of memory.
 */
#ifndef EL_RENDEZVOUS_TRANSACTION_H
#define EL_RENDEZVOUS_TRANSACTION_H

#include "rendezvous/membership.h"

/* "/elastic-train/JOB/" */
typedef struct {
    char text[EL_NAME_BYTES + 32];
} el_prefix;

/* These four end, whichever way they go, by reading all of the job's keys. So the reply to a
 * write is also the view in which to decide what comes next. */
json_t *el_transaction_read(const el_prefix *prefix);
json_t *el_transaction_write(const el_prefix *prefix, const el_action *action,
                             const el_facts *facts, int64_t lease);
/* Puts the key on no condition, or deletes it if `value` is NULL. A lease of 0 is none. */
json_t *el_transaction_set(const el_prefix *prefix, const char *name, json_t *value, int64_t lease);
/* Puts the key if its last change is still `revision`, which is 0 for a missing key. */
json_t *el_transaction_swap(const el_prefix *prefix, const char *name, json_t *value,
                            int64_t revision);
/* The keys in the reply to any of them. */
const json_t *el_transaction_keys(const json_t *reply);

json_t *el_watch_request(const el_prefix *prefix, int64_t start_revision);

#endif

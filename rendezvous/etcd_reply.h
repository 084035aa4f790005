/* What etcd's answers mean, in the shapes of 3.4 to 3.6, and what a person can do about them. */
#ifndef EL_RENDEZVOUS_ETCD_REPLY_H
#define EL_RENDEZVOUS_ETCD_REPLY_H

#include "rendezvous/etcd.h"

/* Whom a failure says no to, for as long as nobody changes the settings. */
typedef enum { EL_REFUSED_NOWHERE, EL_REFUSED_HERE, EL_REFUSED_EVERYWHERE } el_refusal;

typedef struct {
    int64_t code;       /* gRPC's, or 0 */
    bool wants_login;   /* nothing was done, and a new token may help */
    bool no_accounts;   /* a login failed because authentication is off */
    bool may_be_closed; /* see el_etcd_may_be_closed */
    el_refusal refusal;
    char why[EL_ETCD_WHY_BYTES];
} el_etcd_failure;

/* The reply inside one line of an answer, borrowed from it; or NULL, with `failure` filled in. */
json_t *el_etcd_unwrap(json_t *line, el_etcd_failure *failure);
/* For an answer with no JSON in it. `text` is how it begins. */
el_etcd_failure el_etcd_explain_text(long http_status, const char *text);

#endif

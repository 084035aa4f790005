/* The client's side of TLS and of logging in. Files are read when they are needed, so that they
 * can be renewed on disk. */
#ifndef EL_RENDEZVOUS_ETCD_ACCESS_H
#define EL_RENDEZVOUS_ETCD_ACCESS_H

#include <curl/curl.h>

#include "rendezvous/etcd_reply.h"

#define EL_ETCD_WANTS_SECRET                                                                       \
    "it is closed with a secret; give every node the same --secret-file or " EL_SECRET_VARIABLE

bool el_etcd_access_apply(const el_etcd_access *access, CURL *easy);
/* The body of auth/authenticate; NULL if out of memory. */
json_t *el_etcd_access_login(el_etcd_access *access);
/* For a call that libcurl could not complete. `detail` is its error buffer. */
el_etcd_failure el_etcd_explain_transport(const el_etcd_access *access, CURLcode outcome,
                                          const char *detail);

#endif

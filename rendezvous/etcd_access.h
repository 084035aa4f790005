/* The client's side of TLS and of logging in. Files are read when they are needed, so that they
 * can be renewed on disk. */
#ifndef EL_RENDEZVOUS_ETCD_ACCESS_H
#define EL_RENDEZVOUS_ETCD_ACCESS_H

#include <curl/curl.h>

#include "rendezvous/etcd_reply.h"

/* How a call has ended, below HTTP. */
typedef struct {
    CURLcode code;
    char detail[CURL_ERROR_SIZE]; /* only to be shown */
    uint8_t alert;                /* the fatal TLS alert that etcd sent, or 0 */
    bool keeps_hanging_up;        /* on plain HTTP */
} el_etcd_transport;

bool el_etcd_access_apply(const el_etcd_access *access, CURL *easy);
/* The body of auth/authenticate; NULL if out of memory. */
json_t *el_etcd_access_login(el_etcd_access *access);
/* Has libcurl fill in `detail` and `alert`, for as long as `easy` lives. */
bool el_etcd_transport_attach(el_etcd_transport *transport, CURL *easy);
/* For a call that libcurl could not complete. */
el_etcd_failure el_etcd_explain_transport(const el_etcd_access *access,
                                          const el_etcd_transport *transport);

#endif

/* Where etcd is: a list of URLs, or one Unix socket. */
#ifndef EL_RENDEZVOUS_ETCD_ENDPOINTS_H
#define EL_RENDEZVOUS_ETCD_ENDPOINTS_H

#include <sys/types.h>

#include "rendezvous/etcd.h"

enum { EL_ENDPOINT_LIMIT = 16, EL_ENDPOINT_BYTES = 256 };

/* Zero is an empty list. */
typedef struct {
    char urls[EL_ENDPOINT_LIMIT][EL_ENDPOINT_BYTES];
    bool refuses[EL_ENDPOINT_LIMIT];
    size_t count;
    /* A socket is reached through its open folder. So its path may be longer than a socket's
     * address, and nobody can put another folder in the place of one that has been removed. */
    bool has_folder;
    int folder;
    uid_t owner;
    char socket[64];
} el_endpoints;

/* URLs that are separated by commas; "http://" may be left out. Needs no el_endpoints_deinit. */
el_status el_endpoints_parse(el_endpoints *out, const char *urls, el_error *err);
/* The same, or a socket. It is no error if that is not there. */
el_status el_endpoints_init(el_endpoints *out, const char *urls, el_error *err);
void el_endpoints_deinit(el_endpoints *endpoints);

/* The path to connect to, or NULL for URLs. It leads nowhere if the socket's folder is gone, or is
 * another user's without `any_owner`. */
const char *el_endpoints_socket(const el_endpoints *endpoints, bool any_owner);
el_status el_endpoints_check_access(const el_endpoints *endpoints, const el_etcd_access *access,
                                    el_error *err);
/* Turns every http:// into https://, and forgets the refusals. */
void el_endpoints_use_tls(el_endpoints *endpoints);

/* Whether it is localhost or a loopback address, with or without brackets. Looks no name up. */
bool el_means_loopback(const char *host);

#endif

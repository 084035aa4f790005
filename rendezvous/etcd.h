/* A client for etcd's v3 JSON gateway that never blocks outside el_etcd_wait.
 *
 * Calls go to one endpoint until one fails there, and then to the next. A failed call is not
 * repeated here: a write may have happened all the same, and only the caller can tell. The one
 * exception is a call that etcd turned away for its token: the client logs in and sends it again.
 */
#ifndef EL_RENDEZVOUS_ETCD_H
#define EL_RENDEZVOUS_ETCD_H

#include <jansson.h>
#include <poll.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/cli/options.h"
#include "common/protocol/secret.h"

#define EL_ETCD_PASSWORD_VARIABLE "ELASTIC_ETCD_PASSWORD"
/* With a path, the one endpoint of an etcd on this machine. */
#define EL_ETCD_SOCKET_SCHEME "unix://"

enum { EL_ETCD_PASSWORD_BYTES = 1024, EL_ETCD_WHY_BYTES = 384 };

/* The strings are borrowed, and NULL if they were not given. */
typedef struct {
    const char *cacert, *cert, *key;
    const char *user, *password_file;
    char password[EL_ETCD_PASSWORD_BYTES];
    bool hosted;    /* by an agent, so its certificate proves the job's secret and names no host */
    bool any_owner; /* a socket may be in another user's folder */
} el_etcd_access;

enum { EL_ETCD_ACCESS_OPTIONS = 5 };
/* The options that fill in the strings. */
void el_etcd_access_list(el_option out[EL_ETCD_ACCESS_OPTIONS], el_etcd_access *access);
/* Checks the rest, and fills in the password from its file or from the environment, where it is
 * then no more. */
el_status el_etcd_access_prepare(el_etcd_access *access, el_error *err);

typedef struct el_etcd el_etcd;
typedef struct el_etcd_call el_etcd_call;

/* Checks a list of URLs that are separated by commas; "http://" may be left out. */
el_status el_etcd_check_endpoints(const char *urls, el_error *err);
el_status el_etcd_create(const char *urls, el_etcd **out, el_error *err);
/* Destroy its calls first. */
void el_etcd_destroy(el_etcd *etcd);
el_status el_etcd_set_endpoints(el_etcd *etcd, const char *urls, el_error *err);
/* Before the first call. Fails if an endpoint would ignore the certificates, or if the password
 * would reach another machine in clear. */
el_status el_etcd_set_access(el_etcd *etcd, const el_etcd_access *access, el_error *err);
/* From now on speaks TLS to a hosted etcd, with certificates that are made from the secret. */
el_status el_etcd_use_secret(el_etcd *etcd, const el_secret *secret, el_error *err);
/* Why etcd turns us away in a way that waiting does not mend, or NULL. */
const char *el_etcd_refusal(const el_etcd *etcd);
/* Whether it behaves as one does that an agent has closed with a secret: it keeps hanging up on
 * plain HTTP, or its certificate is not trusted. A proxy whose etcd is down hangs up as well. */
bool el_etcd_may_be_closed(const el_etcd *etcd);
/* The address of this machine from which etcd was last reached; "" before it has been. */
const char *el_etcd_local_address(const el_etcd *etcd);

enum { EL_ETCD_WAIT_FD_LIMIT = 128 };
/* Moves all calls along, first sleeping until etcd or one of `fds` is ready, at most `timeout_ms`.
 * It does not say which was. */
el_status el_etcd_wait(el_etcd *etcd, const struct pollfd *fds, size_t count, int timeout_ms,
                       el_error *err);

/* A call carries one request at a time, and is reused. */
el_status el_etcd_call_create(el_etcd *etcd, el_etcd_call **out, el_error *err);
void el_etcd_call_destroy(el_etcd_call *call);

/* Posts `body`, which it releases, to /v3/`path`. A `timeout_ms` of 0 opens a stream, which gives
 * any number of replies and fails when the client moves to another endpoint. */
el_status el_etcd_start(el_etcd_call *call, const char *path, json_t *body, long timeout_ms,
                        el_error *err);
void el_etcd_cancel(el_etcd_call *call);
bool el_etcd_busy(const el_etcd_call *call);

/* gRPC's codes. What is not found is a lease. */
enum { EL_ETCD_NOT_FOUND = 5, EL_ETCD_DENIED = 7, EL_ETCD_FULL = 8 };

typedef struct {
    json_t *reply; /* without the gateway's "result" wrapper; release it */
    bool failed;
    int64_t code; /* gRPC's, or 0 */
    char why[EL_ETCD_WHY_BYTES];
} el_etcd_result;

/* False if the call has neither a reply nor a failure to give just now. */
bool el_etcd_take(el_etcd_call *call, el_etcd_result *out);

/* A 64-bit field, which the gateway sends as a string and leaves out when it is zero. */
int64_t el_etcd_integer(const json_t *object, const char *key);

#endif

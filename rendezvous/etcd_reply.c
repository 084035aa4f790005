#include "rendezvous/etcd_reply.h"

#include <string.h>

#include "common/base/json.h"
#include "common/base/text.h"

#define NO_GATEWAY                                                                                 \
    "no v3 JSON gateway is there; it needs etcd 3.4 or later, with enable-grpc-gateway: true"

/* One gRPC code stands for many causes, and a cancelled watch has none. These words are the part of
 * etcd's API that tells them apart. */
static const struct {
    const char *words;
    el_etcd_failure failure;
} known[] = {
    {"invalid auth token", {.wants_login = true, .why = "it does not accept the login's token"}},
    {"revision of auth store is old", {.wants_login = true, .why = "its accounts keep changing"}},
    {"user name is empty",
     {.wants_login = true,
      .refusal = EL_REFUSED_EVERYWHERE,
      .why = "it wants a user and a password; give --etcd-user and --etcd-password-file"}},
    /* This is also what 3.4 tells a watch whose token has expired. */
    {"permission denied",
     {.code = EL_ETCD_DENIED,
      .wants_login = true,
      .refusal = EL_REFUSED_EVERYWHERE,
      .why = "permission denied; give an --etcd-user whose role may read and write the prefix "
             "/elastic-train/"}},
    {"authentication failed",
     {.refusal = EL_REFUSED_EVERYWHERE,
      .why = "wrong user or password; check --etcd-user, and --etcd-password-file "
             "or " EL_ETCD_PASSWORD_VARIABLE}},
    {"authentication is not enabled", {.no_accounts = true, .why = "authentication is off"}},
    {"CommonName of client",
     {.refusal = EL_REFUSED_EVERYWHERE,
      .why = "with authentication on, its gateway refuses a client certificate that has a CN; "
             "give an --etcd-cert without one, and --etcd-user"}},
    {"database space exceeded",
     {.code = EL_ETCD_FULL,
      .why = "it is full (NOSPACE); run etcdctl compact, defrag and alarm disarm, and give it an "
             "--auto-compaction-retention"}},
    {"lease not found", {.code = EL_ETCD_NOT_FOUND, .why = "the lease has ended"}},
    {"HTTP request to an HTTPS server",
     {.may_be_closed = true,
      .refusal = EL_REFUSED_HERE,
      .why = "it speaks TLS; write https://, and give --etcd-cacert"}},
};

static bool recognise(const char *message, el_etcd_failure *out)
{
    for (size_t i = 0; i < EL_COUNT(known); i++) {
        if (!strstr(message, known[i].words)) continue;
        *out = known[i].failure;
        return true;
    }
    return false;
}

/* An error stands at the top of a plain reply and under "error" in a stream, and there its code is
 * "grpc_code" before etcd 3.6. */
static void explain_error(const json_t *line, el_etcd_failure *out)
{
    const json_t *error = json_object_get(line, "error");
    if (!json_is_object(error)) error = line;
    const char *message = el_json_text(error, "message");
    int64_t code = el_json_integer(error, "code") | el_json_integer(error, "grpc_code");
    if (recognise(message, out)) return;
    if (code == EL_ETCD_NOT_FOUND) { /* not a lease, so it is the path */
        *out = (el_etcd_failure){.refusal = EL_REFUSED_HERE, .why = NO_GATEWAY};
        return;
    }
    *out = (el_etcd_failure){.code = code};
    el_copy(out->why, sizeof out->why, *message ? message : "its answer is not etcd's");
    el_make_printable(out->why);
}

json_t *el_etcd_unwrap(json_t *line, el_etcd_failure *failure)
{
    json_t *result = json_object_get(line, "result");
    json_t *reply = result ? result : line;
    /* A cancelled watch is no error to the gateway, and stays open. */
    if (el_json_flag(reply, "canceled")) {
        if (!recognise(el_json_text(reply, "cancel_reason"), failure))
            *failure = (el_etcd_failure){.why = "it cancelled the watch"};
        return NULL;
    }
    if (json_object_get(reply, "header")) return reply;
    explain_error(line, failure);
    return NULL;
}

el_etcd_failure el_etcd_explain_text(long http_status, const char *text)
{
    el_etcd_failure failure = {0};
    if (recognise(text, &failure)) return failure;
    if (http_status == 404) return (el_etcd_failure){.refusal = EL_REFUSED_HERE, .why = NO_GATEWAY};
    el_format(failure.why, sizeof failure.why, "no answer from a v3 JSON gateway (HTTP status %ld)",
              http_status);
    return failure;
}

int64_t el_etcd_integer(const json_t *object, const char *key)
{
    int64_t value;
    return el_parse_integer(el_json_text(object, key), &value) ? value
                                                               : el_json_integer(object, key);
}

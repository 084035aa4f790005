/* --rdzv-conf. The agent's own option wins over a key that stands for it. */
#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "agent/torchrun/torchrun.h"
#include "common/base/text.h"

static const double GATHER_S = 2;
static const double LONGEST_S = 365 * 86400.0;

/* Negative unless given. */
typedef struct {
    double join, read, last_call, close, heartbeat, keep_alive_interval, keep_alive_attempts;
} numbers;

static char *trim(char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    for (size_t length = strlen(text); length > 0 && isspace((unsigned char)text[length - 1]);)
        text[--length] = '\0';
    return text;
}

static double *find_number(numbers *n, const char *key)
{
    if (el_same(key, "join_timeout") || el_same(key, "timeout")) return &n->join;
    if (el_same(key, "read_timeout")) return &n->read;
    if (el_same(key, "last_call_timeout")) return &n->last_call;
    if (el_same(key, "close_timeout")) return &n->close;
    if (el_same(key, "heartbeat_timeout")) return &n->heartbeat;
    if (el_same(key, "keep_alive_interval")) return &n->keep_alive_interval;
    return el_same(key, "keep_alive_max_attempt") ? &n->keep_alive_attempts : NULL;
}

static const char **find_file(el_etcd_access *access, const char *key)
{
    if (el_same(key, "ca_cert") || el_same(key, "cacert")) return &access->cacert;
    if (el_same(key, "ssl_cert") || el_same(key, "cert")) return &access->cert;
    return el_same(key, "ssl_cert_key") || el_same(key, "key") ? &access->key : NULL;
}

static bool is_any(const char *value, const char *const words[5])
{
    for (size_t i = 0; i < 5; i++)
        if (strcasecmp(value, words[i]) == 0) return true;
    return false;
}

static el_status read_is_host(el_torchrun_options *given, const char *value, el_error *err)
{
    static const char *const yes[] = {"1", "true", "t", "yes", "y"};
    static const char *const no[] = {"0", "false", "f", "no", "n"};
    given->is_host = is_any(value, yes) ? EL_HOST_YES : EL_HOST_NO;
    if (is_any(value, yes) || is_any(value, no)) return EL_OK;
    return el_fail(err, EL_INVALID, "is_host: expected true or false, not \"%s\"", value);
}

static el_status read_pair(el_torchrun_options *given, el_agent_options *o, numbers *n, char *pair,
                           el_error *err)
{
    char *equals = strchr(pair, '=');
    if (equals) *equals = '\0';
    const char *key = trim(pair);
    const char *value = equals ? trim(equals + 1) : "";
    if (!*key || !*value) return el_fail(err, EL_INVALID, "expected KEY=VALUE, not \"%s\"", key);
    double *number = find_number(n, key);
    if (number && !(el_parse_real(value, number) && *number >= 0 && *number <= LONGEST_S))
        return el_fail(err, EL_INVALID, "%s: expected a number, not \"%s\"", key, value);
    const char **file = find_file(&o->etcd_access, key);
    if (file && !*file) *file = value;
    if (number || file || (el_same(key, "store_type") && el_same(value, "tcp"))) return EL_OK;
    if (el_same(key, "is_host")) return read_is_host(given, value, err);
    if (!el_same(key, "protocol") || (!el_same(value, "http") && !el_same(value, "https")))
        return el_fail(err, EL_INVALID, "%s=%s is not supported", key, value);
    given->protocol = value;
    return EL_OK;
}

static void apply_numbers(const numbers *n, el_agent_options *o)
{
    /* read_timeout is how long to wait for the store, as the join timeout is for etcd. */
    if (o->join_timeout_s < 0 && n->join >= 0) o->join_timeout_s = EL_MAX(n->join, 0.001);
    if (o->join_timeout_s < 0 && n->read > 600) o->join_timeout_s = n->read;
    o->script.gather_s = n->last_call >= 0 ? n->last_call : GATHER_S;
    o->parting_s = EL_MAX(n->close, 0);
    /* For torchrun, a node is dead once it has missed that many beats, by default 3 of 5 s. */
    double silence_s = n->heartbeat;
    if (n->keep_alive_interval >= 0 || n->keep_alive_attempts >= 0)
        silence_s = (n->keep_alive_interval >= 0 ? n->keep_alive_interval : 5) *
                    (n->keep_alive_attempts >= 0 ? n->keep_alive_attempts : 3);
    if (o->heartbeat_timeout_s == 0 && silence_s >= 0)
        o->heartbeat_timeout_s = EL_MIN(EL_MAX(silence_s, 0.5), 86400);
}

el_status el_torchrun_conf(el_torchrun_options *given, el_agent_options *o, el_error *err)
{
    numbers n = {-1, -1, -1, -1, -1, -1, -1};
    if (!el_copy(o->conf_text, sizeof o->conf_text, given->rdzv_conf ? given->rdzv_conf : ""))
        return el_fail(err, EL_INVALID, "--rdzv-conf is longer than %zu bytes",
                       sizeof o->conf_text - 1);
    char *rest = NULL;
    for (char *pair = strtok_r(trim(o->conf_text), ",", &rest); pair;
         pair = strtok_r(NULL, ",", &rest)) {
        if (read_pair(given, o, &n, pair, err) == EL_OK) continue;
        el_error_prefix(err, "--rdzv-conf");
        return EL_INVALID;
    }
    apply_numbers(&n, o);
    return EL_OK;
}

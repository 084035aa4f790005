/* Where the nodes meet. torchrun has the endpoint's host serve a store there; we have it serve an
 * etcd instead. */
#include <inttypes.h>
#include <string.h>

#include "agent/torchrun/host.h"
#include "agent/torchrun/torchrun.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "rendezvous/etcd_endpoints.h"

typedef enum { STATIC, C10D, ETCD } backend;

typedef struct {
    char host[EL_HOST_TEXT_BYTES]; /* "" if none is named */
    int64_t port;
} endpoint;

static el_status choose_backend(const el_torchrun_options *g, backend *out, el_error *err)
{
    const char *name = g->rdzv_backend ? g->rdzv_backend : "static";
    *out = el_same(name, "c10d") ? C10D : STATIC;
    if (el_same(name, "etcd") || el_same(name, "etcd-v2")) *out = ETCD;
    if (*out != STATIC || el_same(name, "static")) return EL_OK;
    return el_fail(err, EL_INVALID,
                   "--rdzv-backend %s is not supported; give c10d, static, etcd or etcd-v2", name);
}

static bool is_host_name(const char *text)
{
    return *text && !text[strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                       "0123456789.-_:")];
}

/* HOST, HOST:PORT, or either with an IPv6 address in brackets. */
static bool parse_endpoint(const char *text, endpoint *out)
{
    bool bracketed = *text == '[';
    size_t length = strcspn(text + bracketed, bracketed ? "]" : ":");
    const char *rest = text + bracketed + length;
    if (bracketed && *rest++ != ']') return false;
    if (!el_format(out->host, sizeof out->host, "%.*s", (int)length, text + bracketed) ||
        !is_host_name(out->host))
        return false;
    return !*rest || (*rest == ':' && el_parse_integer(rest + 1, &out->port) && out->port >= 0 &&
                      out->port <= UINT16_MAX);
}

static el_status choose_endpoint(const el_torchrun_options *g, backend kind, endpoint *out,
                                 el_error *err)
{
    static const int64_t ports[] = {[STATIC] = 29500, [C10D] = 29400, [ETCD] = 2379};
    *out = (endpoint){.port = ports[kind]};
    if (g->rdzv_endpoint) {
        if (parse_endpoint(g->rdzv_endpoint, out)) return EL_OK;
        return el_fail(err, EL_INVALID, "--rdzv-endpoint: expected HOST or HOST:PORT, not \"%s\"",
                       g->rdzv_endpoint);
    }
    if (kind != ETCD && g->master_port >= 0) out->port = g->master_port;
    const char *host = kind != ETCD ? g->master_addr : NULL;
    if (!host && (kind == ETCD || g->master_port >= 0)) host = "127.0.0.1";
    if (!host) return EL_OK;
    if (el_copy(out->host, sizeof out->host, host) && is_host_name(host)) return EL_OK;
    return el_fail(err, EL_INVALID, "--master-addr: expected a host, not \"%s\"", host);
}

static void use_etcd_at(el_agent_options *o, const char *protocol, const char *host, int64_t port)
{
    bool is_v6 = strchr(host, ':');
    el_format(o->etcd_text, sizeof o->etcd_text, "%s://%s%s%s:%" PRId64, protocol, is_v6 ? "[" : "",
              host, is_v6 ? "]" : "", port);
    o->etcd = o->etcd_text;
}

static el_status choose_own_address(const el_torchrun_options *g, el_agent_options *o,
                                    el_error *err)
{
    if (!g->local_addr || o->advertise_addr) return EL_OK;
    o->advertise_addr = o->address_text;
    if (el_host_local_address(g->local_addr, o->address_text)) return EL_OK;
    return el_fail(err, EL_INVALID, "--local-addr: %s is no address of this machine",
                   g->local_addr);
}

/* Debian resolves a machine's own name to loopback, and a name may stand for a proxy or a Service.
 * The name then does not say where the others will call, and etcd takes the node's own address. */
static el_status choose_outward_address(const endpoint *at, el_agent_options *o, el_error *err)
{
    if (!o->advertise_addr && !el_host_outward_address(o->address_text))
        return el_fail(err, EL_INVALID,
                       "cannot tell this machine's address from %s; give --local-addr", at->host);
    if (!o->advertise_addr) o->advertise_addr = o->address_text;
    el_copy(o->hosted.host, sizeof o->hosted.host, o->advertise_addr);
    return EL_OK;
}

static el_status meet_at_host(const el_torchrun_options *g, backend kind, const endpoint *at,
                              el_agent_options *o, el_error *err)
{
    if (o->etcd_access.cacert || o->etcd_access.cert || o->etcd_access.user ||
        (g->protocol && !el_same(g->protocol, "http")))
        return el_fail(err, EL_INVALID,
                       "the etcd that %s runs takes no certificate or user; close it with "
                       "--secret-file, or give --etcd",
                       at->host);
    o->etcd_access.hosted = true;
    use_etcd_at(o, "http", at->host, at->port);
    const char *address = o->hosted.host;
    bool is_local = el_host_local_address(at->host, o->hosted.host);
    bool hosts = g->is_host != EL_HOST_NO &&
                 (is_local || el_host_is_own_name(at->host) || g->is_host == EL_HOST_YES ||
                  (kind == STATIC && g->node_rank == 0));
    if (!is_local && !hosts) return EL_OK;
    bool is_wildcard = strspn(address, "0.:") == strlen(address);
    if (!is_local || is_wildcard || (el_means_loopback(address) && !el_means_loopback(at->host)))
        EL_TRY(choose_outward_address(at, o, err));
    if (hosts) o->hosted.port = (int)at->port;
    use_etcd_at(o, "http", address, at->port);
    return EL_OK;
}

/* A job of its own, so that two on one machine never take each other for spares. */
static el_status stay_alone(el_agent_options *o, const char *why, el_error *err)
{
    if (o->nodes.min > 1 || o->etcd)
        return el_fail(err, EL_INVALID, "%s is for one node, and no --etcd", why);
    if (!*o->job_id) el_format(o->job_id, sizeof o->job_id, "%" PRIx64, el_token_create());
    o->script.run_id = o->job_id;
    return EL_OK;
}

static void choose_names(const el_torchrun_options *g, el_agent_options *o)
{
    if (!*o->job_id && g->rdzv_id) el_copy(o->job_id, sizeof o->job_id, g->rdzv_id);
    o->script.run_id = *o->job_id ? o->job_id : "none";
    if (g->rdzv_id) o->script.run_id = g->rdzv_id;
    o->place = g->node_rank + 1;
}

/* Only in static mode must ranks differ. The name sees to it that a second holder is refused. */
static el_status name_by_rank(const el_torchrun_options *g, el_agent_options *o, el_error *err)
{
    if (g->node_rank >= o->nodes.max)
        return el_fail(err, EL_INVALID,
                       "--node-rank %" PRId64 " is not below the %" PRId64 " of --nnodes",
                       g->node_rank, o->nodes.max);
    el_format(o->node_id_text, sizeof o->node_id_text, "node-%" PRId64, g->node_rank);
    if (g->node_rank >= 0 && o->nodes.max > 1 && !o->node_id) o->node_id = o->node_id_text;
    return EL_OK;
}

el_status el_torchrun_meeting(const el_torchrun_options *g, el_agent_options *o, el_error *err)
{
    backend kind;
    endpoint at;
    EL_TRY(choose_backend(g, &kind, err));
    EL_TRY(choose_endpoint(g, kind, &at, err));
    EL_TRY(choose_own_address(g, o, err));
    choose_names(g, o);
    if (g->standalone) return stay_alone(o, "--standalone", err);
    if (at.port == 0) return stay_alone(o, "a port of 0", err);
    if (kind == STATIC) EL_TRY(name_by_rank(g, o, err));
    if (o->etcd) {
        if (*at.host && (kind != ETCD || g->rdzv_endpoint))
            el_log("the nodes meet at --etcd, and not at %s", at.host);
        return EL_OK;
    }
    if (o->nodes.max == 1 && o->script.program.path && (kind == STATIC || !*at.host)) {
        if (g->master_addr) el_copy(o->script.store.host, EL_HOST_BYTES, g->master_addr);
        if (g->master_port > 0 || g->rdzv_endpoint) o->script.store.port = (int)at.port;
        return stay_alone(o, "this", err);
    }
    if (!*at.host) return EL_OK;
    /* The work folders, from which a job id is usually made, need not be alike. */
    if (!*o->job_id) el_copy(o->job_id, sizeof o->job_id, "none");
    if (kind != ETCD) return meet_at_host(g, kind, &at, o, err);
    use_etcd_at(o, g->protocol ? g->protocol : "http", at.host, at.port);
    return EL_OK;
}

#include "agent/monitor/access.h"

#include <microhttpd.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/base/log.h"
#include "common/base/net.h"
#include "common/base/text.h"
#include "common/workdir/workdir.h"
#include "rendezvous/base64.h"
#include "rendezvous/etcd_endpoints.h"

#define TOKEN_FILE "http-token"

static bool is_job_secret(const el_secret *token, const char *work_dir, const el_secret *given)
{
    if (given) return el_secret_equal(token, given);
    el_secret kept;
    el_error ignored;
    return el_secret_is_in_work_folder(work_dir, EL_SECRET_FILE) &&
           el_secret_from_work_folder(&kept, work_dir, EL_SECRET_FILE, &ignored) == EL_OK &&
           el_secret_equal(token, &kept);
}

el_status el_http_access_init(el_http_access *out, const char *token_file, const char *work_dir,
                              const el_secret *job_secret, el_error *err)
{
    *out = (el_http_access){.has_token = true};
    if (token_file) {
        EL_TRY(el_path_format(&out->token_path, err, "%s", token_file));
        EL_TRY(el_secret_from_file(&out->token, token_file, err));
        if (!is_job_secret(&out->token, work_dir, job_secret)) return EL_OK;
        return el_fail(
            err, EL_INVALID,
            "--http-token-file holds the job's secret, which must never cross a network; "
            "make another with `openssl rand -hex 32`");
    }
    EL_TRY(el_workdir_lock_path(&out->token_path, work_dir, TOKEN_FILE, err));
    /* Probes and metrics need none, so this is no reason not to train. */
    out->has_token = el_secret_from_work_folder(&out->token, work_dir, TOKEN_FILE, err) == EL_OK;
    if (!out->has_token)
        el_warn("the dashboard is for this machine only, until you give --http-token-file: %s",
                err->message);
    return EL_OK;
}

static const char *header(struct MHD_Connection *connection, const char *name)
{
    return MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
}

static bool is_on_loopback(int fd, bool far)
{
    union {
        struct sockaddr any;
        struct sockaddr_storage room;
    } end = {0};
    socklen_t length = sizeof end;
    char host[EL_HOST_BYTES];
    return (far ? getpeername(fd, &end.any, &length) : getsockname(fd, &end.any, &length)) == 0 &&
           getnameinfo(&end.any, length, host, sizeof host, NULL, 0, NI_NUMERICHOST) == 0 &&
           el_means_loopback(host);
}

/* A web page can point its own name at 127.0.0.1 (DNS rebinding), but the browser then sends that
 * name. The wildcards are what the agent prints when it listens on all addresses. */
static bool asks_for_this_machine(const char *host_header)
{
    if (!host_header) return true; /* no browser leaves it out */
    char host[EL_HOST_BYTES];
    size_t length = *host_header == '[' ? strcspn(host_header, "]") + 1 : strcspn(host_header, ":");
    return el_format(host, sizeof host, "%.*s", (int)length, host_header) &&
           (el_means_loopback(host) || el_same(host, "0.0.0.0") || el_same(host, "[::]"));
}

/* A proxy on this machine passes on other machines' requests. Most say so; a service mesh's calls
 * from loopback, but to the outward address. */
static bool is_local(struct MHD_Connection *connection)
{
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD);
    return info && is_on_loopback(info->connect_fd, true) &&
           is_on_loopback(info->connect_fd, false) &&
           asks_for_this_machine(header(connection, "Host")) && !header(connection, "Forwarded") &&
           !header(connection, "X-Forwarded-For");
}

/* Both sides are hashed, so not even the token's length shows in the time that this takes. */
static bool is_token(const el_http_access *access, const char *text)
{
    el_secret offered;
    el_error ignored;
    return el_secret_from_text(&offered, text, strlen(text), "", &ignored) == EL_OK &&
           el_secret_equal(&offered, &access->token);
}

static bool gives_token(const el_http_access *access, const char *authorization)
{
    if (!access->has_token || !authorization) return false;
    if (strncasecmp(authorization, "Bearer ", 7) == 0) return is_token(access, authorization + 7);
    if (strncasecmp(authorization, "Basic ", 6) != 0) return false;
    char *login = el_base64_decode(authorization + 6);
    const char *colon = login ? strchr(login, ':') : NULL;
    bool right = colon && is_token(access, colon + 1);
    free(login);
    return right;
}

bool el_http_access_may_prompt(struct MHD_Connection *connection)
{
    const char *scheme = header(connection, "X-Forwarded-Proto");
    const char *forwarded = header(connection, "Forwarded");
    return (scheme && strncasecmp(scheme, "https", 5) == 0) ||
           (forwarded && strcasestr(forwarded, "proto=https")) ||
           asks_for_this_machine(header(connection, "Host"));
}

bool el_http_access_admits(const el_http_access *access, struct MHD_Connection *connection)
{
    return is_local(connection) || gives_token(access, header(connection, "Authorization"));
}

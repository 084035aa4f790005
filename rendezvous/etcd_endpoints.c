#include "rendezvous/etcd_endpoints.h"

#include <arpa/inet.h>
#include <curl/curl.h>
#include <fcntl.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/net.h"
#include "common/base/text.h"

static bool is_endpoint(const char *url)
{
    CURLU *parsed = curl_url();
    char *user = NULL;
    bool valid = (el_starts_with(url, "http://") || el_starts_with(url, "https://")) && parsed &&
                 curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK &&
                 curl_url_get(parsed, CURLUPART_USER, &user, 0) == CURLUE_NO_USER;
    curl_free(user);
    curl_url_cleanup(parsed);
    return valid;
}

el_status el_endpoints_parse(el_endpoints *out, const char *urls, el_error *err)
{
    el_endpoints parsed = {.count = 0};
    for (const char *rest = urls; rest; rest = strchr(rest, ',') ? strchr(rest, ',') + 1 : NULL) {
        if (parsed.count == EL_ENDPOINT_LIMIT)
            return el_fail(err, EL_INVALID, "at most %d endpoints may be given", EL_ENDPOINT_LIMIT);
        rest += strspn(rest, " ");
        size_t length = strcspn(rest, ",");
        while (length > 0 && strchr("/ ", rest[length - 1]))
            length--;
        char *url = parsed.urls[parsed.count++];
        const char *scheme = memmem(rest, length, "://", 3) ? "" : "http://";
        /* One byte is kept for the s of https. */
        if (!el_format(url, EL_ENDPOINT_BYTES - 1, "%s%.*s", scheme, (int)length, rest) ||
            !is_endpoint(url))
            return el_fail(err, EL_INVALID,
                           "endpoint %zu is not a URL like http://HOST:2379, without a user name",
                           parsed.count);
    }
    *out = parsed;
    return EL_OK;
}

el_status el_endpoints_init(el_endpoints *out, const char *urls, el_error *err)
{
    if (!el_starts_with(urls, EL_ETCD_SOCKET_SCHEME)) return el_endpoints_parse(out, urls, err);
    const char *path = urls + strlen(EL_ETCD_SOCKET_SCHEME);
    el_endpoints made = {.count = 1};
    if (!el_copy(made.urls[0], EL_ENDPOINT_BYTES, urls))
        return el_fail(err, EL_INVALID, "the path of etcd's socket is too long: %s", path);
    el_path folder;
    struct stat info;
    el_path_parent(&folder, path);
    made.folder = open(folder.text, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    made.has_folder = made.folder >= 0 && fstat(made.folder, &info) == 0;
    if (made.has_folder) {
        made.owner = info.st_uid;
        el_format(made.socket, sizeof made.socket, "/proc/self/fd/%d/%s", made.folder,
                  el_path_name(path));
    } else {
        el_close(&made.folder);
    }
    *out = made;
    return EL_OK;
}

void el_endpoints_deinit(el_endpoints *endpoints)
{
    if (endpoints->has_folder) close(endpoints->folder);
    endpoints->has_folder = false;
}

const char *el_endpoints_socket(const el_endpoints *endpoints, bool any_owner)
{
    if (!el_starts_with(endpoints->urls[0], EL_ETCD_SOCKET_SCHEME)) return NULL;
    bool trusted = endpoints->has_folder && (any_owner || endpoints->owner == geteuid());
    return trusted ? endpoints->socket : "/dev/null";
}

bool el_means_loopback(const char *host)
{
    char bare[EL_HOST_BYTES];
    int brackets = *host == '[' && el_ends_with(host, "]");
    if (!el_format(bare, sizeof bare, "%.*s", (int)strlen(host) - 2 * brackets, host + brackets))
        return false;
    struct in_addr v4;
    struct in6_addr v6;
    if (inet_pton(AF_INET, bare, &v4) == 1) return ntohl(v4.s_addr) >> 24 == 127;
    if (inet_pton(AF_INET6, bare, &v6) == 1)
        return IN6_IS_ADDR_LOOPBACK(&v6) || (IN6_IS_ADDR_V4MAPPED(&v6) && v6.s6_addr[12] == 127);
    return strcasecmp(bare, "localhost") == 0;
}

/* The client uses no proxy and follows no redirect, so such a call stays on this machine. */
static bool is_on_loopback(const char *url)
{
    CURLU *parsed = curl_url();
    char *host = NULL;
    bool local = parsed && curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK &&
                 curl_url_get(parsed, CURLUPART_HOST, &host, 0) == CURLUE_OK &&
                 el_means_loopback(host);
    curl_free(host);
    curl_url_cleanup(parsed);
    return local;
}

el_status el_endpoints_check_access(const el_endpoints *endpoints, const el_etcd_access *access,
                                    el_error *err)
{
    for (size_t i = 0; i < endpoints->count; i++) {
        const char *url = endpoints->urls[i];
        if (el_starts_with(url, "https://")) continue;
        if (access->cacert || access->cert)
            return el_fail(err, EL_INVALID,
                           "--etcd: %s would not use the certificates; write https://", url);
        if (access->user && el_starts_with(url, "http://") && !is_on_loopback(url))
            return el_fail(err, EL_INVALID,
                           "--etcd: the password would go to %s in clear; give that etcd TLS and "
                           "write https://, or reach it through a tunnel on localhost",
                           url);
    }
    return EL_OK;
}

void el_endpoints_use_tls(el_endpoints *endpoints)
{
    for (size_t i = 0; i < endpoints->count; i++) {
        char plain[EL_ENDPOINT_BYTES];
        el_copy(plain, sizeof plain, endpoints->urls[i]);
        if (el_starts_with(plain, "http://"))
            el_format(endpoints->urls[i], EL_ENDPOINT_BYTES, "https%s", strchr(plain, ':'));
        endpoints->refuses[i] = false;
    }
}

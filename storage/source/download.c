#include "storage/source/download.h"

#define CURL_DISABLE_TYPECHECK /* its macros cannot wrap pointers to the functions */
#include <curl/curl.h>

#include <arpa/inet.h>
#include <dlfcn.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/module.h"
#include "common/base/text.h"
#include "storage/source/url.h"

enum { REDIRECT_LIMIT = 10, CONNECT_TIMEOUT_S = 30, STALL_TIMEOUT_S = 60 };
enum { HTTP_OK = 200, HTTP_REQUEST_TIMEOUT = 408, HTTP_TOO_MANY_REQUESTS = 429 };
enum { ATTEMPT_LIMIT = 7, WAITING_LIMIT_S = 600, PAGE_LIMIT_BYTES = 1 << 20 };
enum { TERMINAL_INTERVAL_MS = 200, LOG_INTERVAL_MS = 5000 };

/* libcurl is loaded only now. It brings some 25 libraries, which every worker would otherwise load
 * at each start, and which could clash with those of a program that embeds libelastic. */
typedef struct {
    CURL *(*init)(void);
    CURLcode (*set)(CURL *, CURLoption, ...);
    CURLcode (*perform)(CURL *);
    CURLcode (*get)(CURL *, CURLINFO, ...);
    void (*cleanup)(CURL *);
    const char *(*explain)(CURLcode);
    CURLU *(*url_create)(void);
    CURLUcode (*url_set)(CURLU *, CURLUPart, const char *, unsigned);
    CURLUcode (*url_get)(CURLU *, CURLUPart, char **, unsigned);
    void (*url_destroy)(CURLU *);
    void (*free)(void *);
} library;

static el_status load_library(library *out, el_error *err)
{
    void *handle = dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL);
    if (!handle) handle = dlopen("libcurl-gnutls.so.4", RTLD_NOW | RTLD_LOCAL);
    if (el_bind_function(handle, "curl_easy_init", &out->init) &&
        el_bind_function(handle, "curl_easy_setopt", &out->set) &&
        el_bind_function(handle, "curl_easy_perform", &out->perform) &&
        el_bind_function(handle, "curl_easy_getinfo", &out->get) &&
        el_bind_function(handle, "curl_easy_cleanup", &out->cleanup) &&
        el_bind_function(handle, "curl_easy_strerror", &out->explain) &&
        el_bind_function(handle, "curl_url", &out->url_create) &&
        el_bind_function(handle, "curl_url_set", &out->url_set) &&
        el_bind_function(handle, "curl_url_get", &out->url_get) &&
        el_bind_function(handle, "curl_url_cleanup", &out->url_destroy) &&
        el_bind_function(handle, "curl_free", &out->free))
        return EL_OK;
    return el_fail(err, EL_INVALID, "downloading needs libcurl: %s", dlerror());
}

/* Where a URL leads, as libcurl itself reads it. */
typedef struct {
    char origin[320]; /* scheme, host and port */
    bool is_encrypted;
    bool is_loopback;
    bool has_user;
} server;

static bool is_loopback(const char *host)
{
    struct in_addr address;
    if (inet_pton(AF_INET, host, &address) == 1)
        return ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET;
    return strcasecmp(host, "localhost") == 0 || el_same(host, "[::1]");
}

/* False unless it is an HTTP or HTTPS URL. */
static bool find_server(const library *curl, const char *url, server *out)
{
    enum { SCHEME, HOST, PORT, USER, PASSWORD, PARTS };
    static const CURLUPart names[PARTS] = {CURLUPART_SCHEME, CURLUPART_HOST, CURLUPART_PORT,
                                           CURLUPART_USER, CURLUPART_PASSWORD};
    char *parts[PARTS] = {0};
    CURLU *parsed = curl->url_create();
    bool sound = parsed && curl->url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK;
    for (size_t i = 0; sound && i < PARTS; i++) {
        CURLUcode code = curl->url_get(parsed, names[i], &parts[i], CURLU_DEFAULT_PORT);
        sound = code == CURLUE_OK || code == CURLUE_NO_USER || code == CURLUE_NO_PASSWORD;
    }
    if (sound) {
        *out = (server){.is_encrypted = el_same(parts[SCHEME], "https"),
                        .is_loopback = is_loopback(parts[HOST]),
                        .has_user = parts[USER] || parts[PASSWORD]};
        sound = (out->is_encrypted || el_same(parts[SCHEME], "http")) &&
                el_format(out->origin, sizeof out->origin, "%s://%s:%s", parts[SCHEME], parts[HOST],
                          parts[PORT]);
    }
    for (size_t i = 0; i < PARTS; i++)
        curl->free(parts[i]);
    curl->url_destroy(parsed);
    return sound;
}

/* One request. */
typedef struct {
    const library *curl;
    CURL *handle;
    el_download *download;
    el_atomic_file *draft; /* NULL to ask only for the headers */
    el_error *err;
    bool is_own_server;
    const char *token;
    bool avoids_proxy;

    el_status written;
    bool terminal;
    bool line_open;
    uint64_t show_ms;
    double bytes;
    int64_t retry_after_s; /* negative unless the server says */
    char problem[CURL_ERROR_SIZE];
} transfer;

static long status_of(const transfer *t)
{
    long status;
    return t->curl->get(t->handle, CURLINFO_RESPONSE_CODE, &status) == CURLE_OK ? status : 0;
}

/* Only the file itself is kept. The page that comes with a redirection or an error is bounded. */
static size_t take_bytes(char *bytes, size_t size, size_t count, void *user)
{
    transfer *t = user;
    t->bytes += (double)(size * count);
    if (status_of(t) != HTTP_OK) return t->bytes <= PAGE_LIMIT_BYTES ? size * count : 0;
    t->written = el_atomic_file_write(t->draft, bytes, size * count, t->err);
    return t->written == EL_OK ? size * count : 0;
}

/* NULL for another header. */
static const char *value_of(const char *line, const char *name)
{
    size_t length = strlen(name);
    if (strncasecmp(line, name, length) != 0 || line[length] != ':') return NULL;
    return line + length + 1 + strspn(line + length + 1, " \t");
}

/* Leaves `out` alone unless the value is a SHA-1 or SHA-256 that fits it. */
static void take_hash(const char *value, char *out, size_t size)
{
    if (!value) return;
    if (el_starts_with(value, "W/")) value += 2;
    value += *value == '"';
    size_t digits = strspn(value, "0123456789abcdefABCDEF");
    if ((digits == 40 || digits == 64) && digits < size && strchr("\" \r\n", value[digits]))
        el_format(out, size, "%.*s", (int)digits, value);
}

static size_t take_header(char *bytes, size_t size, size_t count, void *user)
{
    transfer *t = user;
    el_http_response *answer = &t->download->answer;
    char line[256];
    el_format(line, sizeof line, "%.*s", (int)EL_MIN(size * count, sizeof line), bytes);
    line[strcspn(line, "\r\n")] = '\0';
    const char *wait = value_of(line, "Retry-After");
    curl_off_t seconds;
    if (wait && t->curl->get(t->handle, CURLINFO_RETRY_AFTER, &seconds) == CURLE_OK)
        t->retry_after_s = EL_MAX(seconds, 0);
    /* The hub says when its limit is reset in this way. */
    const char *reset = value_of(line, "RateLimit") ? strstr(line, ";t=") : NULL;
    if (reset && t->retry_after_s < 0 && status_of(t) == HTTP_TOO_MANY_REQUESTS)
        t->retry_after_s = strtol(reset + strlen(";t="), NULL, 10);
    if (!t->is_own_server) return size * count;
    take_hash(value_of(line, "X-Repo-Commit"), answer->commit, sizeof answer->commit);
    take_hash(value_of(line, "X-Linked-ETag"), answer->hash, sizeof answer->hash);
    if (!*answer->hash && status_of(t) == HTTP_OK)
        take_hash(value_of(line, "ETag"), answer->hash, sizeof answer->hash);
    return size * count;
}

static int show_progress(void *user, curl_off_t total, curl_off_t done, curl_off_t to_send,
                         curl_off_t sent)
{
    (void)to_send;
    (void)sent;
    transfer *t = user;
    if (el_now_ms() < t->show_ms) return 0;
    t->show_ms = el_now_ms() + (t->terminal ? TERMINAL_INTERVAL_MS : LOG_INTERVAL_MS);
    char line[96];
    el_format(line, sizeof line, "%.1f", (double)done / 1e6);
    if (total > 0) el_append(line, sizeof line, " of %.1f", (double)total / 1e6);
    if (t->terminal)
        t->line_open = fprintf(stderr, "\r%s MB\033[K", line) > 0;
    else
        el_log("%s: %s MB so far", t->download->label, line);
    return 0;
}

static bool configure(transfer *t, const char *url)
{
    const library *curl = t->curl;
    CURL *handle = t->handle;
    const char *authorities = getenv("CURL_CA_BUNDLE");
    if (!authorities || !*authorities) authorities = getenv("SSL_CERT_FILE");
    return !curl->set(handle, CURLOPT_URL, url) && !curl->set(handle, CURLOPT_NOSIGNAL, 1L) &&
           !curl->set(handle, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_S) &&
           !curl->set(handle, CURLOPT_LOW_SPEED_LIMIT, 1L) &&
           !curl->set(handle, CURLOPT_LOW_SPEED_TIME, (long)STALL_TIMEOUT_S) &&
           !curl->set(handle, CURLOPT_USERAGENT, "elastic-train/" ELASTIC_VERSION) &&
           !curl->set(handle, CURLOPT_ERRORBUFFER, t->problem) &&
           !curl->set(handle, CURLOPT_HEADERFUNCTION, take_header) &&
           !curl->set(handle, CURLOPT_HEADERDATA, t) &&
           !curl->set(handle, CURLOPT_WRITEFUNCTION, take_bytes) &&
           !curl->set(handle, CURLOPT_WRITEDATA, t) &&
           !curl->set(handle, CURLOPT_XFERINFOFUNCTION, show_progress) &&
           !curl->set(handle, CURLOPT_XFERINFODATA, t) &&
           !curl->set(handle, CURLOPT_NOPROGRESS, 0L) &&
           (!authorities || !*authorities || !curl->set(handle, CURLOPT_CAINFO, authorities)) &&
           (t->draft || !curl->set(handle, CURLOPT_NOBODY, 1L)) &&
           (!t->avoids_proxy || !curl->set(handle, CURLOPT_PROXY, "")) &&
           (!t->token || (!curl->set(handle, CURLOPT_HTTPAUTH, CURLAUTH_BEARER) &&
                          !curl->set(handle, CURLOPT_XOAUTH2_BEARER, t->token)));
}

static bool may_pass(long status)
{
    return status >= 500 || status == HTTP_REQUEST_TIMEOUT || status == HTTP_TOO_MANY_REQUESTS;
}

/* Replaces `url` with where the server redirects to, or with "" once the file has come. */
static el_status perform(transfer *t, char url[EL_URL_BYTES])
{
    CURLcode code = t->curl->perform(t->handle);
    if (t->line_open) (void)fputs("\r\033[K", stderr);
    long status = t->download->answer.http_status = status_of(t);
    EL_TRY(t->written);
    if (status == 0 || (status == HTTP_OK && code != CURLE_OK))
        return el_fail(t->err, EL_IO, "the download failed: %s",
                       *t->problem ? t->problem : t->curl->explain(code));
    const char *next = "";
    if (status == HTTP_OK && t->draft) el_log("downloaded %.1f MB", t->bytes / 1e6);
    if (status != HTTP_OK &&
        (t->curl->get(t->handle, CURLINFO_REDIRECT_URL, &next) != CURLE_OK || !next))
        return el_fail(t->err, may_pass(status) ? EL_IO : EL_INVALID, "the server answered %ld%s",
                       status, status == EL_HTTP_NOT_FOUND ? " (not found)" : "");
    if (el_copy(url, EL_URL_BYTES, next)) return EL_OK;
    return el_fail(t->err, EL_IO, "the download failed: it is redirected to too long a URL");
}

/* Decides which secrets the server may get. A proxy would read those of a plain request. */
static el_status guard_secrets(transfer *t, const server *to)
{
    bool is_private = to->is_encrypted || to->is_loopback;
    if (to->has_user && !is_private)
        return el_fail(t->err, EL_INVALID,
                       "its user and password would go unencrypted to %s; use https://",
                       to->origin);
    const char *token = t->is_own_server ? t->download->token : NULL;
    t->download->answer.token_withheld |= token && !is_private;
    t->token = is_private ? token : NULL;
    t->avoids_proxy = !to->is_encrypted && (t->token || to->has_user);
    return EL_OK;
}

/* Follows redirections by itself, as each server is judged before it is asked. */
static el_status attempt(transfer *t, const char *first_url)
{
    const transfer blank = *t;
    server own;
    char url[EL_URL_BYTES];
    t->download->answer = (el_http_response){0};
    if (!el_copy(url, sizeof url, first_url) || !find_server(t->curl, url, &own))
        return el_fail(t->err, EL_INVALID, "its URL is malformed");
    server to = own;
    for (int redirections = 0; *url; redirections++) {
        bool was_encrypted = to.is_encrypted;
        if (redirections > REDIRECT_LIMIT || !find_server(t->curl, url, &to) ||
            (was_encrypted && !to.is_encrypted))
            return el_fail(t->err, EL_IO,
                           "the download failed: it is redirected without end, from https:// to "
                           "http://, or to another protocol");
        *t = blank;
        t->is_own_server = el_same(to.origin, own.origin);
        if (!t->is_own_server && !t->draft) break;
        t->show_ms = el_now_ms() + (t->terminal ? TERMINAL_INTERVAL_MS : LOG_INTERVAL_MS);
        EL_TRY(guard_secrets(t, &to));
        t->handle = t->curl->init();
        el_status status =
            t->handle && configure(t, url)
                ? perform(t, url)
                : el_fail(t->err, EL_IO, "libcurl cannot be set up for the download");
        t->curl->cleanup(t->handle);
        EL_TRY(status);
    }
    return EL_OK;
}

/* Doubles from 1 s. A random quarter keeps a job's nodes from all coming back at once. */
static double choose_wait_s(int attempts, int64_t retry_after_s)
{
    double wait_s = retry_after_s >= 0 ? (double)retry_after_s : 1 << (attempts - 1);
    return wait_s * (1 + randombytes_uniform(250) / 1000.0);
}

el_status el_download_run(el_download *download, const char *url, el_atomic_file *draft,
                          el_error *err)
{
    library curl;
    download->answer = (el_http_response){0};
    EL_TRY(load_library(&curl, err));
    double waited_s = 0;
    for (int attempts = 1;; attempts++) {
        transfer t = {.curl = &curl,
                      .download = download,
                      .draft = draft,
                      .err = err,
                      .terminal = el_log_is_terminal(),
                      .retry_after_s = -1};
        el_status status = attempt(&t, url);
        if (status == EL_OK || !may_pass(download->answer.http_status)) return status;
        double wait_s = choose_wait_s(attempts, t.retry_after_s);
        waited_s += wait_s;
        if (waited_s > WAITING_LIMIT_S) {
            el_append(err->message, sizeof err->message, "; try again in ");
            el_append_duration(err->message, sizeof err->message, wait_s);
        }
        if (attempts == ATTEMPT_LIMIT || waited_s > WAITING_LIMIT_S) return status;
        el_log("%s: %s; trying again in %.0f s", download->label, err->message, wait_s);
        el_sleep_seconds(wait_s);
    }
}

void el_download_complete_answer(el_download *download, const char *url)
{
    el_http_response *known = &download->answer;
    library curl;
    el_error ignored;
    if ((*known->hash && *known->commit) || load_library(&curl, &ignored) != EL_OK) return;
    el_download head = *download;
    transfer t = {.curl = &curl, .download = &head, .err = &ignored};
    if (attempt(&t, url) != EL_OK) return;
    if (!*known->hash) el_copy(known->hash, sizeof known->hash, head.answer.hash);
    if (!*known->commit) el_copy(known->commit, sizeof known->commit, head.answer.commit);
}

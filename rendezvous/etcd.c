#include "rendezvous/etcd.h"

#include <curl/curl.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/channel.h"
#include "common/base/json.h"
#include "common/base/net.h"
#include "common/base/text.h"
#include "rendezvous/etcd_access.h"
#include "rendezvous/etcd_certificates.h"
#include "rendezvous/etcd_endpoints.h"

enum {
    URL_BYTES = EL_ENDPOINT_BYTES,
    CONNECT_TIMEOUT_MS = 2000,
    LOGIN_TIMEOUT_MS = 5000, /* etcd hashes the password, which is slow by design */
    HEADER_LIMIT_BYTES = 64 << 10,
    TOKEN_BYTES = 4096,
    /* An etcd that ends hangs up too, but then takes no more connections. */
    STEADY_HANG_UPS = 4,
};

struct el_etcd {
    CURLM *multi;
    el_endpoints endpoints;
    size_t current;
    char local_address[EL_HOST_BYTES];
    el_etcd_call *calls; /* a list of them all */
    char last_why[EL_ETCD_WHY_BYTES], refusal[EL_ETCD_WHY_BYTES];
    bool refusal_is_of_tls;
    unsigned hang_ups; /* on plain HTTP, in a row */

    el_etcd_access access;
    el_etcd_memory_files certificates;
    el_etcd_call *login;
    bool logged_in;
    uint64_t logins;
    char token[TOKEN_BYTES]; /* empty if etcd has no accounts */
};

typedef enum { IDLE, AWAITING_LOGIN, SENT, DONE, FAILED } call_state;

struct el_etcd_call {
    el_etcd *etcd;
    el_etcd_call *next;
    CURL *easy;
    struct curl_slist *headers;
    call_state state;

    char path[32];
    char *body;
    long timeout_ms;
    char endpoint[URL_BYTES];
    uint64_t login; /* whose token it carries */
    bool may_repeat;

    unsigned earlier_hang_ups;
    el_etcd_transport transport;
    size_t header_bytes;
    char opening[128]; /* of the answer, in case that is not JSON */
    el_lines received;
    el_etcd_failure failure;
};

el_status el_etcd_check_endpoints(const char *urls, el_error *err)
{
    el_endpoints parsed;
    return el_endpoints_parse(&parsed, urls, err);
}

el_status el_etcd_set_endpoints(el_etcd *etcd, const char *urls, el_error *err)
{
    /* Calls that have yet to connect go through the open folder. */
    if (etcd->endpoints.has_folder && el_same(etcd->endpoints.urls[0], urls)) return EL_OK;
    el_endpoints made;
    EL_TRY(el_endpoints_init(&made, urls, err));
    el_endpoints_deinit(&etcd->endpoints);
    etcd->endpoints = made;
    etcd->current = 0;
    return EL_OK;
}

el_status el_etcd_create(const char *urls, el_etcd **out, el_error *err)
{
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return el_fail(err, EL_IO, "cannot set up libcurl");
    el_etcd *etcd = calloc(1, sizeof *etcd);
    if (!etcd) return el_fail_nomem(err, "setting up the etcd client");
    etcd->multi = curl_multi_init();
    el_status status = etcd->multi ? el_etcd_set_endpoints(etcd, urls, err)
                                   : el_fail_nomem(err, "setting up the etcd client");
    if (status == EL_OK) status = el_etcd_call_create(etcd, &etcd->login, err);
    if (status != EL_OK) {
        el_etcd_destroy(etcd);
        return status;
    }
    *out = etcd;
    return EL_OK;
}

void el_etcd_destroy(el_etcd *etcd)
{
    if (!etcd) return;
    el_etcd_call_destroy(etcd->login);
    curl_multi_cleanup(etcd->multi);
    el_endpoints_deinit(&etcd->endpoints);
    el_etcd_memory_files_deinit(&etcd->certificates);
    free(etcd);
    curl_global_cleanup();
}

const char *el_etcd_local_address(const el_etcd *etcd)
{
    return etcd->local_address;
}

el_status el_etcd_set_access(el_etcd *etcd, const el_etcd_access *access, el_error *err)
{
    EL_TRY(el_endpoints_check_access(&etcd->endpoints, access, err));
    etcd->access = *access;
    return EL_OK;
}

el_status el_etcd_use_secret(el_etcd *etcd, const el_secret *secret, el_error *err)
{
    EL_ASSERT(!etcd->access.cert);
    EL_TRY(el_etcd_memory_files_init(&etcd->certificates, secret, err));
    etcd->access.cacert = etcd->certificates.authority.path;
    etcd->access.cert = etcd->access.key = etcd->certificates.identity.path;
    etcd->access.hosted = true;
    etcd->hang_ups = 0;
    el_endpoints_use_tls(&etcd->endpoints);
    return EL_OK;
}

const char *el_etcd_refusal(const el_etcd *etcd)
{
    for (size_t i = 0; i < etcd->endpoints.count; i++)
        if (!etcd->endpoints.refuses[i]) return NULL;
    return etcd->refusal;
}

bool el_etcd_may_be_closed(const el_etcd *etcd)
{
    return etcd->hang_ups >= STEADY_HANG_UPS || (el_etcd_refusal(etcd) && etcd->refusal_is_of_tls);
}

static size_t receive(char *bytes, size_t size, size_t count, void *user)
{
    el_etcd_call *call = user;
    size_t kept = strlen(call->opening);
    size_t more = EL_MIN(size * count, sizeof call->opening - 1 - kept);
    memcpy(call->opening + kept, bytes, more);
    call->opening[kept + more] = '\0';
    return el_lines_add(&call->received, bytes, size * count) ? size * count : 0;
}

static size_t receive_header(char *bytes, size_t size, size_t count, void *user)
{
    (void)bytes;
    el_etcd_call *call = user;
    call->header_bytes += size * count;
    return call->header_bytes <= HEADER_LIMIT_BYTES ? size * count : 0;
}

/* Otherwise workers would inherit our connections, and keep them open after we have closed them. */
static int close_on_exec(void *user, curl_socket_t fd, curlsocktype purpose)
{
    (void)user, (void)purpose;
    return fcntl(fd, F_SETFD, FD_CLOEXEC) == 0 ? CURL_SOCKOPT_OK : CURL_SOCKOPT_ERROR;
}

el_status el_etcd_call_create(el_etcd *etcd, el_etcd_call **out, el_error *err)
{
    el_etcd_call *call = calloc(1, sizeof *call);
    if (!call) return el_fail_nomem(err, "setting up the etcd client");
    call->etcd = etcd;
    call->next = etcd->calls;
    etcd->calls = call;
    CURL *easy = call->easy = curl_easy_init();
    /* The empty proxy keeps http_proxy from diverting traffic that belongs inside the cluster. */
    if (!easy || curl_easy_setopt(easy, CURLOPT_PROXY, "") ||
        curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L) ||
        curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) ||
        /* A member that is replaced may have another address under the same name. */
        curl_easy_setopt(easy, CURLOPT_DNS_CACHE_TIMEOUT, 5L) ||
        curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, (long)CONNECT_TIMEOUT_MS) ||
        curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L) ||
        !el_etcd_transport_attach(&call->transport, easy) ||
        curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, receive) ||
        curl_easy_setopt(easy, CURLOPT_WRITEDATA, call) ||
        curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, receive_header) ||
        curl_easy_setopt(easy, CURLOPT_HEADERDATA, call) ||
        curl_easy_setopt(easy, CURLOPT_SOCKOPTFUNCTION, close_on_exec) ||
        curl_easy_setopt(easy, CURLOPT_PRIVATE, call)) {
        el_etcd_call_destroy(call);
        return el_fail(err, EL_IO, "cannot set up libcurl");
    }
    *out = call;
    return EL_OK;
}

void el_etcd_call_destroy(el_etcd_call *call)
{
    if (!call) return;
    el_etcd_cancel(call);
    el_etcd_call **link = &call->etcd->calls;
    while (*link != call)
        link = &(*link)->next;
    *link = call->next;
    curl_easy_cleanup(call->easy);
    curl_slist_free_all(call->headers);
    free(call->body);
    free(call);
}

void el_etcd_cancel(el_etcd_call *call)
{
    if (call->state == SENT || call->state == DONE)
        EL_ASSERT(curl_multi_remove_handle(call->etcd->multi, call->easy) == CURLM_OK);
    call->state = IDLE;
    el_lines_deinit(&call->received);
}

bool el_etcd_busy(const el_etcd_call *call)
{
    return call->state != IDLE;
}

static bool set_headers(el_etcd_call *call, const char *token)
{
    char authorization[TOKEN_BYTES + 16];
    el_format(authorization, sizeof authorization, "Authorization: %s", token);
    curl_slist_free_all(call->headers);
    /* A member that has lost its quorum then fails our calls, instead of leaving them hanging. */
    call->headers = curl_slist_append(NULL, "Grpc-Metadata-Hasleader: true");
    return call->headers && curl_slist_append(call->headers, "Expect:") &&
           (!*token || curl_slist_append(call->headers, authorization)) &&
           !curl_easy_setopt(call->easy, CURLOPT_HTTPHEADER, call->headers);
}

static bool launch(el_etcd_call *call, const char *url, long timeout_ms)
{
    call->header_bytes = 0;
    *call->opening = '\0';
    call->transport = (el_etcd_transport){0};
    call->earlier_hang_ups = call->etcd->hang_ups;
    bool launched = el_etcd_access_apply(&call->etcd->access, call->easy) &&
                    !curl_easy_setopt(call->easy, CURLOPT_URL, url) &&
                    !curl_easy_setopt(call->easy, CURLOPT_TIMEOUT_MS, timeout_ms) &&
                    !curl_multi_add_handle(call->etcd->multi, call->easy);
    call->state = launched ? SENT : IDLE;
    return launched;
}

static bool post(el_etcd_call *call)
{
    el_etcd *etcd = call->etcd;
    char url[URL_BYTES + 64];
    el_copy(call->endpoint, sizeof call->endpoint, etcd->endpoints.urls[etcd->current]);
    const char *socket = el_endpoints_socket(&etcd->endpoints, etcd->access.any_owner);
    el_format(url, sizeof url, "%s/v3/%s", socket ? "http://localhost" : call->endpoint,
              call->path);
    call->login = etcd->logins;
    return set_headers(call, etcd->logged_in ? etcd->token : "") &&
           !curl_easy_setopt(call->easy, CURLOPT_UNIX_SOCKET_PATH, socket) &&
           !curl_easy_setopt(call->easy, CURLOPT_POSTFIELDS, call->body) &&
           launch(call, url, call->timeout_ms);
}

static bool set_request(el_etcd_call *call, const char *path, json_t *body, long timeout_ms)
{
    EL_ASSERT(call->state == IDLE && el_copy(call->path, sizeof call->path, path));
    free(call->body);
    call->body = body ? json_dumps(body, JSON_COMPACT) : NULL;
    json_decref(body);
    call->timeout_ms = timeout_ms;
    return call->body != NULL;
}

static bool post_after_login(el_etcd_call *call)
{
    el_etcd *etcd = call->etcd;
    if (!etcd->access.user || etcd->logged_in) return post(call);
    if (!el_etcd_busy(etcd->login) &&
        !(set_request(etcd->login, "auth/authenticate", el_etcd_access_login(&etcd->access),
                      LOGIN_TIMEOUT_MS) &&
          post(etcd->login)))
        return false;
    call->state = AWAITING_LOGIN;
    return true;
}

el_status el_etcd_start(el_etcd_call *call, const char *path, json_t *body, long timeout_ms,
                        el_error *err)
{
    call->may_repeat = call->etcd->access.user != NULL;
    if (set_request(call, path, body, timeout_ms) && post_after_login(call)) return EL_OK;
    return el_fail_nomem(err, "calling etcd");
}

static bool is_current(const el_etcd_call *call)
{
    return el_same(call->endpoint, call->etcd->endpoints.urls[call->etcd->current]);
}

/* Puts the endpoint's name in front of the reason, and notes who has refused us. */
static void blame_endpoint(const el_etcd_call *call, el_etcd_failure *failure)
{
    el_etcd *etcd = call->etcd;
    el_format(etcd->last_why, sizeof etcd->last_why, "%s: %s", call->endpoint, failure->why);
    el_copy(failure->why, sizeof failure->why, etcd->last_why);
    if (failure->refusal != EL_REFUSED_NOWHERE) {
        el_copy(etcd->refusal, sizeof etcd->refusal, failure->why);
        etcd->refusal_is_of_tls = failure->may_be_closed;
    }
    for (size_t i = 0; i < etcd->endpoints.count; i++)
        if (failure->refusal == EL_REFUSED_EVERYWHERE ||
            (failure->refusal == EL_REFUSED_HERE &&
             el_same(call->endpoint, etcd->endpoints.urls[i])))
            etcd->endpoints.refuses[i] = true;
}

/* At a hosted etcd's address, the next job's follows the last one's. */
static void forget_refusal(el_etcd *etcd)
{
    if (etcd->access.hosted) etcd->endpoints.refuses[0] = false;
}

static void move_on(const el_etcd_call *call, el_etcd_failure *failure)
{
    el_etcd *etcd = call->etcd;
    blame_endpoint(call, failure);
    /* Every member would say the same. */
    if (failure->code == EL_ETCD_NOT_FOUND || failure->code == EL_ETCD_DENIED ||
        failure->code == EL_ETCD_FULL || !is_current(call))
        return;
    etcd->current = (etcd->current + 1) % etcd->endpoints.count;
}

/* False if there is nothing yet. Otherwise *reply is to be released, or is NULL for a failure. */
static bool read_answer(el_etcd_call *call, json_t **reply, el_etcd_failure *failure)
{
    if (call->state != DONE && !(call->state == SENT && call->timeout_ms == 0)) return false;
    json_t *line = el_lines_take(&call->received);
    *reply = line ? json_incref(el_etcd_unwrap(line, failure)) : NULL;
    if (line) {
        json_decref(line);
        return true;
    }
    if (call->state != DONE) return false;
    long status = 0;
    (void)curl_easy_getinfo(call->easy, CURLINFO_RESPONSE_CODE, &status);
    *failure = call->transport.code == CURLE_OK
                   ? el_etcd_explain_text(status, call->opening)
                   : el_etcd_explain_transport(&call->etcd->access, &call->transport);
    return true;
}

/* It goes into a header, which it must not be able to end. */
static bool keep_token(el_etcd *etcd, const char *token)
{
    for (const char *next = token; *next; next++)
        if (*next <= ' ' || *next > '~') return false;
    return *token && el_copy(etcd->token, sizeof etcd->token, token);
}

/* Sends the calls that were waiting for it, or fails them. False if out of memory. */
static bool finish_login(el_etcd *etcd)
{
    json_t *reply;
    el_etcd_failure failure = {.why = "its answer to the login has no usable token"};
    if (!read_answer(etcd->login, &reply, &failure)) return true;
    el_etcd_cancel(etcd->login);
    *etcd->token = '\0';
    etcd->logins++;
    etcd->logged_in = reply ? keep_token(etcd, el_json_text(reply, "token")) : failure.no_accounts;
    json_decref(reply);
    if (!etcd->logged_in) move_on(etcd->login, &failure);
    bool posted = true;
    for (el_etcd_call *call = etcd->calls; call; call = call->next) {
        if (call->state != AWAITING_LOGIN) continue;
        call->state = etcd->logged_in ? IDLE : FAILED;
        call->failure = failure;
        if (etcd->logged_in) posted &= post(call);
    }
    return posted;
}

/* Calls that were under way together count once. */
static void count_hang_up(el_etcd_call *call)
{
    el_etcd *etcd = call->etcd;
    CURLcode code = call->transport.code;
    bool is_cut = code == CURLE_GOT_NOTHING || code == CURLE_RECV_ERROR || code == CURLE_SEND_ERROR;
    if (!is_cut || call->header_bytes > 0 || !el_starts_with(call->endpoint, "http://"))
        etcd->hang_ups = 0;
    else if (call->earlier_hang_ups == etcd->hang_ups)
        etcd->hang_ups++;
    call->transport.keeps_hanging_up = etcd->hang_ups >= STEADY_HANG_UPS;
}

static void mark_done(el_etcd *etcd, const CURLMsg *message)
{
    char *owner;
    char *address;
    EL_ASSERT(curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &owner) == CURLE_OK);
    el_etcd_call *call = (el_etcd_call *)owner;
    call->state = DONE;
    call->transport.code = message->data.result;
    count_hang_up(call);
    if (call->transport.code == CURLE_COULDNT_CONNECT) forget_refusal(etcd);
    /* A last reply need not end its line. */
    if (!el_lines_add(&call->received, "\n", 1)) call->transport.code = CURLE_WRITE_ERROR;
    if (call->transport.code != CURLE_OK) return;
    if (el_starts_with(call->endpoint, EL_ETCD_SOCKET_SCHEME))
        el_copy(etcd->local_address, sizeof etcd->local_address, "127.0.0.1");
    else if (curl_easy_getinfo(call->easy, CURLINFO_LOCAL_IP, &address) == CURLE_OK && address &&
             *address)
        el_copy(etcd->local_address, sizeof etcd->local_address, address);
}

el_status el_etcd_wait(el_etcd *etcd, const struct pollfd *fds, size_t count, int timeout_ms,
                       el_error *err)
{
    struct curl_waitfd extra[EL_ETCD_WAIT_FD_LIMIT];
    EL_ASSERT(count <= EL_COUNT(extra));
    for (size_t i = 0; i < count; i++)
        extra[i] = (struct curl_waitfd){.fd = fds[i].fd, .events = CURL_WAIT_POLLIN};
    int running;
    CURLMcode code = curl_multi_poll(etcd->multi, extra, (unsigned)count, timeout_ms, NULL);
    if (code == CURLM_OK) code = curl_multi_perform(etcd->multi, &running);
    if (code != CURLM_OK) return el_fail(err, EL_IO, "libcurl: %s", curl_multi_strerror(code));
    int queued;
    for (const CURLMsg *message; (message = curl_multi_info_read(etcd->multi, &queued));)
        if (message->msg == CURLMSG_DONE) mark_done(etcd, message);
    return finish_login(etcd) ? EL_OK : el_fail_nomem(err, "calling etcd");
}

/* Sends the call once more, with a newer token than the one that it was turned away for. */
static bool repeat(el_etcd_call *call)
{
    if (!call->may_repeat) return false;
    call->may_repeat = false;
    if (call->login == call->etcd->logins) call->etcd->logged_in = false;
    el_etcd_cancel(call);
    return post_after_login(call);
}

bool el_etcd_take(el_etcd_call *call, el_etcd_result *out)
{
    json_t *reply = NULL;
    el_etcd_failure failure = {0};
    if (call->state == FAILED) {
        failure = call->failure;
    } else if (!read_answer(call, &reply, &failure)) {
        if (call->state != SENT || call->timeout_ms != 0 || is_current(call)) return false;
        el_copy(failure.why, sizeof failure.why, call->etcd->last_why);
    } else if (reply) {
        forget_refusal(call->etcd);
        *out = (el_etcd_result){.reply = reply};
        call->may_repeat = false; /* a stream would give its replies twice */
        if (call->timeout_ms != 0) el_etcd_cancel(call);
        return true;
    } else if (failure.wants_login && repeat(call)) {
        return false;
    } else {
        move_on(call, &failure);
    }
    *out = (el_etcd_result){.failed = true, .code = failure.code};
    el_copy(out->why, sizeof out->why, failure.why);
    el_etcd_cancel(call);
    return true;
}

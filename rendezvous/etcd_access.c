#include "rendezvous/etcd_access.h"

#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/text.h"

void el_etcd_access_list(el_option out[EL_ETCD_ACCESS_OPTIONS], el_etcd_access *access)
{
    const el_option options[EL_ETCD_ACCESS_OPTIONS] = {
        {"etcd-cacert", "FILE", "etcd's certificate authority (default: those of the system)",
         .text = &access->cacert, .heading = "Access to etcd"},
        {"etcd-cert", "FILE", "a client certificate for etcd", .text = &access->cert},
        {"etcd-key", "FILE", "the key of that certificate", .text = &access->key},
        {"etcd-user", "NAME", "log in to etcd as this user", .text = &access->user},
        {"etcd-password-file", "FILE", "holds that user's password; or set ELASTIC_ETCD_PASSWORD",
         .text = &access->password_file},
    };
    memcpy(out, options, sizeof options);
}

static el_status set_password(el_etcd_access *access, const char *text, size_t bytes,
                              const char *origin, el_error *err)
{
    while (bytes > 0 && (text[bytes - 1] == '\n' || text[bytes - 1] == '\r'))
        bytes--;
    json_t *as_utf8 = json_stringn(text, bytes);
    bool valid = as_utf8 && bytes > 0 && bytes < sizeof access->password && !memchr(text, 0, bytes);
    json_decref(as_utf8);
    if (!valid)
        return el_fail(err, EL_INVALID, "%s: a password is 1 to %zu bytes of UTF-8", origin,
                       sizeof access->password - 1);
    el_format(access->password, sizeof access->password, "%.*s", (int)bytes, text);
    return EL_OK;
}

static el_status read_password(el_etcd_access *access, el_error *err)
{
    char *text;
    size_t bytes;
    EL_TRY(el_read_file(access->password_file, 2 * sizeof access->password, EL_INVALID, &text,
                        &bytes, err));
    el_status status = set_password(access, text, bytes, access->password_file, err);
    explicit_bzero(text, bytes);
    free(text);
    return status;
}

/* The variable is wiped as well as unset, because /proc would go on showing it. */
static el_status take_password(el_etcd_access *access, el_error *err)
{
    char *text = getenv(EL_ETCD_PASSWORD_VARIABLE);
    if (access->password_file)
        EL_TRY(read_password(access, err));
    else if (text && *text)
        EL_TRY(set_password(access, text, strlen(text), EL_ETCD_PASSWORD_VARIABLE, err));
    if (text) explicit_bzero(text, strlen(text));
    return unsetenv(EL_ETCD_PASSWORD_VARIABLE) == 0 ? EL_OK : el_fail_errno(err, EL_IO, "unsetenv");
}

static el_status check_user(const el_etcd_access *access, el_error *err)
{
    json_t *as_utf8 = json_string(access->user);
    bool valid = !access->user || (as_utf8 && !strchr(access->user, ':'));
    json_decref(as_utf8);
    if (!valid)
        return el_fail(err, EL_INVALID,
                       "--etcd-user takes a name alone; the password goes in --etcd-password-file "
                       "or " EL_ETCD_PASSWORD_VARIABLE);
    if (!access->user == !*access->password) return EL_OK;
    return el_fail(err, EL_INVALID,
                   "--etcd-user and a password, from --etcd-password-file "
                   "or " EL_ETCD_PASSWORD_VARIABLE ", go together");
}

static el_status check_readable(const char *option, const char *path, el_error *err)
{
    if (!path || access(path, R_OK) == 0) return EL_OK;
    return el_fail_errno(err, EL_INVALID, "%s: cannot read %s", option, path);
}

el_status el_etcd_access_prepare(el_etcd_access *access, el_error *err)
{
    EL_TRY(take_password(access, err));
    EL_TRY(check_user(access, err));
    if (!access->cert != !access->key)
        return el_fail(err, EL_INVALID, "--etcd-cert and --etcd-key go together");
    EL_TRY(check_readable("--etcd-cacert", access->cacert, err));
    EL_TRY(check_readable("--etcd-cert", access->cert, err));
    return check_readable("--etcd-key", access->key, err);
}

/* A cached authority or a resumed session would outlive the renewal of its file. */
static bool disable_caches(CURL *easy)
{
#if LIBCURL_VERSION_NUM >= 0x075700
    /* This fails only where there is no such cache. */
    (void)curl_easy_setopt(easy, CURLOPT_CA_CACHE_TIMEOUT, 0L);
#endif
    return !curl_easy_setopt(easy, CURLOPT_SSL_SESSIONID_CACHE, 0L);
}

bool el_etcd_access_apply(const el_etcd_access *access, CURL *easy)
{
    if (access->cacert && (curl_easy_setopt(easy, CURLOPT_CAINFO, access->cacert) ||
                           curl_easy_setopt(easy, CURLOPT_CAPATH, NULL)))
        return false;
    bool proves_secret = access->hosted && access->cacert;
    if (curl_easy_setopt(easy, CURLOPT_SSL_VERIFYHOST, proves_secret ? 0L : 2L)) return false;
    /* The empty passphrase keeps an encrypted key from prompting at the terminal. */
    return disable_caches(easy) && !curl_easy_setopt(easy, CURLOPT_SSLCERT, access->cert) &&
           !curl_easy_setopt(easy, CURLOPT_SSLKEY, access->key) &&
           !curl_easy_setopt(easy, CURLOPT_KEYPASSWD, "");
}

json_t *el_etcd_access_login(el_etcd_access *access)
{
    /* A pipe can be read only once, and a file that is being replaced leaves the last password. */
    struct stat info;
    el_error ignored;
    if (access->password_file && stat(access->password_file, &info) == 0 && S_ISREG(info.st_mode))
        (void)read_password(access, &ignored);
    return json_pack("{s:s, s:s}", "name", access->user, "password", access->password);
}

/* libcurl has no code for a client's certificate that is turned down, but shows each TLS message
 * to a debug callback. An alert is the only one of two bytes: its level and its number. */
static int note_alert(CURL *easy, curl_infotype type, char *bytes, size_t count, void *user)
{
    (void)easy;
    el_etcd_transport *transport = user;
    if (type == CURLINFO_SSL_DATA_IN && count == 2 && bytes[0] == SSL3_AL_FATAL)
        transport->alert = (uint8_t)bytes[1];
    return 0;
}

bool el_etcd_transport_attach(el_etcd_transport *transport, CURL *easy)
{
    return !curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, transport->detail) &&
           !curl_easy_setopt(easy, CURLOPT_DEBUGFUNCTION, note_alert) &&
           !curl_easy_setopt(easy, CURLOPT_DEBUGDATA, transport) &&
           !curl_easy_setopt(easy, CURLOPT_VERBOSE, 1L);
}

static bool refuses_our_certificate(uint8_t alert)
{
    return (alert >= SSL_AD_BAD_CERTIFICATE && alert <= SSL_AD_CERTIFICATE_UNKNOWN) ||
           alert == SSL_AD_UNKNOWN_CA || alert == SSL_AD_CERTIFICATE_REQUIRED;
}

static const char *remedy_for(const el_etcd_transport *transport)
{
    CURLcode code = transport->code;
    if (code == CURLE_PEER_FAILED_VERIFICATION)
        return "its certificate is not trusted; give its authority as --etcd-cacert, and a host "
               "name that the certificate lists";
    if (code == CURLE_SSL_CACERT_BADFILE) return "--etcd-cacert must be a PEM certificate";
    /* libcurl 8 gives the second for a key that it cannot use. */
    if (code == CURLE_SSL_CERTPROBLEM || code == CURLE_BAD_FUNCTION_ARGUMENT)
        return "--etcd-cert and --etcd-key must be a matching pair in PEM, with no passphrase";
    if (refuses_our_certificate(transport->alert))
        return "it wants a valid client certificate from its own authority; give --etcd-cert and "
               "--etcd-key";
    return NULL;
}

#define SAME_SECRET "give every node the same --secret-file or " EL_SECRET_VARIABLE

/* These have other causes too, which pass: an etcd that is starting or ending, or a proxy before
 * one that is down. */
static const char *hint_for(const el_etcd_transport *transport, bool hosted)
{
    if (transport->keeps_hanging_up)
        return hosted ? "; if it is closed with a secret, " SAME_SECRET
                      : "; if it speaks TLS, write https:// and give --etcd-cacert";
    if (transport->code == CURLE_SSL_CONNECT_ERROR)
        return hosted ? "; if its host was given no secret, " SAME_SECRET
                      : "; if it has no TLS, write http://";
    return transport->code == CURLE_SEND_ERROR && !hosted ? "; if it has TLS, check --etcd-cert"
                                                          : "";
}

el_etcd_failure el_etcd_explain_transport(const el_etcd_access *access,
                                          const el_etcd_transport *transport)
{
    bool is_untrusted = transport->code == CURLE_PEER_FAILED_VERIFICATION;
    const char *remedy = remedy_for(transport);
    el_etcd_failure failure = {.may_be_closed = is_untrusted,
                               .refusal = remedy ? EL_REFUSED_HERE : EL_REFUSED_NOWHERE};
    if (access->hosted && is_untrusted)
        el_copy(failure.why, sizeof failure.why,
                "it is closed with another secret; " SAME_SECRET ", or the same work folder");
    else if (remedy)
        el_format(failure.why, sizeof failure.why, "%s (%s)", remedy, transport->detail);
    else if (transport->code == CURLE_WRITE_ERROR) /* our callbacks took no more */
        el_copy(failure.why, sizeof failure.why, "its answer is too large");
    else
        el_format(failure.why, sizeof failure.why, "%s%s", curl_easy_strerror(transport->code),
                  hint_for(transport, access->hosted));
    return failure;
}

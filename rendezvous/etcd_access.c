#include "rendezvous/etcd_access.h"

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

static const char *remedy_for(CURLcode outcome, const char *detail)
{
    if (outcome == CURLE_PEER_FAILED_VERIFICATION)
        return EL_ETCD_UNTRUSTED "; give its authority as --etcd-cacert, and a host "
                                 "name that the certificate lists";
    if (outcome == CURLE_SSL_CACERT_BADFILE) return "--etcd-cacert must be a PEM certificate";
    if (outcome == CURLE_SSL_CERTPROBLEM || strstr(detail, "private key"))
        return "--etcd-cert and --etcd-key must be a matching pair in PEM, with no passphrase";
    if (strstr(detail, "alert") && (strstr(detail, "certificate") || strstr(detail, "unknown ca")))
        return "it wants a valid client certificate from its own authority; give --etcd-cert and "
               "--etcd-key";
    if (strstr(detail, "wrong version number")) return "it does not speak TLS; write http://";
    return NULL;
}

/* These have other causes too, which pass. */
static const char *hint_for(CURLcode outcome)
{
    if (outcome == CURLE_SSL_CONNECT_ERROR) return "; if it has no TLS, write http://";
    return outcome == CURLE_SEND_ERROR ? "; if it has TLS, check --etcd-cert" : "";
}

el_etcd_failure el_etcd_explain_transport(const el_etcd_access *access, CURLcode outcome,
                                          const char *detail)
{
    if (access->hosted && outcome == CURLE_PEER_FAILED_VERIFICATION)
        return (el_etcd_failure){.refusal = EL_REFUSED_HERE,
                                 .why = "it is closed with another secret; give every node the "
                                        "same --secret-file or " EL_SECRET_VARIABLE
                                        ", or the same work folder"};
    /* An etcd that is starting or ending hangs up in the same way. */
    if (access->hosted && outcome == CURLE_SSL_CONNECT_ERROR)
        return (el_etcd_failure){
            .why = "it hangs up on TLS; if its host was given no secret, give every node the same "
                   "--secret-file or " EL_SECRET_VARIABLE};
    const char *remedy = remedy_for(outcome, detail);
    el_etcd_failure failure = {.refusal = remedy ? EL_REFUSED_HERE : EL_REFUSED_NOWHERE};
    if (remedy)
        el_format(failure.why, sizeof failure.why, "%s (%s)", remedy, detail);
    else if (outcome == CURLE_WRITE_ERROR) /* our callbacks took no more */
        el_copy(failure.why, sizeof failure.why, "its answer is too large");
    else
        el_format(failure.why, sizeof failure.why, "%s%s", curl_easy_strerror(outcome),
                  access->hosted ? "" : hint_for(outcome));
    return failure;
}

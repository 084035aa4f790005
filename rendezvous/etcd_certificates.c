#include "rendezvous/etcd_certificates.h"

#include <inttypes.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/text.h"

/* P-256 and not Ed25519, which Go's TLS lacks before 1.13, and so do some builds of etcd 3.4. */
static EVP_PKEY *derive_authority_key(const el_secret *secret)
{
    /* An ECPrivateKey of RFC 5915 is these bytes around the number. */
    static const uint8_t version[] = {0x30, 0x31, 0x02, 0x01, 0x01, 0x04, EL_KEY_BYTES};
    static const uint8_t curve[] = {0xa0, 0x0a, 0x06, 0x08, 0x2a, 0x86,
                                    0x48, 0xce, 0x3d, 0x03, 0x01, 0x07};
    el_secret number = el_secret_derive(secret, "etcd authority");
    number.key[0] &= 0x7f; /* below the order of the curve */
    uint8_t der[sizeof version + sizeof number.key + sizeof curve];
    memcpy(der, version, sizeof version);
    memcpy(der + sizeof version, number.key, sizeof number.key);
    memcpy(der + sizeof version + sizeof number.key, curve, sizeof curve);
    const uint8_t *next = der;
    return d2i_PrivateKey(EVP_PKEY_EC, NULL, &next, sizeof der);
}

static bool set_name(X509_NAME *name, const char *text)
{
    return X509_NAME_add_entry_by_txt(name, "O", MBSTRING_ASC, (const uint8_t *)text, -1, -1, 0);
}

static bool add_extension(X509 *certificate, int nid, const char *value)
{
    X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, NULL, nid, value);
    bool added = extension && X509_add_ext(certificate, extension, -1);
    X509_EXTENSION_free(extension);
    return added;
}

static bool set_uses(X509 *certificate, bool is_authority)
{
    if (is_authority)
        return add_extension(certificate, NID_basic_constraints, "critical,CA:TRUE") &&
               add_extension(certificate, NID_key_usage, "critical,keyCertSign");
    /* etcd's gateway calls etcd with the server's certificate. */
    return add_extension(certificate, NID_key_usage, "critical,digitalSignature") &&
           add_extension(certificate, NID_ext_key_usage, "serverAuth,clientAuth");
}

/* It is valid at any time, as the secret is, so no node's clock matters. */
static bool issue(BIO *out, EVP_PKEY *key, EVP_PKEY *authority_key, const char *authority)
{
    bool is_authority = key == authority_key;
    X509 *made = X509_new();
    bool issued =
        made && X509_set_version(made, X509_VERSION_3) &&
        ASN1_INTEGER_set(X509_get_serialNumber(made), is_authority ? 1 : 2) &&
        ASN1_TIME_set_string_X509(X509_getm_notBefore(made), "19700101000000Z") &&
        ASN1_TIME_set_string_X509(X509_getm_notAfter(made), "99991231235959Z") &&
        set_name(X509_get_issuer_name(made), authority) &&
        set_name(X509_get_subject_name(made), is_authority ? authority : "Elastic Train node") &&
        X509_set_pubkey(made, key) && set_uses(made, is_authority) &&
        X509_sign(made, authority_key, EVP_sha256()) > 0 && PEM_write_bio_X509(out, made);
    X509_free(made);
    return issued;
}

static bool take_text(BIO *from, char out[EL_PEM_BYTES])
{
    int length = BIO_read(from, out, EL_PEM_BYTES - 1);
    out[EL_MAX(length, 0)] = '\0';
    return length > 0 && BIO_eof(from);
}

el_status el_etcd_certificates_make(el_etcd_certificates *out, const el_secret *secret,
                                    el_error *err)
{
    /* With one name for all, another secret would look like a damaged signature, not a stranger. */
    char name[32];
    el_format(name, sizeof name, "Elastic Train job %08" PRIx32, el_secret_fingerprint(secret));
    EVP_PKEY *authority_key = derive_authority_key(secret);
    EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
    BIO *text = BIO_new(BIO_s_mem());
    bool made = authority_key && key && text && issue(text, authority_key, authority_key, name) &&
                take_text(text, out->authority) && issue(text, key, authority_key, name) &&
                PEM_write_bio_PrivateKey(text, key, NULL, NULL, 0, NULL, NULL) &&
                take_text(text, out->identity);
    BIO_free(text);
    EVP_PKEY_free(key);
    EVP_PKEY_free(authority_key);
    if (made) return EL_OK;
    char why[256];
    ERR_error_string_n(ERR_get_error(), why, sizeof why);
    return el_fail(err, EL_IO, "OpenSSL cannot make etcd's certificates: %s", why);
}

static el_status fill(el_memory_file *file, const char *text, el_error *err)
{
    file->fd = memfd_create("etcd certificate", MFD_CLOEXEC);
    if (file->fd >= 0) el_format(file->path, sizeof file->path, "/proc/self/fd/%d", file->fd);
    if (file->fd >= 0 && el_write_all(file->fd, text, strlen(text))) return EL_OK;
    return el_fail_errno(err, EL_IO, "cannot keep etcd's certificates in memory");
}

el_status el_etcd_memory_files_init(el_etcd_memory_files *files, const el_secret *secret,
                                    el_error *err)
{
    el_etcd_certificates made;
    EL_TRY(el_etcd_certificates_make(&made, secret, err));
    EL_TRY(fill(&files->authority, made.authority, err));
    return fill(&files->identity, made.identity, err);
}

void el_etcd_memory_files_deinit(el_etcd_memory_files *files)
{
    if (*files->authority.path) close(files->authority.fd);
    if (*files->identity.path) close(files->identity.fd);
    *files = (el_etcd_memory_files){0};
}

/* The process may use OpenSSL for other things, as Python does. So each connection has a context of
 * its own, nothing global is set, and the thread's queue of errors is left empty. */
#include "common/protocol/connection.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/net.h"

/* One AES-GCM key is good for about 2^24 records (RFC 8446, 5.5), which a ring can send in minutes,
 * and OpenSSL does not count them. */
enum { RECORD_BYTES = SSL3_RT_MAX_PLAIN_LENGTH, RECORDS_PER_KEY = 1 << 16 };

/* A record is checked only when it is whole, so one whose length was raised on the way would be
 * waited for without end. No sender pauses within a record. */
enum { RECORD_PATIENCE_MS = 60000 };

/* A pre-shared key is tied to one hash, and these are the suites with SHA-256. */
static const char suites[] = "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256";
static const uint8_t preferred_suite[2] = {0x13, 0x01};
static const uint8_t identity[] = "elastic-train";

struct el_tls {
    SSL *ssl;
    SSL_SESSION *key;
    BIO_METHOD *socket_method;
    int fd;
    int socket_error;  /* the errno that ended the connection, or 0 */
    bool more;         /* another record follows at once, and may share a packet with this one */
    size_t records;    /* sent under the present key */
    uint64_t heard_ms; /* when the socket last gave bytes */
};

/* OpenSSL's own socket BIO writes with write(), which raises SIGPIPE. */
static int write_socket(BIO *bio, const char *bytes, int count)
{
    el_tls *tls = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    ssize_t sent = send(tls->fd, bytes, (size_t)count, MSG_NOSIGNAL | (tls->more ? MSG_MORE : 0));
    if (sent >= 0) return (int)sent;
    if (errno == EAGAIN || errno == EINTR)
        BIO_set_retry_write(bio);
    else
        tls->socket_error = errno;
    return -1;
}

static int read_socket(BIO *bio, char *bytes, int count)
{
    el_tls *tls = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    size_t got = 0;
    if (!el_receive_some(tls->fd, bytes, (size_t)count, &got))
        tls->socket_error = errno;
    else if (got == 0)
        BIO_set_retry_read(bio);
    else
        tls->heard_ms = el_now_ms();
    return got > 0 ? (int)got : -1;
}

static long control_socket(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static bool attach_socket(el_tls *tls)
{
    BIO_METHOD *method = tls->socket_method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "el_connection");
    if (!method || !BIO_meth_set_write(method, write_socket) ||
        !BIO_meth_set_read(method, read_socket) || !BIO_meth_set_ctrl(method, control_socket))
        return false;
    BIO *bio = BIO_new(method);
    if (!bio) return false;
    BIO_set_data(bio, tls);
    BIO_set_init(bio, 1);
    SSL_set_bio(tls->ssl, bio, bio);
    return true;
}

/* There is one key, so its name does not matter. */
static int find_key(SSL *ssl, const uint8_t *name, size_t name_bytes, SSL_SESSION **out)
{
    (void)name, (void)name_bytes;
    const el_tls *tls = BIO_get_data(SSL_get_rbio(ssl));
    *out = SSL_SESSION_dup(tls->key);
    return *out != NULL;
}

static int offer_key(SSL *ssl, const EVP_MD *hash, const uint8_t **name, size_t *name_bytes,
                     SSL_SESSION **out)
{
    (void)hash;
    *name = identity;
    *name_bytes = sizeof identity - 1;
    return find_key(ssl, *name, *name_bytes, out);
}

static bool attach_key(el_tls *tls, const uint8_t key[EL_KEY_BYTES])
{
    SSL_set_psk_use_session_callback(tls->ssl, offer_key);
    SSL_set_psk_find_session_callback(tls->ssl, find_key);
    const SSL_CIPHER *suite = SSL_CIPHER_find(tls->ssl, preferred_suite);
    tls->key = SSL_SESSION_new();
    return suite && tls->key && SSL_SESSION_set1_master_key(tls->key, key, EL_KEY_BYTES) &&
           SSL_SESSION_set_cipher(tls->key, suite) &&
           SSL_SESSION_set_protocol_version(tls->key, TLS1_3_VERSION);
}

/* These override the machine's openssl.cnf, which still chooses the group of the key exchange. */
static bool configure(SSL *ssl, bool calling)
{
    (calling ? SSL_set_connect_state : SSL_set_accept_state)(ssl);
    SSL_clear_options(ssl, SSL_OP_ALLOW_NO_DHE_KEX | SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
    SSL_set_options(ssl, SSL_OP_NO_TICKET);
    SSL_set_mode(ssl, SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER | SSL_MODE_AUTO_RETRY);
    SSL_set_read_ahead(ssl, 1);
    return SSL_set_min_proto_version(ssl, TLS1_3_VERSION) &&
           SSL_set_max_proto_version(ssl, TLS1_3_VERSION) && SSL_set_ciphersuites(ssl, suites) &&
           SSL_set_num_tickets(ssl, 0) && SSL_set_max_early_data(ssl, 0);
}

static bool lose(int cause)
{
    ERR_clear_error();
    errno = cause;
    return false;
}

bool el_connection_start_tls(el_connection *connection, bool calling,
                             const uint8_t key[EL_KEY_BYTES])
{
    EL_ASSERT(connection->fd >= 0 && !connection->tls);
    el_tls *tls = connection->tls = calloc(1, sizeof *tls);
    if (!tls) return lose(ENOMEM);
    tls->fd = connection->fd;
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    tls->ssl = context ? SSL_new(context) : NULL;
    SSL_CTX_free(context);
    if (tls->ssl && configure(tls->ssl, calling) && attach_socket(tls) && attach_key(tls, key))
        return true;
    return lose(EPROTONOSUPPORT);
}

/* After a call that did not succeed: whether it merely has to wait for the socket. */
static bool is_blocked(const el_tls *tls, int result)
{
    int cause = SSL_get_error(tls->ssl, result);
    if (cause == SSL_ERROR_WANT_READ || cause == SSL_ERROR_WANT_WRITE) return true;
    return lose(cause == SSL_ERROR_SYSCALL && tls->socket_error ? tls->socket_error : EBADMSG);
}

bool el_connection_negotiate(el_connection *connection, short *out_events)
{
    SSL *ssl = connection->tls->ssl;
    ERR_clear_error();
    int result = SSL_do_handshake(ssl);
    if (result != 1 && !is_blocked(connection->tls, result)) return false;
    /* TLS lets a server pass over the key and show a certificate instead. */
    if (result == 1 && !SSL_session_reused(ssl)) return lose(EBADMSG);
    *out_events = (short)(result == 1 ? 0 : SSL_want_write(ssl) ? POLLOUT : POLLIN);
    return true;
}

bool el_connection_send(el_connection *connection, const void *bytes, size_t count, size_t *done)
{
    el_tls *tls = connection->tls;
    if (!tls) return el_send_some(connection->fd, bytes, count, done);
    ERR_clear_error();
    while (*done < count) {
        if (tls->records == RECORDS_PER_KEY) {
            if (!SSL_key_update(tls->ssl, SSL_KEY_UPDATE_NOT_REQUESTED)) return lose(EPROTO);
            tls->records = 0;
        }
        size_t record_bytes = EL_MIN(count - *done, RECORD_BYTES);
        size_t sent;
        tls->more = *done + record_bytes < count;
        int result = SSL_write_ex(tls->ssl, (const char *)bytes + *done, record_bytes, &sent);
        tls->more = false;
        if (result != 1) return is_blocked(tls, result);
        *done += sent;
        tls->records++;
    }
    return true;
}

static bool is_stuck(const el_tls *tls)
{
    return SSL_has_pending(tls->ssl) && el_now_ms() - tls->heard_ms > RECORD_PATIENCE_MS;
}

bool el_connection_receive(el_connection *connection, void *bytes, size_t count, size_t *done)
{
    el_tls *tls = connection->tls;
    if (!tls) return el_receive_some(connection->fd, bytes, count, done);
    ERR_clear_error();
    while (*done < count) {
        size_t got;
        int result = SSL_read_ex(tls->ssl, (char *)bytes + *done, count - *done, &got);
        if (result != 1) {
            if (!is_blocked(tls, result)) return false;
            return is_stuck(tls) ? lose(ETIMEDOUT) : true;
        }
        *done += got;
    }
    return true;
}

void el_connection_close(el_connection *connection)
{
    el_tls *tls = connection->tls;
    if (tls) {
        SSL_free(tls->ssl);
        SSL_SESSION_free(tls->key);
        BIO_meth_free(tls->socket_method);
        free(tls);
        connection->tls = NULL;
    }
    el_close(&connection->fd);
}

/* How every connection between nodes begins: each side proves that it holds the job's secret, and
 * unless both see that the connection stays within their machine, they go on to TLS.
 *
 *     caller:  hello, its nonce
 *     callee:  its nonce, HMAC-SHA-256 of its role, the hello and both nonces
 *     caller:  the same HMAC of its own role
 *     both:    TLS 1.3, if wanted, with one more such HMAC as the pre-shared key
 *
 * A role also says whether that side wants TLS, so nobody on the way can talk it out of that. The
 * hello says whom the caller wants and what for, so a proof or a key is good for nothing else, and
 * the nonces make each good once. The three messages have fixed lengths, and OpenSSL sees no byte
 * of a peer that has not sent a proof. Nothing here blocks. */
#ifndef EL_COMMON_PROTOCOL_HANDSHAKE_H
#define EL_COMMON_PROTOCOL_HANDSHAKE_H

#include "common/protocol/connection.h"

enum { EL_HELLO_WORDS = 4, EL_NONCE_BYTES = 16, EL_PROOF_BYTES = 32 };

typedef struct {
    uint64_t words[EL_HELLO_WORDS];
} el_hello;

typedef enum {
    EL_HANDSHAKE_PENDING,
    EL_HANDSHAKE_HELLO, /* only to the callee: close the connection, or call el_handshake_accept */
    EL_HANDSHAKE_DONE,
    EL_HANDSHAKE_LOST,         /* errno says how */
    EL_HANDSHAKE_WRONG_SECRET, /* the other side answered, but with another secret */
} el_handshake_state;

typedef struct {
    el_connection connection; /* the owner's to close, and to use once the handshake is done */
    bool calling;
    bool accepted;
    bool encrypt;
    short tls_events;    /* what TLS's own handshake waits for; 0 before and after it */
    uint64_t arrived_ms; /* at the callee */
    size_t done;         /* bytes of the transcript */
    uint8_t transcript[8 * EL_HELLO_WORDS + 2 * (EL_NONCE_BYTES + EL_PROOF_BYTES)];
} el_handshake;

el_handshake el_handshake_call(int fd, el_hello hello);
/* Goes as far as the socket allows. Once it is done, it stays so; after LOST or WRONG_SECRET, close
 * the connection. */
el_handshake_state el_handshake_advance(el_handshake *handshake, const el_secret *secret);
/* What to poll the socket for. */
short el_handshake_events(const el_handshake *handshake);

/* Whether the caller said this, once its hello is in. */
bool el_handshake_has_hello(const el_handshake *handshake, el_hello hello);
void el_handshake_accept(el_handshake *handshake, const el_secret *secret);

/* Callers that have yet to prove themselves; zero is none. The list is short, and a new caller
 * pushes out the oldest that has not even said a good hello, so silent ones can block nobody. */
enum { EL_PENDING_HANDSHAKES_LIMIT = 16, EL_HANDSHAKE_TIMEOUT_MS = 5000 };

typedef struct {
    el_handshake callers[EL_PENDING_HANDSHAKES_LIMIT]; /* oldest first */
    size_t count;
} el_pending_handshakes;

typedef struct {
    const el_secret *secret;
    bool (*expects)(void *user, const el_handshake *caller);
    /* Takes over the caller's connection. */
    void (*admit)(void *user, const el_handshake *caller);
    void *user;
} el_accept_policy;

/* Accepts some callers and moves all along. Those with a wrong hello or proof are dropped, and so
 * are those that take too long. */
void el_pending_handshakes_serve(el_pending_handshakes *pending, int listener,
                                 const el_accept_policy *policy, uint64_t now_ms);
void el_pending_handshakes_clear(el_pending_handshakes *pending);

#endif

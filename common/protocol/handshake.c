#include "common/protocol/handshake.h"

#include <poll.h>
#include <sodium.h>
#include <string.h>

#include "common/base/net.h"

/* Where each part of the transcript begins. */
enum {
    CALLER_NONCE = 8 * EL_HELLO_WORDS,
    CALLEE_NONCE = CALLER_NONCE + EL_NONCE_BYTES,
    CALLEE_PROOF = CALLEE_NONCE + EL_NONCE_BYTES,
    CALLER_PROOF = CALLEE_PROOF + EL_PROOF_BYTES,
    END = CALLER_PROOF + EL_PROOF_BYTES,
};

static void derive(const el_handshake *h, const char *label, const el_secret *secret,
                   uint8_t out[EL_PROOF_BYTES])
{
    enum { LABEL_BYTES = 6 };
    EL_ASSERT(strlen(label) == LABEL_BYTES);
    uint8_t message[LABEL_BYTES + CALLEE_PROOF];
    memcpy(message, label, LABEL_BYTES);
    memcpy(message + LABEL_BYTES, h->transcript, CALLEE_PROOF);
    EL_ASSERT(crypto_auth_hmacsha256(out, message, sizeof message, secret->key) == 0);
}

/* `at` is CALLER_PROOF or CALLEE_PROOF. A side that wants TLS goes by its name in TLS. */
static const char *role(size_t at, bool encrypt)
{
    if (encrypt) return at == CALLER_PROOF ? "client" : "server";
    return at == CALLER_PROOF ? "caller" : "callee";
}

static void prove(el_handshake *h, size_t at, const el_secret *secret)
{
    h->encrypt |= !el_is_loopback(h->connection.fd);
    derive(h, role(at, h->encrypt), secret, h->transcript + at);
}

static bool is_proven(const el_handshake *h, size_t at, bool encrypt, const el_secret *secret)
{
    uint8_t expected[EL_PROOF_BYTES];
    derive(h, role(at, encrypt), secret, expected);
    return crypto_verify_32(expected, h->transcript + at) == 0;
}

/* The other side can add a wish for TLS, and cannot take one away. */
static bool accept_proof(el_handshake *h, size_t at, const el_secret *secret)
{
    if (!h->encrypt && is_proven(h, at, false, secret)) return true;
    h->encrypt = true;
    return is_proven(h, at, true, secret);
}

el_handshake el_handshake_call(int fd, el_hello hello)
{
    el_handshake h = {.connection.fd = fd, .calling = true};
    for (size_t i = 0; i < EL_HELLO_WORDS; i++)
        el_put_u64(h.transcript + 8 * i, hello.words[i]);
    randombytes_buf(h.transcript + CALLER_NONCE, EL_NONCE_BYTES);
    return h;
}

bool el_handshake_has_hello(const el_handshake *h, el_hello hello)
{
    bool same = true;
    for (size_t i = 0; i < EL_HELLO_WORDS; i++)
        same &= el_get_u64(h->transcript + 8 * i) == hello.words[i];
    return same;
}

void el_handshake_accept(el_handshake *h, const el_secret *secret)
{
    EL_ASSERT(!h->calling && h->done == CALLEE_NONCE);
    randombytes_buf(h->transcript + CALLEE_NONCE, EL_NONCE_BYTES);
    prove(h, CALLEE_PROOF, secret);
    h->accepted = true;
}

short el_handshake_events(const el_handshake *h)
{
    if (h->done == END) return h->tls_events;
    bool callee_speaks = h->done >= CALLEE_NONCE && h->done < CALLER_PROOF;
    return callee_speaks == h->calling ? POLLIN : POLLOUT;
}

static el_handshake_state exchange_proofs(el_handshake *h, const el_secret *secret)
{
    while (h->done < END) {
        if (!h->calling && !h->accepted && h->done == CALLEE_NONCE) return EL_HANDSHAKE_HELLO;
        size_t end = h->done < CALLEE_NONCE   ? CALLEE_NONCE
                     : h->done < CALLER_PROOF ? CALLER_PROOF
                                              : END;
        bool open = el_handshake_events(h) == POLLOUT
                        ? el_connection_send(&h->connection, h->transcript, end, &h->done)
                        : el_connection_receive(&h->connection, h->transcript, end, &h->done);
        if (!open) return EL_HANDSHAKE_LOST;
        if (h->done < end) return EL_HANDSHAKE_PENDING;
        if (end != (h->calling ? CALLER_PROOF : END)) continue;
        if (!accept_proof(h, end - EL_PROOF_BYTES, secret)) return EL_HANDSHAKE_WRONG_SECRET;
        if (h->calling) prove(h, CALLER_PROOF, secret);
    }
    return EL_HANDSHAKE_DONE;
}

static bool start_tls(el_handshake *h, const el_secret *secret)
{
    uint8_t key[EL_KEY_BYTES];
    derive(h, "tlskey", secret, key);
    bool started = el_connection_start_tls(&h->connection, h->calling, key);
    sodium_memzero(key, sizeof key);
    h->tls_events = POLLOUT;
    return started;
}

el_handshake_state el_handshake_advance(el_handshake *h, const el_secret *secret)
{
    EL_ASSERT(h->connection.fd >= 0);
    el_handshake_state state = exchange_proofs(h, secret);
    if (state != EL_HANDSHAKE_DONE || !h->encrypt) return state;
    if (!h->connection.tls && !start_tls(h, secret)) return EL_HANDSHAKE_LOST;
    if (h->tls_events && !el_connection_negotiate(&h->connection, &h->tls_events))
        return EL_HANDSHAKE_LOST;
    return h->tls_events ? EL_HANDSHAKE_PENDING : EL_HANDSHAKE_DONE;
}

static void remove_caller(el_pending_handshakes *pending, size_t index)
{
    el_handshake *caller = &pending->callers[index];
    memmove(caller, caller + 1, (--pending->count - index) * sizeof *caller);
}

/* Returns whether the caller is still there. */
static bool serve_caller(el_pending_handshakes *pending, size_t index,
                         const el_accept_policy *policy, uint64_t now_ms)
{
    el_handshake *caller = &pending->callers[index];
    el_handshake_state state = el_handshake_advance(caller, policy->secret);
    if (state == EL_HANDSHAKE_HELLO && policy->expects(policy->user, caller)) {
        el_handshake_accept(caller, policy->secret);
        state = el_handshake_advance(caller, policy->secret);
    }
    if (state == EL_HANDSHAKE_PENDING && now_ms - caller->arrived_ms < EL_HANDSHAKE_TIMEOUT_MS)
        return true;
    if (state == EL_HANDSHAKE_DONE)
        policy->admit(policy->user, caller);
    else
        el_connection_close(&caller->connection);
    remove_caller(pending, index);
    return false;
}

static void make_room(el_pending_handshakes *pending)
{
    if (pending->count < EL_PENDING_HANDSHAKES_LIMIT) return;
    size_t index = 0;
    while (index < pending->count && pending->callers[index].accepted)
        index++;
    index %= pending->count;
    el_connection_close(&pending->callers[index].connection);
    remove_caller(pending, index);
}

void el_pending_handshakes_serve(el_pending_handshakes *pending, int listener,
                                 const el_accept_policy *policy, uint64_t now_ms)
{
    for (size_t i = 0; i < pending->count;)
        i += serve_caller(pending, i, policy, now_ms);
    for (size_t i = 0; i < EL_PENDING_HANDSHAKES_LIMIT; i++) {
        int fd = el_accept(listener);
        if (fd < 0) break;
        make_room(pending);
        pending->callers[pending->count++] =
            (el_handshake){.connection.fd = fd, .arrived_ms = now_ms};
        (void)serve_caller(pending, pending->count - 1, policy, now_ms);
    }
}

void el_pending_handshakes_clear(el_pending_handshakes *pending)
{
    while (pending->count > 0)
        el_connection_close(&pending->callers[--pending->count].connection);
}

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

bool el_handshake_says(const el_handshake *h, el_hello hello)
{
    bool same = true;
    for (size_t i = 0; i < EL_HELLO_WORDS; i++)
        same &= el_get_u64(h->transcript + 8 * i) == hello.words[i];
    return same;
}

void el_handshake_welcome(el_handshake *h, const el_secret *secret)
{
    EL_ASSERT(!h->calling && h->done == CALLEE_NONCE);
    randombytes_buf(h->transcript + CALLEE_NONCE, EL_NONCE_BYTES);
    prove(h, CALLEE_PROOF, secret);
    h->welcomed = true;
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
        if (!h->calling && !h->welcomed && h->done == CALLEE_NONCE) return EL_HANDSHAKE_HELLO;
        size_t end = h->done < CALLEE_NONCE   ? CALLEE_NONCE
                     : h->done < CALLER_PROOF ? CALLER_PROOF
                                              : END;
        bool open = el_handshake_events(h) == POLLOUT
                        ? el_connection_send(&h->connection, h->transcript, end, &h->done)
                        : el_connection_receive(&h->connection, h->transcript, end, &h->done);
        if (!open) return EL_HANDSHAKE_LOST;
        if (h->done < end) return EL_HANDSHAKE_PENDING;
        if (end != (h->calling ? CALLER_PROOF : END)) continue;
        if (!accept_proof(h, end - EL_PROOF_BYTES, secret)) return EL_HANDSHAKE_STRANGER;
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

static void remove_guest(el_lobby *lobby, size_t index)
{
    el_handshake *guest = &lobby->guests[index];
    memmove(guest, guest + 1, (--lobby->count - index) * sizeof *guest);
}

/* Returns whether the guest is still there. */
static bool serve_guest(el_lobby *lobby, size_t index, const el_lobby_rules *rules, uint64_t now_ms)
{
    el_handshake *guest = &lobby->guests[index];
    el_handshake_state state = el_handshake_advance(guest, rules->secret);
    if (state == EL_HANDSHAKE_HELLO && rules->expects(rules->user, guest)) {
        el_handshake_welcome(guest, rules->secret);
        state = el_handshake_advance(guest, rules->secret);
    }
    if (state == EL_HANDSHAKE_PENDING && now_ms - guest->arrived_ms < EL_LOBBY_PATIENCE_MS)
        return true;
    if (state == EL_HANDSHAKE_DONE)
        rules->admit(rules->user, guest);
    else
        el_connection_close(&guest->connection);
    remove_guest(lobby, index);
    return false;
}

static void make_room(el_lobby *lobby)
{
    if (lobby->count < EL_LOBBY_SEATS) return;
    size_t index = 0;
    while (index < lobby->count && lobby->guests[index].welcomed)
        index++;
    index %= lobby->count;
    el_connection_close(&lobby->guests[index].connection);
    remove_guest(lobby, index);
}

void el_lobby_serve(el_lobby *lobby, int listener, const el_lobby_rules *rules, uint64_t now_ms)
{
    for (size_t i = 0; i < lobby->count;)
        i += serve_guest(lobby, i, rules, now_ms);
    for (size_t i = 0; i < EL_LOBBY_SEATS; i++) {
        int fd = el_accept(listener);
        if (fd < 0) break;
        make_room(lobby);
        lobby->guests[lobby->count++] = (el_handshake){.connection.fd = fd, .arrived_ms = now_ms};
        (void)serve_guest(lobby, lobby->count - 1, rules, now_ms);
    }
}

void el_lobby_clear(el_lobby *lobby)
{
    while (lobby->count > 0)
        el_connection_close(&lobby->guests[--lobby->count].connection);
}

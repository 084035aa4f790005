/* The handshake and the connection that it gives, with the test as the network between the two
 * ends. */
#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>

#include "common/base/net.h"
#include "common/base/random.h"
#include "common/protocol/handshake.h"
#include "support.h"

enum { CALLER, CALLEE, ENDS };
enum { WIRE_BYTES = 4 << 20, HELLO_BYTES = 48, CALLER_BYTES = 80, RECORD_OVERHEAD = 22 };
#define NOWHERE SIZE_MAX

typedef struct {
    el_handshake handshake;
    el_handshake_state state;
    el_secret secret;
    int tap;        /* the test's end of this one's socket */
    uint8_t *wire;  /* all that this end has sent */
    size_t taken;   /* from the tap */
    size_t passed;  /* on to the other end */
    size_t flip_at; /* the byte of the wire that is changed on the way */
} end;

static const el_hello hello = {{1, 2, 3, 4}};
static const char text[] = "the weights of a model that nobody else may read";
static bool looks_local[1024]; /* by descriptor */

/* The linker puts the second in place of el_is_loopback. */
bool really_is_loopback(int fd) __asm__("__real_el_is_loopback");
bool pose_as_loopback(int fd) __asm__("__wrap_el_is_loopback");
bool pose_as_loopback(int fd)
{
    return looks_local[fd];
}

static uint64_t now_ms;

uint64_t read_test_clock(void) __asm__("__wrap_el_now_ms");
uint64_t read_test_clock(void)
{
    return now_ms;
}

static void open_ends(end ends[ENDS], bool caller_local, bool callee_local)
{
    for (size_t i = 0; i < ENDS; i++) {
        int fds[2];
        assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds), 0);
        looks_local[fds[0]] = i == CALLER ? caller_local : callee_local;
        ends[i] = (end){.handshake = i == CALLER ? el_handshake_call(fds[0], hello)
                                                 : (el_handshake){.connection.fd = fds[0]},
                        .secret = {{7}},
                        .tap = fds[1],
                        .wire = malloc(WIRE_BYTES),
                        .flip_at = NOWHERE};
        assert_non_null(ends[i].wire);
    }
}

static void close_ends(end ends[ENDS])
{
    for (size_t i = 0; i < ENDS; i++) {
        el_connection_close(&ends[i].handshake.connection);
        el_close(&ends[i].tap);
        free(ends[i].wire);
    }
    assert_int_equal(ERR_peek_error(), 0);
}

static void take(end *from)
{
    size_t before = from->taken;
    (void)el_receive_some(from->tap, from->wire, WIRE_BYTES, &from->taken);
    if (before <= from->flip_at && from->flip_at < from->taken) from->wire[from->flip_at] ^= 1;
}

/* Whether anything moved. */
static bool carry(end *from, const end *to)
{
    size_t before = from->passed;
    take(from);
    (void)el_send_some(to->tap, from->wire, from->taken, &from->passed);
    return from->passed > before;
}

static void advance(end *e)
{
    if (e->state == EL_HANDSHAKE_PENDING)
        e->state = el_handshake_advance(&e->handshake, &e->secret);
    if (e->state != EL_HANDSHAKE_HELLO) return;
    el_handshake_accept(&e->handshake, &e->secret);
    e->state = el_handshake_advance(&e->handshake, &e->secret);
}

/* Goes on until nothing moves; true if both ends are then done. */
static bool shake_hands(end ends[ENDS])
{
    for (bool moved = true; moved;) {
        moved = false;
        for (size_t i = 0; i < ENDS; i++) {
            advance(&ends[i]);
            if (ends[i].state == EL_HANDSHAKE_PENDING)
                assert_int_equal(el_handshake_events(&ends[i].handshake), POLLIN);
            moved |= carry(&ends[i], &ends[1 - i]);
        }
    }
    return ends[CALLER].state == EL_HANDSHAKE_DONE && ends[CALLEE].state == EL_HANDSHAKE_DONE;
}

static void connect_hosts(end ends[ENDS])
{
    open_ends(ends, false, false);
    assert_true(shake_hands(ends));
}

static void say(end *from, const void *bytes, size_t count)
{
    size_t sent = 0;
    assert_true(el_connection_send(&from->handshake.connection, bytes, count, &sent));
    assert_int_equal(sent, count);
}

static void expect(end *to, const void *bytes, size_t count)
{
    char heard[sizeof text];
    size_t got = 0;
    assert_true(el_connection_receive(&to->handshake.connection, heard, count, &got));
    assert_int_equal(got, count);
    assert_memory_equal(heard, bytes, count);
}

static void expect_loss(end *to, int cause)
{
    char heard[sizeof text];
    size_t got = 0;
    assert_false(el_connection_receive(&to->handshake.connection, heard, sizeof heard, &got));
    assert_int_equal(errno, cause);
    assert_int_equal(got, 0);
}

static void text_travels_in_clear_only_if_both_ends_see_loopback(void **unused)
{
    (void)unused;
    for (unsigned local = 0; local < 4; local++) {
        end ends[ENDS];
        open_ends(ends, local & 1, local & 2);
        assert_true(shake_hands(ends));
        for (size_t i = 0; i < ENDS; i++) {
            say(&ends[i], text, sizeof text);
            carry(&ends[i], &ends[1 - i]);
            expect(&ends[1 - i], text, sizeof text);
            assert_int_equal(memmem(ends[i].wire, ends[i].taken, text, 16) != NULL, local == 3);
        }
        close_ends(ends);
    }
}

static void the_session_is_tls_13_with_aes_128_and_a_fresh_key_exchange(void **unused)
{
    (void)unused;
    end ends[ENDS];
    connect_hosts(ends);
    /* The ServerHello: headers, a version and a random, no session id, and then the suite. */
    const uint8_t *server_hello = ends[CALLEE].wire + HELLO_BYTES;
    assert_memory_equal(server_hello + 5 + 4 + 2 + 32, "\x00\x13\x01\x00", 4);
    unsigned extensions = 0;
    const uint8_t *last = server_hello + 5 + (server_hello[3] << 8 | server_hello[4]);
    for (const uint8_t *at = server_hello + 49; at < last; at += 4 + (at[2] << 8 | at[3]))
        extensions |= 1U << (at[1] - 32);
    assert_int_equal(extensions, 1U << (TLSEXT_TYPE_psk - 32) | 1U << (TLSEXT_TYPE_key_share - 32) |
                                     1U << (TLSEXT_TYPE_supported_versions - 32));
    close_ends(ends);
}

static void another_secret_gets_no_connection(void **unused)
{
    (void)unused;
    end ends[ENDS];
    open_ends(ends, false, false);
    ends[CALLEE].secret.key[31] = 1;
    assert_false(shake_hands(ends));
    assert_int_equal(ends[CALLER].state, EL_HANDSHAKE_WRONG_SECRET);
    assert_int_equal(ends[CALLER].taken, HELLO_BYTES);
    close_ends(ends);
}

static void a_handshake_that_is_altered_anywhere_gives_no_connection(void **unused)
{
    (void)unused;
    end sound[ENDS];
    connect_hosts(sound);
    for (size_t i = 0; i < ENDS; i++) {
        for (size_t at = 0; at < sound[i].taken; at += at < CALLER_BYTES ? 7 : 13) {
            /* TLS ignores the version in the header of the first record. */
            size_t header = i == CALLER ? CALLER_BYTES : HELLO_BYTES;
            if (at == header + 1 || at == header + 2) continue;
            end ends[ENDS];
            open_ends(ends, false, false);
            ends[i].flip_at = at;
            assert_false(shake_hands(ends));
            close_ends(ends);
        }
    }
    close_ends(sound);
}

/* No sound caller would give that proof, so the callee changes its mind after its own. */
static void a_callee_on_a_network_takes_no_proof_for_clear_text(void **unused)
{
    (void)unused;
    end ends[ENDS];
    open_ends(ends, true, true);
    advance(&ends[CALLER]);
    carry(&ends[CALLER], &ends[CALLEE]);
    advance(&ends[CALLEE]);
    ends[CALLEE].handshake.encrypt = true;
    assert_false(shake_hands(ends));
    assert_int_equal(ends[CALLEE].state, EL_HANDSHAKE_WRONG_SECRET);
    close_ends(ends);
}

static void a_recorded_connection_cannot_be_played_again(void **unused)
{
    (void)unused;
    end old[ENDS];
    connect_hosts(old);
    for (size_t i = 0; i < ENDS; i++) {
        end ends[ENDS];
        open_ends(ends, false, false);
        assert_true(el_write_all(ends[1 - i].tap, old[i].wire, old[i].taken));
        advance(&ends[1 - i]);
        assert_int_equal(ends[1 - i].state, EL_HANDSHAKE_WRONG_SECRET);
        close_ends(ends);
    }
    close_ends(old);
}

static SSL *serve_certificate(int fd)
{
    EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "ED25519");
    X509 *certificate = X509_new();
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    assert_true(
        key && certificate && context && X509_set_pubkey(certificate, key) &&
        X509_gmtime_adj(X509_getm_notBefore(certificate), 0) &&
        X509_gmtime_adj(X509_getm_notAfter(certificate), 60) && X509_sign(certificate, key, NULL) &&
        SSL_CTX_use_certificate(context, certificate) && SSL_CTX_use_PrivateKey(context, key));
    SSL *server = SSL_new(context);
    assert_true(server && SSL_set_fd(server, fd));
    SSL_CTX_free(context);
    X509_free(certificate);
    EVP_PKEY_free(key);
    return server;
}

static void a_certificate_does_not_stand_in_for_the_key(void **unused)
{
    (void)unused;
    end ends[ENDS];
    open_ends(ends, false, false);
    el_connection *connection = &ends[CALLER].handshake.connection;
    SSL *server = serve_certificate(ends[CALLER].tap);
    short events;
    assert_true(el_connection_start_tls(connection, true, ends[CALLER].secret.key));
    assert_true(el_connection_negotiate(connection, &events));
    assert_int_equal(SSL_get_error(server, SSL_accept(server)), SSL_ERROR_WANT_READ);
    assert_false(el_connection_negotiate(connection, &events));
    SSL_free(server);
    close_ends(ends);
}

static void a_flipped_byte_is_never_delivered(void **unused)
{
    (void)unused;
    /* The record's type, its text, and its tag. */
    const size_t places[] = {0, 5, sizeof text + RECORD_OVERHEAD - 1};
    for (size_t i = 0; i < EL_COUNT(places); i++) {
        end ends[ENDS];
        connect_hosts(ends);
        ends[CALLER].flip_at = ends[CALLER].taken + places[i];
        say(&ends[CALLER], text, sizeof text);
        carry(&ends[CALLER], &ends[CALLEE]);
        expect_loss(&ends[CALLEE], EBADMSG);
        close_ends(ends);
    }
}

static void an_overlong_record_is_given_up_but_an_idle_connection_is_not(void **unused)
{
    (void)unused;
    end ends[ENDS];
    connect_hosts(ends);
    char heard;
    size_t got = 0;
    el_connection *in = &ends[CALLEE].handshake.connection;
    now_ms += 3600000;
    assert_true(el_connection_receive(in, &heard, 1, &got));
    ends[CALLER].flip_at = ends[CALLER].taken + 3;
    say(&ends[CALLER], text, sizeof text);
    carry(&ends[CALLER], &ends[CALLEE]);
    assert_true(el_connection_receive(in, &heard, 1, &got));
    now_ms += 60000;
    assert_true(el_connection_receive(in, &heard, 1, &got));
    assert_int_equal(got, 0);
    now_ms++;
    expect_loss(&ends[CALLEE], ETIMEDOUT);
    close_ends(ends);
}

static void a_record_is_good_once_and_in_one_direction_of_one_connection(void **unused)
{
    (void)unused;
    end ends[ENDS];
    end others[ENDS];
    connect_hosts(ends);
    connect_hosts(others);
    const uint8_t *record = ends[CALLER].wire + ends[CALLER].taken;
    say(&ends[CALLER], text, sizeof text);
    carry(&ends[CALLER], &ends[CALLEE]);
    expect(&ends[CALLEE], text, sizeof text);
    end *victims[] = {&ends[CALLEE], &ends[CALLER], &others[CALLEE]};
    for (size_t i = 0; i < EL_COUNT(victims); i++) {
        assert_true(el_write_all(victims[i]->tap, record, sizeof text + RECORD_OVERHEAD));
        expect_loss(victims[i], EBADMSG);
    }
    close_ends(ends);
    close_ends(others);
}

static void a_connection_that_is_cut_short_is_lost(void **unused)
{
    (void)unused;
    const size_t lengths[] = {0, 3, sizeof text + RECORD_OVERHEAD - 1};
    for (size_t i = 0; i < EL_COUNT(lengths); i++) {
        end ends[ENDS];
        connect_hosts(ends);
        say(&ends[CALLER], text, sizeof text);
        take(&ends[CALLER]);
        assert_true(
            el_write_all(ends[CALLEE].tap, ends[CALLER].wire + ends[CALLER].passed, lengths[i]));
        el_close(&ends[CALLEE].tap);
        expect_loss(&ends[CALLEE], ECONNRESET);
        close_ends(ends);
    }
}

static void sending_to_a_peer_that_has_gone_raises_no_signal(void **unused)
{
    (void)unused;
    assert_true(signal(SIGPIPE, SIG_DFL) != SIG_ERR);
    end ends[ENDS];
    connect_hosts(ends);
    el_close(&ends[CALLER].tap);
    size_t sent = 0;
    assert_false(el_connection_send(&ends[CALLER].handshake.connection, text, sizeof text, &sent));
    assert_int_equal(errno, EPIPE);
    close_ends(ends);
}

static void what_poll_cannot_see_is_still_received(void **unused)
{
    (void)unused;
    end ends[ENDS];
    connect_hosts(ends);
    for (size_t i = 0; i < 3; i++)
        say(&ends[CALLER], text + 10 * i, 10);
    carry(&ends[CALLER], &ends[CALLEE]);
    expect(&ends[CALLEE], text, 4);
    struct pollfd socket = {.fd = ends[CALLEE].handshake.connection.fd, .events = POLLIN};
    assert_int_equal(poll(&socket, 1, 0), 0);
    expect(&ends[CALLEE], text + 4, 26);
    close_ends(ends);
}

static void an_error_that_other_code_left_in_openssl_is_not_taken_for_ours(void **unused)
{
    (void)unused;
    end ends[ENDS];
    connect_hosts(ends);
    ERR_raise(ERR_LIB_USER, 1);
    char heard;
    size_t got = 0;
    assert_true(el_connection_receive(&ends[CALLEE].handshake.connection, &heard, 1, &got));
    close_ends(ends);
}

/* As a relaying rank does, the sender offers more each time, whether or not the last was taken. */
static void short_sends_lose_and_repeat_nothing(void **unused)
{
    (void)unused;
    enum { BYTES = 3 << 20 };
    static uint8_t sent_bytes[BYTES], received_bytes[BYTES];
    for (size_t i = 0; i < BYTES; i++)
        sent_bytes[i] = (uint8_t)el_random(1, i);
    end ends[ENDS];
    connect_hosts(ends);
    el_connection *out = &ends[CALLER].handshake.connection;
    el_connection *in = &ends[CALLEE].handshake.connection;
    assert_int_equal(setsockopt(out->fd, SOL_SOCKET, SO_SNDBUF, &(int){4096}, sizeof(int)), 0);
    size_t offered = 0, sent = 0, received = 0, short_sends = 0;
    for (uint64_t turn = 0; received < BYTES; turn++) {
        offered = EL_MIN(EL_MIN(offered, sent + 40000) + el_random(2, turn) % 6000, BYTES);
        assert_true(el_connection_send(out, sent_bytes, offered, &sent));
        short_sends += sent < offered;
        if (el_random(3, turn) % 3) carry(&ends[CALLER], &ends[CALLEE]);
        size_t wanted = EL_MIN(received + el_random(4, turn) % 20000, BYTES);
        assert_true(el_connection_receive(in, received_bytes, wanted, &received));
    }
    assert_true(short_sends > 0);
    assert_memory_equal(received_bytes, sent_bytes, BYTES);
    close_ends(ends);
}

static void the_key_is_changed_after_65536_records(void **unused)
{
    (void)unused;
    enum { BATCH = 32, RECORDS = 65536 + BATCH, KEY_UPDATE_BYTES = 5 + RECORD_OVERHEAD };
    end ends[ENDS];
    connect_hosts(ends);
    size_t before = ends[CALLER].taken;
    for (size_t records = 0; records < RECORDS; records += BATCH) {
        for (size_t i = 0; i < BATCH; i++)
            say(&ends[CALLER], text + i, 1);
        carry(&ends[CALLER], &ends[CALLEE]);
        expect(&ends[CALLEE], text, BATCH);
    }
    assert_int_equal(ends[CALLER].taken - before,
                     RECORDS * (1 + RECORD_OVERHEAD) + KEY_UPDATE_BYTES);
    close_ends(ends);
}

static void both_ends_know_a_loopback_connection(void **unused)
{
    (void)unused;
    el_error err;
    int listener;
    el_address address;
    /* The caller's own address is then 127.0.0.1. */
    assert_ok(el_listen("127.0.0.7", &listener, &address, &err));
    int caller = el_connect(&address);
    assert_int_equal(poll(&(struct pollfd){.fd = listener, .events = POLLIN}, 1, 60000), 1);
    int callee = el_accept(listener);
    assert_true(really_is_loopback(caller) && really_is_loopback(callee));
    assert_false(really_is_loopback(listener));
    el_close(&caller);
    el_close(&callee);
    el_close(&listener);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_travels_in_clear_only_if_both_ends_see_loopback),
        cmocka_unit_test(the_session_is_tls_13_with_aes_128_and_a_fresh_key_exchange),
        cmocka_unit_test(another_secret_gets_no_connection),
        cmocka_unit_test(a_handshake_that_is_altered_anywhere_gives_no_connection),
        cmocka_unit_test(a_callee_on_a_network_takes_no_proof_for_clear_text),
        cmocka_unit_test(a_recorded_connection_cannot_be_played_again),
        cmocka_unit_test(a_certificate_does_not_stand_in_for_the_key),
        cmocka_unit_test(a_flipped_byte_is_never_delivered),
        cmocka_unit_test(an_overlong_record_is_given_up_but_an_idle_connection_is_not),
        cmocka_unit_test(a_record_is_good_once_and_in_one_direction_of_one_connection),
        cmocka_unit_test(a_connection_that_is_cut_short_is_lost),
        cmocka_unit_test(sending_to_a_peer_that_has_gone_raises_no_signal),
        cmocka_unit_test(what_poll_cannot_see_is_still_received),
        cmocka_unit_test(an_error_that_other_code_left_in_openssl_is_not_taken_for_ours),
        cmocka_unit_test(short_sends_lose_and_repeat_nothing),
        cmocka_unit_test(the_key_is_changed_after_65536_records),
        cmocka_unit_test(both_ends_know_a_loopback_connection),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The input is a script for callers at a listener on loopback, in pairs of bytes: what to do, and
 * who does it. Only a caller that holds the secret may ever be admitted. */
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/base/net.h"
#include "common/protocol/handshake.h"
#include "fuzz.h"

enum { CALLERS = EL_PENDING_HANDSHAKES_LIMIT + 4, STEP_LIMIT = 64, RAW_BYTES = 16 };
enum { CALL, ADVANCE, SEND_RAW, HANG_UP, PASS_TIME, ACTIONS };

static const el_secret secrets[2] = {{{1}}, {{2}}}; /* odd callers have the wrong one */
static const el_hello hello = {{1, 2, 3, 4}};

typedef struct {
    int listener;
    el_address address;
    el_handshake callers[CALLERS];
    size_t proofs, admitted;
    uint64_t now_ms;
} scene;

static bool expects(void *user, const el_handshake *caller)
{
    (void)user;
    return el_handshake_has_hello(caller, hello);
}

static void admit(void *user, const el_handshake *caller)
{
    scene *s = user;
    s->admitted++;
    EL_ASSERT(s->admitted <= s->proofs);
    el_connection connection = caller->connection;
    el_connection_close(&connection);
}

/* A reset leaves no port in TIME_WAIT, of which a long run would use up all. */
static int call(const el_address *address)
{
    const struct linger reset = {.l_onoff = 1};
    int fd = el_connect(address);
    EL_ASSERT(fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset) == 0);
    return fd;
}

static void act(scene *s, const uint8_t *step, size_t rest)
{
    size_t who = step[1] % CALLERS;
    el_handshake *caller = &s->callers[who];
    size_t sent = 0;
    int action = step[0] % ACTIONS;
    if (action == CALL || action == HANG_UP) el_connection_close(&caller->connection);
    if (action == CALL) *caller = el_handshake_call(call(&s->address), hello);
    if (action == PASS_TIME) s->now_ms += 100 * (uint64_t)step[1];
    if (caller->connection.fd < 0) return;
    if (action == SEND_RAW)
        (void)el_send_some(caller->connection.fd, step, EL_MIN(rest, RAW_BYTES), &sent);
    if (action != ADVANCE || caller->done == sizeof caller->transcript) return;
    el_handshake_state state = el_handshake_advance(caller, &secrets[who % 2]);
    EL_ASSERT(state != EL_HANDSHAKE_DONE || who % 2 == 0);
    s->proofs += state == EL_HANDSHAKE_DONE;
    /* A stranger goes on to send a proof all the same. */
    if (state == EL_HANDSHAKE_WRONG_SECRET)
        (void)el_send_some(caller->connection.fd, caller->transcript, EL_PROOF_BYTES, &sent);
    if (state == EL_HANDSHAKE_WRONG_SECRET) caller->done = sizeof caller->transcript;
}

/* The same bytes, as a callee's answer. */
static void answer_a_caller(const uint8_t *data, size_t size)
{
    int ends[2];
    fuzz_socket(data, size, ends);
    el_handshake caller = el_handshake_call(ends[0], hello);
    EL_ASSERT(el_handshake_advance(&caller, &secrets[0]) != EL_HANDSHAKE_DONE);
    el_connection_close(&caller.connection);
    close(ends[1]);
}

bool fuzz_one(const uint8_t *data, size_t size)
{
    answer_a_caller(data, size);
    el_error err;
    scene s = {0};
    el_pending_handshakes pending = {0};
    EL_ASSERT(el_listen("127.0.0.1", &s.listener, &s.address, &err) == EL_OK);
    for (size_t i = 0; i < CALLERS; i++)
        s.callers[i].connection.fd = -1;
    for (size_t at = 0; at + 1 < EL_MIN(size, 2 * STEP_LIMIT); at += 2) {
        act(&s, data + at, size - at);
        el_pending_handshakes_serve(&pending, s.listener,
                                    &(el_accept_policy){&secrets[0], expects, admit, &s}, s.now_ms);
        EL_ASSERT(pending.count <= EL_PENDING_HANDSHAKES_LIMIT);
    }
    for (size_t i = 0; i < CALLERS; i++)
        el_connection_close(&s.callers[i].connection);
    el_pending_handshakes_clear(&pending);
    close(s.listener);
    return s.admitted > 0;
}

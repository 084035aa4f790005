#include "agent/peers.h"

#include <errno.h>
#include <string.h>

#include "common/base/files.h"
#include "common/base/text.h"

/* The pace is fixed, and suits the shortest timeout, because nodes may be given different ones. */
enum { BEAT_MS = 100, REDIAL_MS = 500 };

/* It names no version, so that nodes of different releases can still tell each other so. */
static el_hello hello_for(el_token instance)
{
    return (el_hello){{0x746165626c65U /* "elbeat" */, (uint64_t)instance}};
}

void el_peers_init(el_peers *peers, el_token instance, uint64_t timeout_ms)
{
    *peers = (el_peers){.instance = instance, .timeout_ms = timeout_ms, .listener = -1};
}

static void stop_watching(el_peers *peers, size_t slot)
{
    if (peers->watches[slot].in_use) el_connection_close(&peers->watches[slot].line.connection);
    peers->watches[slot] = (el_watch){0};
    peers->verdicts[slot] = (el_verdict){0};
}

void el_peers_deinit(el_peers *peers)
{
    el_close(&peers->listener);
    el_lobby_clear(&peers->lobby);
    while (peers->watcher_count > 0)
        el_connection_close(&peers->watchers[--peers->watcher_count]);
    for (size_t i = 0; i < EL_WATCH_LIMIT; i++)
        stop_watching(peers, i);
}

el_status el_peers_listen(el_peers *peers, const char *host, const el_secret *secret,
                          el_address *out, el_error *err)
{
    peers->secret = *secret;
    return el_listen(host, &peers->listener, out, err);
}

static bool is_watching(const el_peers *peers, size_t slot, const el_node *node)
{
    return peers->watches[slot].in_use && peers->verdicts[slot].instance == node->instance &&
           peers->verdicts[slot].created == node->created;
}

static void start_watching(el_peers *peers, const el_node *node, uint64_t now_ms)
{
    size_t vacant = EL_WATCH_LIMIT;
    for (size_t slot = 0; slot < EL_WATCH_LIMIT; slot++) {
        if (is_watching(peers, slot, node)) return;
        if (!peers->watches[slot].in_use) vacant = slot;
    }
    EL_ASSERT(vacant < EL_WATCH_LIMIT);
    peers->watches[vacant] = (el_watch){
        .in_use = true, .line.connection.fd = -1, .address = node->address, .heard_ms = now_ms};
    peers->verdicts[vacant] = (el_verdict){.instance = node->instance, .created = node->created};
}

void el_peers_watch(el_peers *peers, const el_node *const *nodes, size_t count, uint64_t now_ms)
{
    for (size_t slot = 0; slot < EL_WATCH_LIMIT; slot++) {
        bool wanted = false;
        for (size_t i = 0; i < count; i++)
            wanted |= is_watching(peers, slot, nodes[i]);
        if (!wanted && peers->watches[slot].in_use) stop_watching(peers, slot);
    }
    for (size_t i = 0; i < count; i++)
        start_watching(peers, nodes[i], now_ms);
}

/* A watcher that is gone, or that has not read for very long, is dropped. */
static bool send_beat(el_connection connection)
{
    size_t sent = 0;
    if (el_connection_send(&connection, ".", 1, &sent) && sent == 1) return true;
    el_connection_close(&connection);
    return false;
}

/* One too many is turned away before it has an answer, and so calls again. */
static bool expects(void *user, const el_handshake *guest)
{
    const el_peers *peers = user;
    return peers->watcher_count + EL_LOBBY_SEATS <= EL_WATCHER_LIMIT &&
           el_handshake_says(guest, hello_for(peers->instance));
}

static void admit(void *user, const el_handshake *guest)
{
    el_peers *peers = user;
    EL_ASSERT(peers->watcher_count < EL_WATCHER_LIMIT);
    if (send_beat(guest->connection)) peers->watchers[peers->watcher_count++] = guest->connection;
}

static void serve_watchers(el_peers *peers, uint64_t now_ms)
{
    if (now_ms >= peers->next_beat_ms) {
        peers->next_beat_ms = now_ms + BEAT_MS;
        size_t kept = 0;
        size_t outdated = 0;
        for (size_t i = 0; i < peers->watcher_count; i++) {
            if (!send_beat(peers->watchers[i])) continue;
            peers->watchers[kept++] = peers->watchers[i];
            outdated += i < peers->outdated_count;
        }
        peers->watcher_count = kept;
        peers->outdated_count = outdated;
    }
    el_lobby_serve(&peers->lobby, peers->listener,
                   &(el_lobby_rules){&peers->secret, expects, admit, peers}, now_ms);
}

static void hang_up(el_watch *watch, uint64_t redial_ms)
{
    el_connection_close(&watch->line.connection);
    watch->answered = false;
    watch->dial_ms = redial_ms;
}

void el_peers_change_secret(el_peers *peers, const el_secret *secret)
{
    if (el_secret_equal(&peers->secret, secret)) return;
    peers->secret = *secret;
    peers->outdated_count = peers->watcher_count;
    el_lobby_clear(&peers->lobby);
    for (size_t slot = 0; slot < EL_WATCH_LIMIT; slot++)
        if (peers->watches[slot].in_use) hang_up(&peers->watches[slot], 0);
}

void el_peers_drop_outdated(el_peers *peers)
{
    for (size_t i = 0; i < peers->outdated_count; i++)
        el_connection_close(&peers->watchers[i]);
    peers->watcher_count -= peers->outdated_count;
    memmove(peers->watchers, peers->watchers + peers->outdated_count,
            peers->watcher_count * sizeof *peers->watchers);
    peers->outdated_count = 0;
}

/* Only the other machine's own word, that nothing is there any more, counts as a death. */
static void lose_line(el_watch *watch, el_verdict *verdict, uint64_t now_ms)
{
    bool closed = watch->answered && errno == ECONNRESET;
    if (verdict->state != EL_PEER_GONE && closed)
        el_copy(verdict->why, sizeof verdict->why, "died: its connections closed");
    else if (verdict->state != EL_PEER_GONE && errno == ECONNREFUSED)
        el_format(verdict->why, sizeof verdict->why,
                  "is not at %s port %d: it died, or needs another --advertise-addr",
                  watch->address.host, watch->address.port);
    if (closed || errno == ECONNREFUSED) verdict->state = EL_PEER_GONE;
    hang_up(watch, now_ms + (verdict->state >= EL_PEER_SILENT ? REDIAL_MS : BEAT_MS));
}

static void listen_to(const el_peers *peers, el_watch *watch, el_verdict *verdict, uint64_t now_ms)
{
    if (watch->line.connection.fd < 0) {
        if (now_ms < watch->dial_ms) return;
        watch->dial_ms = now_ms;
        watch->line = el_handshake_call(-1, hello_for(verdict->instance));
        watch->line.connection.fd = el_connect(&watch->address);
    }
    el_handshake_state state = watch->line.connection.fd < 0
                                   ? EL_HANDSHAKE_LOST
                                   : el_handshake_advance(&watch->line, &peers->secret);
    uint8_t beats[1024];
    size_t count = 0;
    if (state == EL_HANDSHAKE_LOST ||
        (state == EL_HANDSHAKE_DONE &&
         !el_connection_receive(&watch->line.connection, beats, sizeof beats, &count))) {
        lose_line(watch, verdict, now_ms);
    } else if (count > 0 || state == EL_HANDSHAKE_STRANGER) {
        if (!watch->answered) el_poll_lazily(watch->line.connection.fd);
        watch->answered = true;
        watch->heard_ms = now_ms;
        verdict->state = EL_PEER_ALIVE;
    }
    if (state == EL_HANDSHAKE_STRANGER) hang_up(watch, now_ms + BEAT_MS);
}

static void judge_silence(const el_peers *peers, el_watch *watch, el_verdict *verdict,
                          uint64_t now_ms)
{
    if (now_ms - watch->heard_ms <= peers->timeout_ms) return;
    /* TCP waits ever longer between its tries, so an old connection would be slow to show a mend.
     */
    if (watch->line.connection.fd >= 0 &&
        now_ms - watch->dial_ms > EL_MAX(peers->timeout_ms, 2 * REDIAL_MS))
        hang_up(watch, now_ms);
    if (verdict->state >= EL_PEER_SILENT) return;
    verdict->state = EL_PEER_SILENT;
    el_format(verdict->why, sizeof verdict->why, "was silent for %.3g s at %s",
              (double)peers->timeout_ms / 1000, watch->address.host);
}

void el_peers_service(el_peers *peers, uint64_t now_ms)
{
    if (peers->listener < 0) return;
    bool was_paused = now_ms - peers->serviced_ms > peers->timeout_ms / 2;
    peers->serviced_ms = now_ms;
    serve_watchers(peers, now_ms);
    for (size_t slot = 0; slot < EL_WATCH_LIMIT; slot++) {
        el_watch *watch = &peers->watches[slot];
        el_verdict *verdict = &peers->verdicts[slot];
        if (!watch->in_use) continue;
        if (was_paused) {
            watch->heard_ms = now_ms;
            if (verdict->state == EL_PEER_ALIVE) verdict->state = EL_PEER_UNKNOWN;
        }
        listen_to(peers, watch, verdict, now_ms);
        judge_silence(peers, watch, verdict, now_ms);
    }
}

size_t el_peers_fds(const el_peers *peers, struct pollfd out[EL_PEERS_FD_COUNT])
{
    size_t count = 0;
    if (peers->listener >= 0) out[count++] = (struct pollfd){.fd = peers->listener};
    for (size_t i = 0; i < peers->lobby.count; i++)
        out[count++] = (struct pollfd){.fd = peers->lobby.guests[i].connection.fd};
    for (size_t slot = 0; slot < EL_WATCH_LIMIT; slot++)
        if (peers->watches[slot].in_use && peers->watches[slot].line.connection.fd >= 0)
            out[count++] = (struct pollfd){.fd = peers->watches[slot].line.connection.fd};
    return count;
}

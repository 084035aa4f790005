#include "agent/heartbeats.h"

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

void el_heartbeats_init(el_heartbeats *heartbeats, el_token instance, uint64_t timeout_ms)
{
    *heartbeats = (el_heartbeats){.instance = instance, .timeout_ms = timeout_ms, .listener = -1};
}

static void stop_watching(el_heartbeats *heartbeats, size_t slot)
{
    if (heartbeats->watches[slot].in_use)
        el_connection_close(&heartbeats->watches[slot].line.connection);
    heartbeats->watches[slot] = (el_watch){0};
    heartbeats->verdicts[slot] = (el_verdict){0};
}

void el_heartbeats_deinit(el_heartbeats *heartbeats)
{
    el_close(&heartbeats->listener);
    el_pending_handshakes_clear(&heartbeats->pending);
    while (heartbeats->watcher_count > 0)
        el_connection_close(&heartbeats->watchers[--heartbeats->watcher_count]);
    for (size_t i = 0; i < EL_WATCH_LIMIT; i++)
        stop_watching(heartbeats, i);
}

el_status el_heartbeats_listen(el_heartbeats *heartbeats, const char *host, const el_secret *secret,
                               el_address *out, el_error *err)
{
    heartbeats->secret = *secret;
    return el_listen(host, &heartbeats->listener, out, err);
}

static bool is_watching(const el_heartbeats *heartbeats, size_t slot, const el_node *node)
{
    return heartbeats->watches[slot].in_use &&
           heartbeats->verdicts[slot].instance == node->instance &&
           heartbeats->verdicts[slot].created == node->created;
}

static void start_watching(el_heartbeats *heartbeats, const el_node *node, uint64_t now_ms)
{
    size_t vacant = EL_WATCH_LIMIT;
    for (size_t slot = 0; slot < EL_WATCH_LIMIT; slot++) {
        if (is_watching(heartbeats, slot, node)) return;
        if (!heartbeats->watches[slot].in_use) vacant = slot;
    }
    EL_ASSERT(vacant < EL_WATCH_LIMIT);
    heartbeats->watches[vacant] = (el_watch){
        .in_use = true, .line.connection.fd = -1, .address = node->address, .heard_ms = now_ms};
    heartbeats->verdicts[vacant] =
        (el_verdict){.instance = node->instance, .created = node->created};
}

void el_heartbeats_watch(el_heartbeats *heartbeats, const el_node *const *nodes, size_t count,
                         uint64_t now_ms)
{
    for (size_t slot = 0; slot < EL_WATCH_LIMIT; slot++) {
        bool wanted = false;
        for (size_t i = 0; i < count; i++)
            wanted |= is_watching(heartbeats, slot, nodes[i]);
        if (!wanted && heartbeats->watches[slot].in_use) stop_watching(heartbeats, slot);
    }
    for (size_t i = 0; i < count; i++)
        start_watching(heartbeats, nodes[i], now_ms);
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
static bool expects(void *user, const el_handshake *caller)
{
    const el_heartbeats *heartbeats = user;
    return heartbeats->watcher_count + EL_PENDING_HANDSHAKES_LIMIT <= EL_WATCHER_LIMIT &&
           el_handshake_has_hello(caller, hello_for(heartbeats->instance));
}

static void admit(void *user, const el_handshake *caller)
{
    el_heartbeats *heartbeats = user;
    EL_ASSERT(heartbeats->watcher_count < EL_WATCHER_LIMIT);
    if (send_beat(caller->connection))
        heartbeats->watchers[heartbeats->watcher_count++] = caller->connection;
}

static void serve_watchers(el_heartbeats *heartbeats, uint64_t now_ms)
{
    if (now_ms >= heartbeats->next_beat_ms) {
        heartbeats->next_beat_ms = now_ms + BEAT_MS;
        size_t kept = 0;
        size_t outdated = 0;
        for (size_t i = 0; i < heartbeats->watcher_count; i++) {
            if (!send_beat(heartbeats->watchers[i])) continue;
            heartbeats->watchers[kept++] = heartbeats->watchers[i];
            outdated += i < heartbeats->outdated_count;
        }
        heartbeats->watcher_count = kept;
        heartbeats->outdated_count = outdated;
    }
    el_pending_handshakes_serve(
        &heartbeats->pending, heartbeats->listener,
        &(el_accept_policy){&heartbeats->secret, expects, admit, heartbeats}, now_ms);
}

static void hang_up(el_watch *watch, uint64_t redial_ms)
{
    el_connection_close(&watch->line.connection);
    watch->answered = false;
    watch->dial_ms = redial_ms;
}

void el_heartbeats_change_secret(el_heartbeats *heartbeats, const el_secret *secret)
{
    if (el_secret_equal(&heartbeats->secret, secret)) return;
    heartbeats->secret = *secret;
    heartbeats->outdated_count = heartbeats->watcher_count;
    el_pending_handshakes_clear(&heartbeats->pending);
    for (size_t slot = 0; slot < EL_WATCH_LIMIT; slot++)
        if (heartbeats->watches[slot].in_use) hang_up(&heartbeats->watches[slot], 0);
}

void el_heartbeats_drop_outdated(el_heartbeats *heartbeats)
{
    for (size_t i = 0; i < heartbeats->outdated_count; i++)
        el_connection_close(&heartbeats->watchers[i]);
    heartbeats->watcher_count -= heartbeats->outdated_count;
    memmove(heartbeats->watchers, heartbeats->watchers + heartbeats->outdated_count,
            heartbeats->watcher_count * sizeof *heartbeats->watchers);
    heartbeats->outdated_count = 0;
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

static void listen_to(const el_heartbeats *heartbeats, el_watch *watch, el_verdict *verdict,
                      uint64_t now_ms)
{
    if (watch->line.connection.fd < 0) {
        if (now_ms < watch->dial_ms) return;
        watch->dial_ms = now_ms;
        watch->line = el_handshake_call(-1, hello_for(verdict->instance));
        watch->line.connection.fd = el_connect(&watch->address);
    }
    el_handshake_state state = watch->line.connection.fd < 0
                                   ? EL_HANDSHAKE_LOST
                                   : el_handshake_advance(&watch->line, &heartbeats->secret);
    uint8_t beats[1024];
    size_t count = 0;
    if (state == EL_HANDSHAKE_LOST ||
        (state == EL_HANDSHAKE_DONE &&
         !el_connection_receive(&watch->line.connection, beats, sizeof beats, &count))) {
        lose_line(watch, verdict, now_ms);
    } else if (count > 0 || state == EL_HANDSHAKE_WRONG_SECRET) {
        if (!watch->answered) el_set_low_water(watch->line.connection.fd);
        watch->answered = true;
        watch->heard_ms = now_ms;
        verdict->state = EL_PEER_ALIVE;
    }
    if (state == EL_HANDSHAKE_WRONG_SECRET) hang_up(watch, now_ms + BEAT_MS);
}

static void judge_silence(const el_heartbeats *heartbeats, el_watch *watch, el_verdict *verdict,
                          uint64_t now_ms)
{
    if (now_ms - watch->heard_ms <= heartbeats->timeout_ms) return;
    /* TCP waits ever longer between its tries, so an old connection would be slow to show a mend.
     */
    if (watch->line.connection.fd >= 0 &&
        now_ms - watch->dial_ms > EL_MAX(heartbeats->timeout_ms, 2 * REDIAL_MS))
        hang_up(watch, now_ms);
    if (verdict->state >= EL_PEER_SILENT) return;
    verdict->state = EL_PEER_SILENT;
    el_format(verdict->why, sizeof verdict->why, "was silent for %.3g s at %s",
              (double)heartbeats->timeout_ms / 1000, watch->address.host);
}

void el_heartbeats_service(el_heartbeats *heartbeats, el_turn turn)
{
    if (heartbeats->listener < 0) return;
    uint64_t now_ms = turn.now_ms;
    serve_watchers(heartbeats, now_ms);
    for (size_t slot = 0; slot < EL_WATCH_LIMIT; slot++) {
        el_watch *watch = &heartbeats->watches[slot];
        el_verdict *verdict = &heartbeats->verdicts[slot];
        if (!watch->in_use) continue;
        if (el_pause_resets_timeout(turn, heartbeats->timeout_ms)) {
            watch->heard_ms = now_ms;
            if (verdict->state == EL_PEER_ALIVE) verdict->state = EL_PEER_UNKNOWN;
        }
        listen_to(heartbeats, watch, verdict, now_ms);
        judge_silence(heartbeats, watch, verdict, now_ms);
    }
}

size_t el_heartbeats_fds(const el_heartbeats *heartbeats, struct pollfd out[EL_HEARTBEATS_FD_COUNT])
{
    size_t count = 0;
    if (heartbeats->listener >= 0) out[count++] = (struct pollfd){.fd = heartbeats->listener};
    for (size_t i = 0; i < heartbeats->pending.count; i++)
        out[count++] = (struct pollfd){.fd = heartbeats->pending.callers[i].connection.fd};
    for (size_t slot = 0; slot < EL_WATCH_LIMIT; slot++)
        if (heartbeats->watches[slot].in_use && heartbeats->watches[slot].line.connection.fd >= 0)
            out[count++] = (struct pollfd){.fd = heartbeats->watches[slot].line.connection.fd};
    return count;
}

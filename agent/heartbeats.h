/* Direct heartbeats between agents. An agent watches a few others by connecting to them. Once both
 * have proved that they hold the job's secret, the watched one sends a byte ten times a second,
 * under TLS unless they share a machine.
 *
 * The kernel closes a killed agent's sockets, so that is seen at once. A frozen or cut-off one is
 * seen by its silence. No verdict is final: a watch keeps calling, and so sees a network heal. An
 * agent that was itself paused blames nobody for the time that it lost. */
#ifndef EL_AGENT_HEARTBEATS_H
#define EL_AGENT_HEARTBEATS_H

#include <poll.h>

#include "agent/pause.h"
#include "common/protocol/handshake.h"
#include "rendezvous/membership.h"

enum {
    EL_WATCHER_LIMIT = 256,
    EL_HEARTBEATS_FD_COUNT = 1 + EL_WATCH_LIMIT + EL_PENDING_HANDSHAKES_LIMIT
};

typedef struct {
    bool in_use;
    el_address address;
    el_handshake line;
    bool answered;    /* on this connection */
    uint64_t dial_ms; /* when it was last called, or is to be next */
    uint64_t heard_ms;
} el_watch;

typedef struct {
    el_token instance;
    uint64_t timeout_ms;
    el_secret secret;
    int listener; /* -1 until el_heartbeats_listen */
    el_pending_handshakes pending;
    el_connection watchers[EL_WATCHER_LIMIT];
    size_t watcher_count;
    size_t outdated_count; /* the first watchers, which called under an earlier secret */
    uint64_t next_beat_ms;
    el_watch watches[EL_WATCH_LIMIT];
    el_verdict verdicts[EL_WATCH_LIMIT]; /* one for each watch */
} el_heartbeats;

void el_heartbeats_init(el_heartbeats *heartbeats, el_token instance, uint64_t timeout_ms);
void el_heartbeats_deinit(el_heartbeats *heartbeats);
el_status el_heartbeats_listen(el_heartbeats *heartbeats, const char *host, const el_secret *secret,
                               el_address *out, el_error *err);

/* Calls the watched nodes again under this secret. Our own watchers would take a closed connection
 * for our death, so theirs stay until el_heartbeats_drop_outdated. */
void el_heartbeats_change_secret(el_heartbeats *heartbeats, const el_secret *secret);
/* For when every node has changed its secret, and so has hung up. */
void el_heartbeats_drop_outdated(el_heartbeats *heartbeats);

/* Watches exactly these nodes from now on. */
void el_heartbeats_watch(el_heartbeats *heartbeats, const el_node *const *nodes, size_t count,
                         uint64_t now_ms);
/* Sends and reads heartbeats, and updates the verdicts. Does not block. */
void el_heartbeats_service(el_heartbeats *heartbeats, el_turn turn);
/* The descriptors to wait on; returns how many. */
size_t el_heartbeats_fds(const el_heartbeats *heartbeats,
                         struct pollfd out[EL_HEARTBEATS_FD_COUNT]);

#endif

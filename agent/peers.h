/* Direct heartbeats between agents. An agent watches a few others by connecting to them. Once both
 * have proved that they hold the job's secret, the watched one sends a byte ten times a second,
 * under TLS unless they share a machine.
 *
 * The kernel closes a killed agent's sockets, so that is seen at once. A frozen or cut-off one is
 * seen by its silence. No verdict is final: a watch keeps calling, and so sees a network heal. An
 * agent that was itself paused blames nobody for the time that it lost. */
#ifndef EL_AGENT_PEERS_H
#define EL_AGENT_PEERS_H

#include <poll.h>

#include "common/protocol/handshake.h"
#include "rendezvous/membership.h"

enum { EL_WATCHER_LIMIT = 256, EL_PEERS_FD_COUNT = 1 + EL_WATCH_LIMIT + EL_LOBBY_SEATS };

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
    int listener; /* -1 until el_peers_listen */
    el_lobby lobby;
    el_connection watchers[EL_WATCHER_LIMIT];
    size_t watcher_count;
    size_t outdated_count; /* the first watchers, which called under an earlier secret */
    uint64_t next_beat_ms;
    uint64_t serviced_ms;
    el_watch watches[EL_WATCH_LIMIT];
    el_verdict verdicts[EL_WATCH_LIMIT]; /* one for each watch */
} el_peers;

void el_peers_init(el_peers *peers, el_token instance, uint64_t timeout_ms);
void el_peers_deinit(el_peers *peers);
el_status el_peers_listen(el_peers *peers, const char *host, const el_secret *secret,
                          el_address *out, el_error *err);

/* Calls the watched nodes again under this secret. Our own watchers would take a closed connection
 * for our death, so theirs stay until el_peers_drop_outdated. */
void el_peers_change_secret(el_peers *peers, const el_secret *secret);
/* For when every node has changed its secret, and so has hung up. */
void el_peers_drop_outdated(el_peers *peers);

/* Watches exactly these nodes from now on. */
void el_peers_watch(el_peers *peers, const el_node *const *nodes, size_t count, uint64_t now_ms);
/* Sends and reads heartbeats, and updates the verdicts. Does not block. */
void el_peers_service(el_peers *peers, uint64_t now_ms);
/* The descriptors to wait on; returns how many. */
size_t el_peers_fds(const el_peers *peers, struct pollfd out[EL_PEERS_FD_COUNT]);

#endif

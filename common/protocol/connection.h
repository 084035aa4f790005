/* A connection between nodes: a non-blocking socket, with or without TLS 1.3 on it. Callers see no
 * difference, as long as they keep two rules that a bare socket would not need:
 *
 *   - Receive first, and poll `fd` only once a receive has come up short. TLS reads ahead, and poll
 *     does not see what it holds.
 *   - After a short send, offer the same bytes again, and maybe more. Some are already encrypted.
 *
 * Every message has a length that its receiver knows, so a connection has no orderly end: any end
 * is a loss, and a connection that was cut short can never pass for a whole one. Nothing raises
 * SIGPIPE. */
#ifndef EL_COMMON_PROTOCOL_CONNECTION_H
#define EL_COMMON_PROTOCOL_CONNECTION_H

#include "common/protocol/secret.h"

typedef struct el_tls el_tls;

typedef struct {
    int fd;      /* -1 once closed */
    el_tls *tls; /* NULL unless it is encrypted */
} el_connection;

/* All of these return false if the connection is lost, which must then be closed. errno is as for
 * el_send_some, or EBADMSG if either end has refused what arrived: it was altered on the way. A
 * receive gives ETIMEDOUT once a record has stayed incomplete for a minute. */

/* Turns to TLS with this pre-shared key. The other end must do so at the same byte. */
bool el_connection_start_tls(el_connection *connection, bool calling,
                             const uint8_t key[EL_KEY_BYTES]);
/* Moves TLS's handshake along. Gives what to poll for, or 0 once the connection can be used. */
bool el_connection_negotiate(el_connection *connection, short *out_events);

/* Move what they can of bytes[*done..count) without blocking, and advance *done. */
bool el_connection_send(el_connection *connection, const void *bytes, size_t count, size_t *done);
bool el_connection_receive(el_connection *connection, void *bytes, size_t count, size_t *done);

/* Sends nothing. Accepts a connection that is closed. */
void el_connection_close(el_connection *connection);

#endif

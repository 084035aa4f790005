/* Non-blocking TCP over IPv4 and IPv6. Addresses are numeric, so nothing here waits for a name
 * server. */
#ifndef EL_COMMON_BASE_NET_H
#define EL_COMMON_BASE_NET_H

#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"

enum { EL_HOST_BYTES = 64, EL_INTERFACE_BYTES = 16 };

typedef struct {
    char host[EL_HOST_BYTES];
    int port;
} el_address;

/* Listens on a free port of `host`, and on no other address. */
el_status el_listen(const char *host, int *out_fd, el_address *out_address, el_error *err);
/* The same on that port, unless it is 0. */
el_status el_listen_on_port(const char *host, int port, int *out_fd, el_address *out_address,
                            el_error *err);
/* Whether a server could listen there now. */
bool el_port_is_free(const el_address *address);
/* The name of the interface that has this address, if any. A routed address that is kept on the
 * loopback interface has none, as its traffic comes through others. */
bool el_interface_of(const char *host, char out[EL_INTERFACE_BYTES]);
/* The next waiting connection, or -1. */
int el_accept(int listener);
/* Starts to connect; a failure shows here (-1 and errno) or on the first use of the socket. */
int el_connect(const el_address *address);

/* From now on poll reports the socket only once it closes, or has much to read. It only saves
 * wake-ups. */
void el_set_low_water(int fd);
/* Whether this end sees a connection that stays within the machine: one with 127.0.0.0/8, ::1 or
 * its own address. */
bool el_is_loopback(int fd);
/* Within one machine, sends through a buffer that stays in the cache, and without BBR's pacing. A
 * real network needs the kernel's megabytes and its congestion control, and keeps them. */
void el_tune_for_bulk(int fd);
/* Whether a packet has been sent again several times and is still not acknowledged. A peer that
 * merely does not read still acknowledges. */
bool el_is_retransmitting(int fd);

/* Move what they can of bytes[*done..count) without blocking, and advance *done. They return false
 * if the connection is lost, with errno set; ECONNRESET also stands for an orderly close. */
bool el_send_some(int fd, const void *bytes, size_t count, size_t *done);
bool el_receive_some(int fd, void *bytes, size_t count, size_t *done);

/* Integers on the wire and on disk are little-endian. */
void el_put_u64(uint8_t *bytes, uint64_t value);
uint64_t el_get_u64(const uint8_t *bytes);

#endif

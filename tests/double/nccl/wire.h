/* Messages between ranks, over abstract Unix sockets, which leave no file behind. A message arrives
 * whole or not at all, and may carry a descriptor. Nothing here blocks. */
#ifndef EL_TESTS_NCCL_WIRE_H
#define EL_TESTS_NCCL_WIRE_H

#include <stdbool.h>
#include <stdint.h>

#include "common/base/random.h"

#pragma GCC visibility push(hidden)

enum { MAX_RANKS = 16 };

typedef enum {
    MESSAGE_CHECK_IN, /* to the listener: rank, ranks */
    MESSAGE_LINK,     /* from the listener: rank, and a socket that leads to it */
    MESSAGE_WELCOME,  /* from the listener, after the last link */
    MESSAGE_HELLO,    /* host, gpu */
    MESSAGE_DATA,     /* sequence, shape, and a memory file that holds the send buffer */
    MESSAGE_GARBAGE,  /* sequence: this collective and all later ones are spoiled */
} message_kind;

/* What all ranks must agree on. */
typedef struct {
    int64_t operation, type, count, root;
} call_shape;

/* Sent as it is: both ends are this library on one machine, and there is no padding. */
typedef struct {
    int64_t kind, rank, ranks, host, gpu, sequence;
    call_shape shape;
} message;

typedef enum { WIRE_MESSAGE, WIRE_NOTHING, WIRE_CLOSED } wire_result;

int wire_listen(el_token token);
/* -1 if nobody listens. */
int wire_connect(el_token token);
void wire_pair(int ends[2]);
/* `attached` is borrowed, or -1. A receiver that is gone is no error. */
void wire_send(int fd, const message *sent, int attached);
/* *attached is the caller's to close, or -1. */
wire_result wire_receive(int fd, message *received, int *attached);
/* Accepts -1, and leaves -1. */
void wire_close(int *fd);

/* Ends the process, with errno, if the system has refused something that the double needs. */
void require(bool succeeded, const char *what);

#pragma GCC visibility pop

#endif

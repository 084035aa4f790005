/* What one rank knows of the others. */
#include "comm.h"

#include <stdlib.h>

#include "common/base/text.h"

/* Only a rank that was welcomed greets, so no init completes while the listener is still needed. */
static void greet(ncclComm_t comm)
{
    const peer *self = &comm->peers[comm->rank];
    const message hello = {.kind = MESSAGE_HELLO, .host = self->host, .gpu = self->gpu};
    for (int rank = 0; rank < comm->ranks; rank++)
        wire_send(comm->peers[rank].socket, &hello, -1);
}

static void hear_listener(ncclComm_t comm)
{
    while (comm->listener >= 0) {
        message heard;
        int attached;
        wire_result result = wire_receive(comm->listener, &heard, &attached);
        if (result == WIRE_NOTHING) return;
        if (result == WIRE_MESSAGE && heard.kind == MESSAGE_LINK) {
            comm->peers[heard.rank].socket = attached;
        } else {
            /* If the id's maker has died, the init stays in progress. */
            comm->welcomed = result == WIRE_MESSAGE;
            if (comm->welcomed) greet(comm);
            wire_close(&comm->listener);
        }
    }
}

static void hear_peer(ncclComm_t comm, peer *from)
{
    while (from->socket >= 0) {
        message heard;
        int attached;
        wire_result result = wire_receive(from->socket, &heard, &attached);
        if (result == WIRE_NOTHING) return;
        if (result == WIRE_CLOSED) {
            from->gone = true;
            wire_close(&from->socket);
        } else if (heard.kind == MESSAGE_HELLO) {
            from->greeted = true;
            from->host = heard.host;
            from->gpu = heard.gpu;
        } else if (heard.kind == MESSAGE_DATA) {
            contribution *slot = &from->inbox[heard.sequence % 2];
            wire_close(&slot->file); /* still there if its collective gave garbage */
            *slot = (contribution){.arrived = true, .shape = heard.shape, .file = attached};
        } else {
            from->spoiled = true;
            comm->spoiled_from = EL_MIN(comm->spoiled_from, heard.sequence);
        }
    }
}

void peers_listen(ncclComm_t comm)
{
    hear_listener(comm);
    for (int rank = 0; rank < comm->ranks; rank++)
        hear_peer(comm, &comm->peers[rank]);
}

void peers_spread_garbage(ncclComm_t comm)
{
    peer *self = &comm->peers[comm->rank];
    if (self->spoiled) return;
    self->spoiled = true;
    const message garbage = {.kind = MESSAGE_GARBAGE, .sequence = comm->finished};
    for (int rank = 0; rank < comm->ranks; rank++)
        wire_send(comm->peers[rank].socket, &garbage, -1);
}

void peers_report_death(ncclComm_t comm)
{
    const char *silent = getenv("CUDA_DOUBLE_SILENT_DEATH");
    if (silent && el_same(silent, "1")) return;
    comm->error = fail(ncclRemoteError, "socket", "closed by a peer");
}

void peers_close(ncclComm_t comm)
{
    wire_close(&comm->listener);
    for (int rank = 0; rank < comm->ranks; rank++) {
        peer *other = &comm->peers[rank];
        wire_close(&other->socket);
        wire_close(&other->inbox[0].file);
        wire_close(&other->inbox[1].file);
    }
}

/* Sends a state to the ranks that need it, in pieces, through a small buffer that was set aside at
 * the start. Only a rank that needs the state makes room for all of it, so a join cannot run the
 * survivors out of memory.
 *
 * At first one rank sends from its live state, and the group waits. Once the rest is divided, each
 * holder has copied a share of it aside, and the pieces can travel as cargo while training goes on.
 * Every rank makes the same calls. */
#ifndef EL_CORE_STATE_TRANSFER_H
#define EL_CORE_STATE_TRANSFER_H

#include "trainer/core/group/group.h"
#include "trainer/core/state/landing.h"
#include "trainer/core/state/room.h"

/* Zero is a closed one. It must not move while it is open. */
typedef struct {
    el_state *state;
    el_group *group;
    size_t source;
    bool is_needed; /* by this rank, which then has a landing */
    json_t *header;
    el_layout layout;
    elastic_state view; /* on the source, until the rest is divided */
    el_landing landing;
    size_t sent; /* bytes of the layout */
    size_t due;  /* as far as the cargo goes */

    /* The rest, from `shares_begin`, is divided if there are `senders`. */
    size_t *senders;
    size_t shares_begin, share_bytes;
    uint8_t *share; /* this rank's, until it has been sent */
    size_t share_length;
    uint64_t share_checksum;
} el_transfer;

/* Tells all ranks what is to come. el_transfer_close must follow even if this fails; after any
 * failure, close the group first, as its communicator may be borrowing a piece. */
el_status el_transfer_open(el_transfer *transfer, el_state *state, el_group *group, size_t source,
                           bool is_needed, el_error *err);
void el_transfer_close(el_transfer *transfer);

/* What el_state_adopt takes as `run`. */
const json_t *el_transfer_run(const el_transfer *transfer);

/* Sends up to that byte of the layout, and waits. */
el_status el_transfer_send(el_transfer *transfer, size_t end, el_error *err);
/* Sends the rest, and waits until every rank has it. Only then do the bytes count. */
el_status el_transfer_finish(el_transfer *transfer, el_error *err);

/* Needs no peer. `needs` has, by rank, whether it needs the state. This rank's share goes into
 * `room`, which is the host device's, if it fits. EL_NOMEM if there is no memory for it; unless
 * every rank succeeds, all must call el_transfer_undivide. */
el_status el_transfer_divide(el_transfer *transfer, const bool *needs, el_room *room,
                             el_error *err);
void el_transfer_undivide(el_transfer *transfer);
/* The pieces up to that byte, of a transfer that is divided. They count after the round's vote. */
el_cargo el_transfer_cargo(el_transfer *transfer, size_t end);

#endif

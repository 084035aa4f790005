/* The TCP connections of one rank in one generation: a ring for bulk data, and a binary tree for
 * small messages. Closing them is how a rank tells its neighbours that it has given up. */
#ifndef EL_COMM_LINKS_H
#define EL_COMM_LINKS_H

#include "common/protocol/connection.h"
#include "common/protocol/generation.h"
#include "trainer/comm/wait.h"

typedef enum {
    EL_LINK_NEXT, /* a rank makes these two connections, and accepts the others */
    EL_LINK_PARENT,
    EL_LINK_PREVIOUS,
    EL_LINK_LEFT_CHILD,
    EL_LINK_RIGHT_CHILD,
    EL_LINK_COUNT,
} el_link;

typedef struct {
    size_t rank;
    size_t world;
    el_connection connections[EL_LINK_COUNT]; /* closed where there is no such neighbour */
    uint64_t tree_calls;
    /* Why they have failed, if it was for one of these. */
    bool out_of_step; /* a neighbour was in another collective */
    bool call_failed; /* the network or the host refused a call to the rank `callee` */
    size_t callee;
} el_links;

/* Links that are all closed. */
el_links el_links_init(size_t rank, size_t world);
/* Connects to this rank's neighbours, who may arrive at any time and in any order, and must hold
 * the secret. `listener` is bound to this rank's seat and serves every generation. On failure
 * nothing is left open. */
el_status el_links_connect(el_links *links, const el_generation *generation, size_t rank,
                           int listener, const el_secret *secret, el_wait *wait, el_error *err);
void el_links_close(el_links *links);
/* Tells the neighbours the same, and leaves the descriptors open for another thread that may be
 * using them. */
void el_links_shut_down(const el_links *links);
/* For a collective that travels by other means. Does not block, and fails as a wait on the ring
 * would: if a neighbour has given up, or `wait` is aborted or overdue. */
el_status el_links_watch(const el_links *links, el_wait *wait, el_error *err);
/* Fills `err` from errno, naming the neighbour, and returns EL_PEER_LOST. */
el_status el_links_lost(const el_links *links, el_link link, el_error *err);
/* The same for a neighbour whose message belongs to another collective. */
el_status el_links_out_of_step(el_links *links, el_link link, const el_wait *wait, el_error *err);
/* A neighbour that has not answered this rank's call, or whose machine is not acknowledging what is
 * sent to it; `world` if there is none. For links that are open or being connected. */
size_t el_links_suspect(const el_links *links);

#endif

/* Whom to leave out when nodes cannot reach each other. Pure.
 *
 * Silence has two ends, and the node that reports it may be the one that is cut off. So a complaint
 * removes nobody. It stays in the complainer's key for as long as it is true, and a generation
 * holds no two nodes of which one complains about the other. While the network stays as it is, so
 * does the group. */
#ifndef EL_RENDEZVOUS_BLAME_H
#define EL_RENDEZVOUS_BLAME_H

#include "rendezvous/view.h"

/* One for each node of a view. */
typedef struct {
    bool ready;               /* only complaints among these count */
    bool member;              /* of the present generation */
    const el_node *barred_by; /* the result: NULL, or a node that it cannot train with */
    bool kept_out;            /* by quarantine; seating.c decides that afterwards */
} el_standing;

bool el_blame_accuses(const el_node *node, el_token instance);
bool el_blame_is_accused(const el_view *view, el_token instance);
/* The highest `complaint` of the nodes that accuse it, or 0. */
int64_t el_blame_latest_complaint(const el_view *view, el_token instance);

/* Bars nodes until no complaint is left among the rest. First go those that have not answered each
 * complaint, which are frozen or gone. Then one by one: a node that quarantine keeps out, one
 * without state before a holder, one in many complaints before one in few, a newcomer before a
 * member, the younger before the older. That can leave the smaller side of a partition, so other
 * orders are tried too, and the largest result that has a holder wins. False if out of memory. */
bool el_blame_assign(const el_view *view, el_standing *standings);

/* Completes "node NAME ...". */
el_change_kind el_blame_explain(const el_node *node, const el_node *barred_by, char *out,
                                size_t size);

#endif

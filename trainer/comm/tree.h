/* Small collectives on host memory over the tree of links, in 2 log2(world) hops. Votes use these
 * whichever communicator carries the gradients. A rank gets a result only if every rank has given
 * its part. After a failure the values are undefined and the links must be closed. All ranks
 * must describe a call by the same `wait->what`. */
#ifndef EL_COMM_TREE_H
#define EL_COMM_TREE_H

#include "trainer/comm/links.h"

typedef enum {
    EL_TREE_SUM,
    EL_TREE_MAX,
    EL_TREE_VOTE, /* the sums of the first EL_TREE_VOTE_SUMS values, and the maxima of the rest */
} el_tree_op;

enum { EL_TREE_VOTE_SUMS = 2 };

/* Replaces `values` by their element-wise sum or maximum over all ranks. */
el_status el_tree_reduce(el_links *links, el_tree_op op, uint64_t *values, size_t count,
                         el_wait *wait, el_error *err);

/* Gives every rank a copy of the one `text` that is not NULL. Free the result. */
el_status el_tree_share_text(el_links *links, const char *text, char **out, el_wait *wait,
                             el_error *err);

#endif

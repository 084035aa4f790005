/* The processes that descend from this one. We adopt their orphans, so none can slip away. */
#ifndef EL_CHAOS_CLUSTER_CHILDREN_H
#define EL_CHAOS_CLUSTER_CHILDREN_H

#include <stdbool.h>
#include <sys/types.h>

#include "common/base/error.h"

typedef struct {
    int signal_fd;
    bool interrupted; /* the user has asked us to stop */
    pid_t *inherited; /* children that we did not start, such as the tee of `> >(tee log)` */
    size_t inherited_count;
} el_children;

/* From here on, SIGINT, SIGTERM and SIGHUP only make el_children_wait fail. */
el_status el_children_init(el_children *children, el_error *err);
void el_children_deinit(el_children *children);

/* Sleeps until it is time to look at the children again, and for `limit_seconds` at most. */
el_status el_children_wait(el_children *children, double limit_seconds, el_error *err);
/* Collects a child or an adopted orphan that has ended. Returns 0 if none has. */
pid_t el_children_collect(int *wait_status);
bool el_is_child_of(pid_t pid, pid_t parent);
/* Gives every descendant but the inherited `grace_seconds` to end, kills the rest, and returns how
 * many it killed. */
size_t el_children_kill_leftovers(const el_children *children, double grace_seconds);

#endif

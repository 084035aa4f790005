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
} el_family;

/* From here on, SIGINT, SIGTERM and SIGHUP only make el_family_wait fail. */
el_status el_family_init(el_family *family, el_error *err);
void el_family_deinit(el_family *family);

/* Sleeps until it is time to look at the children again, and for `limit_seconds` at most. */
el_status el_family_wait(el_family *family, double limit_seconds, el_error *err);
/* Collects a child or an adopted orphan that has ended. Returns 0 if none has. */
pid_t el_family_collect(int *wait_status);
bool el_is_child_of(pid_t pid, pid_t parent);
/* Gives every descendant but the inherited `grace_seconds` to end, kills the rest, and returns how
 * many it killed. */
size_t el_family_sweep(const el_family *family, double grace_seconds);

#endif

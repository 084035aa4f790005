/* Finds out whether newcomers share the run's store, before a checkpoint depends on it. One rank
 * puts a mark there, and they look for it. A store that fails or stalls proves nothing either way.
 */
#ifndef EL_CORE_SAVE_SHARED_STORE_H
#define EL_CORE_SAVE_SHARED_STORE_H

#include "storage/store/store.h"
#include "trainer/core/group/group.h"
#include "trainer/core/save/store_thread.h"

typedef struct {
    const el_store *store; /* must outlast the thread */
    el_store_thread *thread;
    el_group *group;
    const char *work_dir; /* for messages */
    bool holds_state;
    uint64_t newest_step; /* in this rank's store, if it holds none */
} el_shared_store_check;

/* Every rank of a group without replicas calls it. EL_INVALID on one that is new to the run and
 * does not see its store. */
el_status el_check_shared_store(const el_shared_store_check *check, el_error *err);

#endif

/* Saving without a group. A holder whose group has broken, and to which no new one comes, may be
 * the last: etcd is away, or it is cut off. It saves as a group of one, keeps its state and goes on
 * waiting. No agent confirms such a group, so nothing is pruned.
 *
 * The survivors cannot talk to each other. They take turns by their last ranks, and each first
 * looks in its store for another's save, so one copy is written to each store. */
#ifndef EL_CORE_SAVE_LONE_SAVE_H
#define EL_CORE_SAVE_LONE_SAVE_H

#include "trainer/core/save/restore.h"
#include "trainer/core/save/saver.h"

/* Zero but for the first five, which are borrowed. */
typedef struct {
    el_saver *saver;
    el_restorer *restorer;
    const el_state *state;
    el_group *group;
    el_worker_reporter *reporter;

    uint64_t joined_version; /* of the state with which it came to its last group */
    uint64_t rebuilds;       /* of that group, in a row, with the same members and no commit */

    uint64_t due_ms;    /* or EL_NEVER */
    bool is_urgent;     /* new groups keep coming and breaking, so the next one has to wait */
    size_t unpublished; /* the saves that it has already waited for */
    bool has_begun;     /* a save, since it lost its group */
    bool has_saved;     /* and that has been published */
} el_lone_save;

/* Before each group. `is_rebuilt`: the last one broke, and this one has the same members. */
void el_lone_save_note_join(el_lone_save *lone, bool is_rebuilt);
/* When the worker begins to wait for a group. */
void el_lone_save_schedule(el_lone_save *lone, bool has_broken);
/* Every so often while it waits. Saves if that is due, and gives way to a generation that has a
 * seat for this worker. A store that fails is reported, and tried again later. */
el_status el_lone_save_service(el_lone_save *lone, el_error *err);

#endif

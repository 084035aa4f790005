/* A group's last save, when some node's mount of the shared folder fails or hangs. Every rank holds
 * the state, so one whose own calls to the store have returned stands in for the group, and saves
 * all of it as a group of one. It uses a saver of its own, so the group's save goes on meanwhile,
 * and whichever is published first will do. No agent confirms such a group, so nothing is pruned.
 */
#ifndef EL_CORE_SAVE_STAND_IN_H
#define EL_CORE_SAVE_STAND_IN_H

#include "trainer/core/save/saver.h"

/* For one last save of one group. It must not be moved. */
typedef struct {
    el_saver *saver; /* these three are the group's, and borrowed */
    el_group *group;
    const el_worker_reporter *reporter;
    uint64_t offer_ms; /* from when this rank offers to stand in */
    unsigned turns;    /* that the group has given */

    /* Once this rank has had a turn. */
    el_seat seat;
    el_group alone;
    el_saver *own_saver;
    uint64_t turn_ends_ms;
    enum { EL_TURN_NONE, EL_TURN_WRITING, EL_TURN_FAILED, EL_TURN_SAVED } turn;
} el_stand_in;

typedef enum {
    EL_STAND_IN_NONE, /* no rank is at work for the group */
    EL_STAND_IN_WRITING,
    EL_STAND_IN_SAVED,
} el_stand_in_outcome;

/* el_stand_in_deinit must follow. */
void el_stand_in_init(el_stand_in *self, el_saver *saver, el_group *group,
                      const el_worker_reporter *reporter);
void el_stand_in_deinit(el_stand_in *self);
/* Every rank calls this while the group's save is not over, or once that `has_failed` for good.
 * All get the same outcome. */
el_status el_stand_in_service(el_stand_in *self, bool has_failed, el_stand_in_outcome *out,
                              el_error *err);

#endif

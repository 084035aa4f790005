/* This rank's shards of the state, copied aside so that training can go on while they are written.
 */
#ifndef EL_CORE_SAVE_COPY_H
#define EL_CORE_SAVE_COPY_H

#include "trainer/core/group/group.h"
#include "trainer/core/save/writing.h"
#include "trainer/core/state/room.h"
#include "trainer/core/state/state.h"

/* Zero but for `device` is an empty one. */
typedef struct {
    const el_device *device;
    uint8_t *pinned; /* NULL between saves, if it is large */
    size_t capacity; /* which it has, or last had */
    el_room room;    /* for the next save, while there is no `pinned` */
    /* The shards follow each other, wrapping round at the state's end. */
    size_t first_byte, state_bytes;
} el_copy_aside;

/* Starts the device's fetches, and makes the copy the source of `writing`. EL_NOMEM if there is no
 * room for it; it is then empty. */
el_status el_copy_aside_take(el_copy_aside *copy, const el_live_state *live, el_writing *writing,
                             const el_group *group, el_error *err);
/* How long before a save its memory should be asked for. */
uint64_t el_copy_aside_lead_ms(const el_copy_aside *copy);
/* At each boundary at which no save is reading it. Gives a large copy's memory back, or if a save
 * `is_near`, gets it again in the background. */
void el_copy_aside_tend(el_copy_aside *copy, bool is_near, const el_group *group);
void el_copy_aside_release(el_copy_aside *copy);

#endif

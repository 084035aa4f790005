/* Host memory for a copy of the state, made ready on a thread before it is needed. Fresh pages take
 * far longer than the copying, above all in a virtual machine, and the group would wait for them.
 */
#ifndef EL_CORE_STATE_ROOM_H
#define EL_CORE_STATE_ROOM_H

#include <pthread.h>

#include "trainer/core/sum/device.h"

/* Zero is an empty one. It must not move otherwise. */
typedef struct {
    const el_device *device; /* NULL while it is empty */
    size_t bytes;
    pthread_t allocator;
    void *pinned; /* that thread's, until it is joined */
    atomic_bool is_ready;
} el_room;

bool el_room_is_empty(const el_room *room);
/* For an empty one. A failure shows only in that el_room_take has nothing to give. */
void el_room_prepare(el_room *room, const el_device *device, size_t bytes);
/* Whether el_room_take would have to wait. */
bool el_room_is_pending(const el_room *room);
/* Empties it. Returns the device's pinned memory, for the caller to release, or NULL unless there
 * are at least that many bytes. */
void *el_room_take(el_room *room, size_t bytes);
void el_room_release(el_room *room);

#endif

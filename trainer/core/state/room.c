#include "trainer/core/state/room.h"

#include "common/base/thread.h"

static void *allocate(void *argument)
{
    el_room *room = argument;
    el_error met_again_by_the_taker;
    (void)room->device->allocate_pinned(room->device, room->bytes, &room->pinned,
                                        &met_again_by_the_taker);
    room->is_ready = true;
    return NULL;
}

bool el_room_is_empty(const el_room *room)
{
    return !room->device;
}

void el_room_prepare(el_room *room, const el_device *device, size_t bytes)
{
    EL_ASSERT(el_room_is_empty(room));
    *room = (el_room){.device = device, .bytes = bytes};
    el_error unused;
    if (el_thread_start(&room->allocator, allocate, room, "make room for a copy", &unused) != EL_OK)
        room->device = NULL;
}

bool el_room_is_pending(const el_room *room)
{
    return !el_room_is_empty(room) && !room->is_ready;
}

void *el_room_take(el_room *room, size_t bytes)
{
    if (el_room_is_empty(room)) return NULL;
    EL_ASSERT(pthread_join(room->allocator, NULL) == 0);
    const el_device *device = room->device;
    room->device = NULL;
    if (room->bytes >= bytes) return room->pinned;
    device->release_pinned(device, room->pinned);
    return NULL;
}

void el_room_release(el_room *room)
{
    (void)el_room_take(room, SIZE_MAX);
}

#include "trainer/core/save/copy.h"

#include <string.h>

#include "common/base/fault_point.h"

enum { HISTORY_ROOM_BYTES = 1 << 20, KEPT_BYTES = 4 << 20 };
/* As in a virtual machine whose host has to find the pages too. */
enum { FRESH_BYTES_PER_MS = 400 << 10 };

static void give_back(el_copy_aside *copy)
{
    el_room_release(&copy->room);
    if (copy->pinned) copy->device->release_pinned(copy->device, copy->pinned);
    copy->pinned = NULL;
}

/* Memory that is there is kept for longer, or each slower step would give it back. */
uint64_t el_copy_aside_lead_ms(const el_copy_aside *copy)
{
    if (copy->capacity <= KEPT_BYTES) return 0;
    return copy->capacity / FRESH_BYTES_PER_MS * (el_room_is_empty(&copy->room) ? 1 : 2);
}

void el_copy_aside_tend(el_copy_aside *copy, bool is_near, const el_group *group)
{
    if (copy->capacity <= KEPT_BYTES) return;
    if (!is_near)
        give_back(copy);
    else if (el_room_is_empty(&copy->room) && !copy->pinned &&
             copy->capacity <= el_group_spare_bytes(group))
        el_room_prepare(&copy->room, copy->device, copy->capacity);
}

void el_copy_aside_release(el_copy_aside *copy)
{
    give_back(copy);
    *copy = (el_copy_aside){.device = copy->device};
}

static el_status reserve(el_copy_aside *copy, size_t bytes, const el_state *state,
                         const el_group *group, el_error *err)
{
    if (!copy->pinned) copy->pinned = el_room_take(&copy->room, copy->capacity);
    bool refused = el_fault_point(EL_POINT_COPY_ALLOCATING) == EL_FAIL_CALL;
    if (!refused && copy->pinned && bytes <= copy->capacity) return EL_OK;
    el_copy_aside_release(copy);
    /* The history grows from save to save, and to pin memory is slow. */
    bytes += state->settings->keep_history ? HISTORY_ROOM_BYTES : 0;
    if (refused || bytes > el_group_spare_bytes(group))
        return el_fail(err, EL_NOMEM, "there are not %zu bytes of memory to spare", bytes);
    void *pinned;
    EL_TRY(copy->device->allocate_pinned(copy->device, bytes, &pinned, err));
    copy->pinned = pinned;
    copy->capacity = bytes;
    return EL_OK;
}

static uint8_t *place_of(const el_copy_aside *copy, size_t offset)
{
    size_t wrapped = offset < copy->first_byte ? copy->state_bytes : 0;
    return copy->pinned + (wrapped + offset - copy->first_byte);
}

static el_status read_copy(void *copy, size_t begin, size_t end, uint8_t *out, el_error *err)
{
    (void)err;
    memcpy(out, place_of(copy, begin), end - begin);
    return EL_OK;
}

el_status el_copy_aside_take(el_copy_aside *copy, const el_live_state *live, el_writing *writing,
                             const el_group *group, el_error *err)
{
    size_t count = writing->duty.written.count;
    size_t begin, end;
    size_t bytes = 0;
    for (size_t nth = 0; nth < count; nth++) {
        (void)el_writing_range(writing, nth, &begin, &end);
        bytes += end - begin;
    }
    el_status status = reserve(copy, bytes, live->state, group, err);
    if (status != EL_OK) {
        el_error_prefix(err, "copying the state for a checkpoint");
        return status;
    }
    copy->state_bytes = live->layout->total_bytes;
    for (size_t nth = 0; nth < count; nth++) {
        (void)el_writing_range(writing, nth, &begin, &end);
        if (nth == 0) copy->first_byte = begin;
        if (begin < end) el_state_fetch(live, begin, end, place_of(copy, begin));
    }
    writing->source = (el_byte_source){read_copy, copy};
    return EL_OK;
}

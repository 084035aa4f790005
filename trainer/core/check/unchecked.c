#include "trainer/core/check/unchecked.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/json.h"
#include "common/base/text.h"

void el_unchecked_deinit(el_unchecked *unchecked)
{
    free(unchecked->devices);
    *unchecked = (el_unchecked){0};
}

/* Its rank, or EL_NOBODY. Most keep their order, so the search begins at `hint`. */
static size_t find_rank(const el_inquiry *inquiry, const el_unchecked_device *device, size_t hint)
{
    const el_generation *generation = inquiry->generation;
    for (size_t i = 0; i < generation->world; i++) {
        size_t rank = (hint + i) % generation->world;
        if (inquiry->members[rank].local_rank == device->local_rank &&
            el_same(generation->seats[rank].node, device->node))
            return rank;
    }
    return EL_NOBODY;
}

el_status el_unchecked_seat(el_unchecked *unchecked, const el_inquiry *inquiry, el_error *err)
{
    size_t world = inquiry->generation->world;
    size_t capacity = world + EL_MIN(unchecked->count, (size_t)EL_ABSENT_DEVICE_LIMIT);
    el_unchecked seated = {calloc(capacity, sizeof *seated.devices), world};
    if (!seated.devices) return el_fail_nomem(err, "forming a group");
    for (size_t rank = 0; rank < world; rank++) {
        el_copy(seated.devices[rank].node, EL_NAME_BYTES, inquiry->generation->seats[rank].node);
        seated.devices[rank].local_rank = inquiry->members[rank].local_rank;
    }
    for (size_t i = 0, hint = 0; i < unchecked->count; i++) {
        const el_unchecked_device *device = &unchecked->devices[i];
        if (device->from == 0) continue;
        size_t rank = find_rank(inquiry, device, hint);
        if (rank != EL_NOBODY) {
            seated.devices[rank].from = device->from;
            hint = rank;
        } else if (seated.count < capacity) {
            seated.devices[seated.count++] = *device;
        }
    }
    el_unchecked_deinit(unchecked);
    *unchecked = seated;
    return EL_OK;
}

void el_unchecked_note_commit(el_unchecked *unchecked, const el_inquiry *inquiry, uint64_t step)
{
    EL_ASSERT(unchecked->count >= inquiry->generation->world);
    for (size_t rank = 0; rank < inquiry->generation->world; rank++) {
        const el_record *record = &inquiry->records[rank];
        uint64_t *from = &unchecked->devices[rank].from;
        /* Only a repeat comes after the whole share, and so vouches for this step too. */
        if (record->passed && !record->involved)
            *from = record->repeats ? 0 : step;
        else if (*from == 0)
            *from = step;
    }
}

static bool has_node(const el_generation *generation, const char *node, size_t hint)
{
    for (size_t i = 0; i < generation->world; i++)
        if (el_same(generation->seats[(hint + i) % generation->world].node, node)) return true;
    return false;
}

/* Keeps the `count` highest distinct values, in falling order. */
static void keep_highest(uint64_t *highest, size_t count, uint64_t value)
{
    for (size_t i = 0; i < count && highest[i] != value; i++) {
        uint64_t lower = EL_MIN(highest[i], value);
        highest[i] = EL_MAX(highest[i], value);
        value = lower;
    }
}

void el_unchecked_trusted_steps(const el_unchecked *unchecked, const el_generation *generation,
                                uint64_t step, uint64_t *out, size_t count)
{
    memset(out, 0, count * sizeof *out);
    out[0] = step;
    for (size_t i = 0; i < unchecked->count; i++) {
        const el_unchecked_device *device = &unchecked->devices[i];
        if (device->from == 0) continue;
        if (has_node(generation, device->node, i))
            out[0] = EL_MIN(out[0], device->from - 1);
        else
            keep_highest(out + 1, count - 1, device->from - 1);
    }
}

json_t *el_unchecked_to_json(const el_unchecked *unchecked)
{
    json_t *array = json_array();
    for (size_t i = 0; array && i < unchecked->count; i++) {
        const el_unchecked_device *device = &unchecked->devices[i];
        if (device->from == 0) continue;
        json_t *item = json_pack("{s:s, s:I, s:I}", "node", device->node, "local_rank",
                                 (json_int_t)device->local_rank, "from", (json_int_t)device->from);
        if (json_array_append_new(array, item) == 0) continue;
        json_decref(array);
        array = NULL;
    }
    return array;
}

el_status el_unchecked_read(el_unchecked *unchecked, const json_t *array, uint64_t step,
                            el_error *err)
{
    el_unchecked_deinit(unchecked);
    size_t count = EL_MIN(json_array_size(array), (size_t)EL_MAX_WORLD + EL_ABSENT_DEVICE_LIMIT);
    unchecked->devices = calloc(count + 1, sizeof *unchecked->devices);
    if (!unchecked->devices) return el_fail_nomem(err, "taking on a state");
    for (size_t i = 0; i < count; i++) {
        const json_t *item = json_array_get(array, i);
        const char *node = el_json_text(item, "node");
        el_unchecked_device device = {.local_rank = (uint64_t)el_json_integer(item, "local_rank"),
                                      .from = (uint64_t)el_json_integer(item, "from")};
        if (device.from == 0 || device.from > step || strlen(node) >= sizeof device.node) continue;
        el_copy(device.node, sizeof device.node, node);
        unchecked->devices[unchecked->count++] = device;
    }
    return EL_OK;
}

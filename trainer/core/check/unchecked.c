#include "trainer/core/check/unchecked.h"

#include <stdlib.h>
#include <string.h>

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

static bool add_device(json_t *nodes, const el_unchecked_device *device)
{
    json_t *steps = json_object_get(nodes, device->node);
    if (!steps) {
        steps = json_array();
        if (json_object_set_new(nodes, device->node, steps) != 0) return false;
    }
    while (json_array_size(steps) <= device->local_rank)
        if (json_array_append_new(steps, json_integer(0)) != 0) return false;
    return json_integer_set(json_array_get(steps, device->local_rank), (json_int_t)device->from) ==
           0;
}

json_t *el_unchecked_to_json(const el_unchecked *unchecked)
{
    json_t *nodes = json_object();
    for (size_t i = 0; nodes && i < unchecked->count; i++) {
        if (unchecked->devices[i].from == 0 || add_device(nodes, &unchecked->devices[i])) continue;
        json_decref(nodes);
        nodes = NULL;
    }
    return nodes;
}

el_status el_unchecked_read(el_unchecked *unchecked, json_t *nodes, uint64_t step, el_error *err)
{
    el_unchecked_deinit(unchecked);
    const char *node;
    const json_t *steps;
    size_t capacity = 0;
    json_object_foreach (nodes, node, steps)
        capacity += json_array_size(steps);
    capacity = EL_MIN(capacity, (size_t)EL_MAX_WORLD + EL_ABSENT_DEVICE_LIMIT);
    unchecked->devices = calloc(capacity + 1, sizeof *unchecked->devices);
    if (!unchecked->devices) return el_fail_nomem(err, "taking on a state");
    json_object_foreach (nodes, node, steps) {
        for (size_t i = 0; i < json_array_size(steps) && unchecked->count < capacity; i++) {
            el_unchecked_device device = {
                .local_rank = i, .from = (uint64_t)json_integer_value(json_array_get(steps, i))};
            if (device.from == 0 || device.from > step || strlen(node) >= sizeof device.node)
                continue;
            el_copy(device.node, sizeof device.node, node);
            unchecked->devices[unchecked->count++] = device;
        }
    }
    return EL_OK;
}

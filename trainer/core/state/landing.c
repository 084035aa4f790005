#include "trainer/core/state/landing.h"

#include <stdlib.h>

#include "common/base/machine.h"
#include "trainer/bridge/errors.h"

void el_landing_expect(el_state *state, size_t bytes)
{
    enum { GROWTH_BYTES = 1 << 20 }; /* for the blob and the history */
    if (state->device != &el_host_device || state->place) return;
    state->spare_block = el_allocate_aligned(bytes + GROWTH_BYTES);
    state->spare_bytes = state->spare_block ? bytes + GROWTH_BYTES : 0;
}

void el_landing_stop_expecting(el_state *state)
{
    free(state->spare_block);
    state->spare_block = NULL;
    state->spare_bytes = 0;
}

static el_status ask_caller(el_state *state, const el_tensor_info *info, el_tensor_place *out,
                            el_error *err)
{
    elastic_tensor tensor = el_state_public_tensor(info);
    elastic_error failure;
    *failure.message = '\0';
    EL_TRY(el_error_from_public(state->place(state->callbacks.user, &tensor, &failure), &failure,
                                err));
    if (tensor.memory != ELASTIC_HOST && tensor.memory != state->device->memory)
        return el_fail(err, EL_INVALID,
                       "%s was placed in memory that is neither the host's nor the job's",
                       info->name);
    *out = (el_tensor_place){tensor.data, tensor.memory};
    state->lacks_start |= tensor.data != NULL;
    return EL_OK;
}

static size_t padded_bytes(const el_tensor_info *info)
{
    return (info->bytes + EL_TENSOR_ALIGNMENT - 1) / EL_TENSOR_ALIGNMENT * EL_TENSOR_ALIGNMENT;
}

/* On the host if the device is too full. */
static el_status make_room(el_landing *landing, el_state *state, size_t bytes, el_error *err)
{
    if (state->spare_bytes >= bytes) {
        landing->block = state->spare_block;
        state->spare_block = NULL;
    }
    el_landing_stop_expecting(state);
    if (landing->block) return EL_OK;
    el_status status = landing->keeper->allocate(landing->keeper, bytes, &landing->block, err);
    if (status == EL_NOMEM && landing->keeper != &el_host_device) {
        landing->keeper = &el_host_device;
        status = landing->keeper->allocate(landing->keeper, bytes, &landing->block, err);
    }
    if (status != EL_OK) el_error_prefix(err, "making room for another state");
    return status;
}

el_status el_landing_open(el_landing *landing, el_state *state, const el_layout *layout,
                          bool in_place, elastic_memory memory, el_error *err)
{
    EL_ASSERT(!in_place || !state->held);
    *landing = (el_landing){.layout = layout,
                            .places = calloc(layout->count + 1, sizeof *landing->places),
                            .keeper = memory == ELASTIC_HOST ? &el_host_device : state->device};
    if (!landing->places) return el_fail_nomem(err, "making room for another state");
    size_t bytes = 0;
    for (size_t i = 0; i < layout->count; i++) {
        const el_tensor_info *info = &layout->tensors[i];
        if (in_place && state->place && info->role != EL_ROLE_BLOB && info->bytes > 0)
            EL_TRY(ask_caller(state, info, &landing->places[i], err));
        if (!landing->places[i].data) bytes += padded_bytes(info);
    }
    EL_TRY(make_room(landing, state, bytes, err));
    const uint8_t *next = landing->block;
    for (size_t i = 0; i < layout->count; i++) {
        if (landing->places[i].data) continue;
        landing->places[i] = (el_tensor_place){next, landing->keeper->memory};
        next += padded_bytes(&layout->tensors[i]);
    }
    /* The pieces may come through the side queue. */
    return el_device_wait(state->device, err);
}

void el_landing_close(el_landing *landing)
{
    if (landing->keeper) landing->keeper->release(landing->keeper, landing->block);
    free(landing->places);
    *landing = (el_landing){0};
}

el_status el_landing_write(const el_landing *landing, const el_device *queue, size_t begin,
                           size_t end, const uint8_t *bytes, el_error *err)
{
    const el_layout *layout = landing->layout;
    for (size_t i = el_layout_seek(layout, begin); i < layout->count; i++) {
        const el_tensor_info *info = &layout->tensors[i];
        if (info->offset >= end) break;
        size_t from = EL_MAX(begin, info->offset);
        size_t to = EL_MIN(end, info->offset + info->bytes);
        if (from >= to) continue;
        uint8_t *target = (uint8_t *)landing->places[i].data + (from - info->offset);
        EL_TRY(queue->copy(queue, target, bytes + (from - begin), to - from, err));
    }
    return EL_OK;
}

el_status el_landing_adopt_bytes(el_state *state, const el_layout *layout, uint8_t *bytes,
                                 const json_t *run, el_error *err)
{
    enum { PIECE_BYTES = 4 << 20 };
    if (state->held || !state->place) return el_state_adopt_bytes(state, layout, bytes, run, err);
    el_landing landing;
    el_status status = el_landing_open(&landing, state, layout, true, ELASTIC_HOST, err);
    for (size_t at = 0; status == EL_OK && at < layout->total_bytes; at += PIECE_BYTES) {
        size_t end = EL_MIN(at + PIECE_BYTES, layout->total_bytes);
        status = el_landing_write(&landing, state->device, at, end, bytes + at, err);
        el_discard_pages(bytes + at, end - at);
    }
    if (status == EL_OK) status = el_state_adopt(state, layout, landing.places, run, err);
    el_landing_close(&landing);
    return status;
}

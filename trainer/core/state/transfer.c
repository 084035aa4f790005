#include "trainer/core/state/transfer.h"

#include <stdlib.h>

#include "common/base/fault_point.h"
#include "common/base/machine.h"

typedef struct {
    el_state *state;
    el_group *group;
    size_t source;
    elastic_state view; /* on the source */
    el_layout layout;
    json_t *header;
    const el_device *keeper; /* these two on a rank that needs the state */
    void *bytes;
} transfer;

static el_status write_header(transfer *t, char **out, el_error *err)
{
    if (el_fault_point(EL_POINT_HEADER_ALLOCATING) == EL_FAIL_CALL)
        return el_fail_nomem(err, "describing the state");
    EL_TRY(el_state_describe(t->state, &t->view, &t->layout, err));
    t->header = json_pack("{s:o, s:o}", "tensors", el_layout_to_json(&t->layout), "run",
                          el_state_run_to_json(t->state));
    *out = t->header ? json_dumps(t->header, JSON_COMPACT) : NULL;
    return *out ? EL_OK : el_fail_nomem(err, "describing the state");
}

static el_status share_header(transfer *t, el_wait *wait, el_error *err)
{
    bool sends = t->group->links.rank == t->source;
    char *ours = NULL;
    char *header;
    if (sends) EL_TRY(write_header(t, &ours, err));
    el_status status = el_tree_share_text(&t->group->links, ours, &header, wait, err);
    free(ours);
    EL_TRY(status);
    if (!sends) t->header = json_loads(header, 0, NULL);
    free(header);
    if (sends) return EL_OK;
    return el_layout_from_json(json_object_get(t->header, "tensors"), &t->layout, err);
}

void el_transfer_expect(el_state *state, size_t bytes)
{
    enum { GROWTH_BYTES = 1 << 20 }; /* for the blob and the history */
    if (state->device != &el_host_device) return;
    state->landing = el_allocate_aligned(bytes + GROWTH_BYTES);
    state->landing_bytes = state->landing ? bytes + GROWTH_BYTES : 0;
}

void el_transfer_stop_expecting(el_state *state)
{
    free(state->landing);
    state->landing = NULL;
    state->landing_bytes = 0;
}

/* On the host if the device is too full. */
static el_status make_room(transfer *t, el_error *err)
{
    t->keeper = t->state->device;
    if (t->state->landing_bytes >= t->layout.total_bytes) {
        t->bytes = t->state->landing;
        t->state->landing = NULL;
    }
    el_transfer_stop_expecting(t->state);
    if (t->bytes) return EL_OK;
    el_status status = t->keeper->allocate(t->keeper, t->layout.total_bytes, &t->bytes, err);
    if (status == EL_NOMEM && t->keeper != &el_host_device) {
        t->keeper = &el_host_device;
        status = t->keeper->allocate(t->keeper, t->layout.total_bytes, &t->bytes, err);
    }
    if (status != EL_OK) el_error_prefix(err, "making room for a peer's state");
    return status;
}

static el_status move_piece(transfer *t, size_t begin, el_wait *wait, el_error *err)
{
    el_comm *comm = t->group->comm;
    size_t bytes = EL_MIN(t->layout.total_bytes - begin, EL_TRANSIT_BYTES);
    uint8_t *place = t->bytes ? (uint8_t *)t->bytes + begin : NULL;
    uint8_t *buffer = place && t->keeper == t->state->device ? place : t->group->transit;
    if (t->group->links.rank == t->source)
        EL_TRY(el_state_read(&(el_live_state){t->state, &t->view, &t->layout}, begin, begin + bytes,
                             buffer, err));
    EL_TRY(comm->ops->broadcast_start(comm, buffer, bytes, t->source, err));
    EL_TRY(el_comm_finish(comm, wait, err));
    (void)el_fault_point(EL_POINT_RECOVERY_COPYING);
    if (!place || place == buffer) return EL_OK;
    return t->state->device->copy(t->state->device, place, buffer, bytes, err);
}

static el_status deliver(transfer *t, bool needed, el_error *err)
{
    el_wait wait = el_group_wait(t->group, "the state from a peer");
    EL_TRY(share_header(t, &wait, err));
    if (needed) EL_TRY(make_room(t, err));
    for (size_t begin = 0; begin < t->layout.total_bytes; begin += EL_TRANSIT_BYTES)
        EL_TRY(move_piece(t, begin, &wait, err));
    /* As with a sum, the bytes count only once every rank has finished. */
    uint64_t nothing = 0;
    EL_TRY(el_tree_reduce(&t->group->links, EL_TREE_MAX, &nothing, 1, &wait, err));
    if (!needed) return EL_OK;
    return el_state_adopt(t->state, &t->layout, t->bytes, t->keeper->memory,
                          json_object_get(t->header, "run"), err);
}

el_status el_transfer_state(el_state *state, el_group *group, size_t source, bool needed,
                            el_error *err)
{
    transfer t = {.state = state, .group = group, .source = source};
    el_status status = deliver(&t, needed, err);
    /* The communicator may still be borrowing the bytes. */
    if (status != EL_OK) el_group_close(group);
    if (t.keeper) t.keeper->release(t.keeper, t.bytes);
    json_decref(t.header);
    el_layout_deinit(&t.layout);
    return status;
}

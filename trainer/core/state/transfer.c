#include "trainer/core/state/transfer.h"

#include <stdlib.h>

#include "common/base/fault_point.h"
#include "common/base/machine.h"

static const char awaited[] = "the state from a peer";

static el_status write_header(el_transfer *t, char **out, el_error *err)
{
    if (el_fault_point(EL_POINT_HEADER_ALLOCATING) == EL_FAIL_CALL)
        return el_fail_nomem(err, "describing the state");
    EL_TRY(el_state_describe(t->state, &t->view, &t->layout, err));
    t->header = json_pack("{s:o, s:o}", "tensors", el_layout_to_json(&t->layout), "run",
                          el_state_run_to_json(t->state));
    *out = t->header ? json_dumps(t->header, JSON_COMPACT) : NULL;
    return *out ? EL_OK : el_fail_nomem(err, "describing the state");
}

static el_status share_header(el_transfer *t, el_error *err)
{
    el_wait wait = el_group_wait(t->group, awaited);
    bool sends = t->group->links.rank == t->source;
    char *ours = NULL;
    char *header;
    if (sends) EL_TRY(write_header(t, &ours, err));
    el_status status = el_tree_share_text(&t->group->links, ours, &header, &wait, err);
    free(ours);
    EL_TRY(status);
    if (!sends) t->header = json_loads(header, 0, NULL);
    free(header);
    if (sends) return EL_OK;
    return el_layout_from_json(json_object_get(t->header, "tensors"), &t->layout, err);
}

const json_t *el_transfer_run(const el_transfer *transfer)
{
    return json_object_get(transfer->header, "run");
}

el_status el_transfer_open(el_transfer *transfer, el_state *state, el_group *group, size_t source,
                           bool is_needed, el_error *err)
{
    *transfer =
        (el_transfer){.state = state, .group = group, .source = source, .is_needed = is_needed};
    EL_TRY(share_header(transfer, err));
    if (!is_needed) return EL_OK;
    /* Before the first step, this rank's own start may still be needed, if the source dies. */
    bool has_steps = json_integer_value(json_object_get(el_transfer_run(transfer), "step")) > 0;
    return el_landing_open(&transfer->landing, state, &transfer->layout, has_steps && !state->held,
                           state->device->memory, err);
}

void el_transfer_close(el_transfer *transfer)
{
    el_transfer_undivide(transfer);
    el_landing_close(&transfer->landing);
    json_decref(transfer->header);
    el_layout_deinit(&transfer->layout);
    *transfer = (el_transfer){0};
}

/* Pieces. */

static uint64_t checksum_share(const el_transfer *t)
{
    uint64_t checksum = 0;
    el_host_device.checksum(&el_host_device, &(el_hashing){&checksum, t->share, t->share_length, 1},
                            1);
    return checksum;
}

static el_status load_from_share(el_transfer *t, el_parcel *parcel, el_error *err)
{
    const el_device *queue = t->state->device->side;
    size_t offset = (t->sent - t->shares_begin) % t->share_bytes;
    parcel->root = t->senders[(t->sent - t->shares_begin) / t->share_bytes];
    parcel->bytes = EL_MIN(parcel->bytes, t->share_bytes - offset);
    if (parcel->root != t->group->links.rank) return EL_OK;
    EL_TRY(queue->copy(queue, parcel->buffer, t->share + offset, parcel->bytes, err));
    if (offset + parcel->bytes < t->share_length) return EL_OK;
    /* All learners would get the same flipped bit, and could outvote the holders. */
    if (checksum_share(t) != t->share_checksum)
        return el_fail(err, EL_PEER_LOST, "rank %zu's copy of the state changed by itself",
                       parcel->root);
    free(t->share);
    t->share = NULL;
    return EL_OK;
}

static el_status load(void *transfer, el_parcel *out, el_error *err)
{
    el_transfer *t = transfer;
    size_t bytes = EL_MIN(t->due - t->sent, t->group->piece_bytes);
    *out = (el_parcel){t->group->transit, bytes, t->source};
    if (bytes == 0) return EL_OK;
    if (t->senders) return load_from_share(t, out, err);
    if (t->group->links.rank != t->source) return EL_OK;
    return el_state_read(&(el_live_state){t->state, &t->view, &t->layout}, t->sent, t->sent + bytes,
                         out->buffer, err);
}

static el_status unload(void *transfer, const el_parcel *parcel, el_error *err)
{
    el_transfer *t = transfer;
    size_t begin = t->sent;
    t->sent += parcel->bytes;
    if (el_fault_point(EL_POINT_RECOVERY_COPYING) == EL_FLIP_BIT && t->share)
        t->share[t->share_length / 2] ^= 1;
    if (!t->is_needed) return EL_OK;
    return el_landing_write(&t->landing, t->state->device->side, begin, t->sent, parcel->buffer,
                            err);
}

static void make_due(el_transfer *t, size_t end)
{
    t->due = EL_MAX(t->sent, EL_MIN(end, t->layout.total_bytes));
}

el_cargo el_transfer_cargo(el_transfer *transfer, size_t end)
{
    EL_ASSERT(transfer->senders);
    make_due(transfer, end);
    return (el_cargo){load, unload, transfer};
}

el_status el_transfer_send(el_transfer *transfer, size_t end, el_error *err)
{
    el_comm *comm = transfer->group->comm;
    el_wait wait = el_group_wait(transfer->group, awaited);
    make_due(transfer, end);
    while (transfer->sent < transfer->due) {
        el_parcel parcel;
        EL_TRY(load(transfer, &parcel, err));
        EL_TRY(comm->ops->broadcast_start(comm, parcel.buffer, parcel.bytes, parcel.root, err));
        EL_TRY(el_comm_finish(comm, &wait, err));
        EL_TRY(unload(transfer, &parcel, err));
    }
    return EL_OK;
}

el_status el_transfer_finish(el_transfer *transfer, el_error *err)
{
    EL_TRY(el_transfer_send(transfer, SIZE_MAX, err));
    return el_group_reduce(transfer->group, EL_TREE_MAX, &(uint64_t){0}, 1, awaited, err);
}

/* Shares. */

static uint8_t *allocate_share(const el_transfer *t, el_room *room, size_t bytes)
{
    if (el_fault_point(EL_POINT_COPY_ALLOCATING) == EL_FAIL_CALL) return NULL;
    uint8_t *prepared = el_room_take(room, bytes);
    if (prepared) return prepared;
    return bytes <= el_group_spare_bytes(t->group) ? el_allocate_lazily(bytes) : NULL;
}

static el_status copy_share(el_transfer *t, size_t nth, el_room *room, el_error *err)
{
    size_t begin = EL_MIN(t->shares_begin + nth * t->share_bytes, t->layout.total_bytes);
    size_t end = EL_MIN(begin + t->share_bytes, t->layout.total_bytes);
    t->share = allocate_share(t, room, end - begin);
    if (!t->share) return el_fail_nomem(err, "copying a share of the state");
    bool is_source = t->group->links.rank == t->source;
    el_layout own = {0};
    elastic_state view = t->view;
    el_status status = is_source ? EL_OK : el_state_describe(t->state, &view, &own, err);
    const el_live_state live = {t->state, &view, is_source ? &t->layout : &own};
    if (status == EL_OK && live.layout->total_bytes != t->layout.total_bytes)
        status = el_fail_nomem(err, "copying a share of a state that is laid out differently");
    if (status == EL_OK) status = el_state_read((void *)&live, begin, end, t->share, err);
    t->share_length = end - begin;
    t->share_checksum = checksum_share(t);
    el_layout_deinit(&own);
    return status;
}

el_status el_transfer_divide(el_transfer *transfer, const bool *needs, el_room *room, el_error *err)
{
    const el_links *links = &transfer->group->links;
    transfer->senders = calloc(links->world, sizeof *transfer->senders);
    if (!transfer->senders) return el_fail_nomem(err, "dividing the state");
    size_t count = 0;
    size_t nth = 0;
    for (size_t rank = 0; rank < links->world; rank++) {
        if (rank == links->rank) nth = count;
        if (!needs[rank]) transfer->senders[count++] = rank;
    }
    EL_ASSERT(count > 0);
    transfer->shares_begin = transfer->sent;
    transfer->share_bytes = (transfer->layout.total_bytes - transfer->sent) / count + 1;
    return transfer->is_needed ? EL_OK : copy_share(transfer, nth, room, err);
}

void el_transfer_undivide(el_transfer *transfer)
{
    free(transfer->senders);
    free(transfer->share);
    transfer->senders = NULL;
    transfer->share = NULL;
}

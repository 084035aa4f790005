/* Sends one rank's state to the ranks that need it, from device to device.
 *
 * It travels in pieces through a small buffer that was set aside at the start. Only a rank that
 * needs the state makes room for all of it, so a join cannot run the survivors out of memory. That
 * rank takes it on only when it is whole, and so keeps what it had if the sender dies. */
#include <stdlib.h>

#include "common/base/fault_point.h"
#include "common/base/machine.h"
#include "trainer/comm/tree.h"
#include "trainer/core/job.h"

typedef struct {
    size_t source;
    elastic_state state; /* on the source */
    el_layout layout;
    json_t *header;
    const el_device *keeper; /* these two on a rank that needs the state */
    void *bytes;
} parcel;

static el_status write_header(elastic_job *job, parcel *p, char **out, el_error *err)
{
    EL_TRY(el_state_describe(job, &p->state, &p->layout, err));
    p->header = json_pack("{s:o, s:o}", "tensors", el_layout_to_json(&p->layout), "run",
                          el_state_run_to_json(job));
    *out = p->header ? json_dumps(p->header, JSON_COMPACT) : NULL;
    return *out ? EL_OK : el_fail_nomem(err, "describing the state");
}

static el_status share_header(elastic_job *job, parcel *p, el_wait *wait, el_error *err)
{
    bool sends = job->group.links.rank == p->source;
    char *ours = NULL;
    char *header;
    if (sends) EL_TRY(write_header(job, p, &ours, err));
    el_status status = el_tree_share_text(&job->group.links, ours, &header, wait, err);
    free(ours);
    EL_TRY(status);
    if (!sends) p->header = json_loads(header, 0, NULL);
    free(header);
    if (sends) return EL_OK;
    return el_layout_from_json(json_object_get(p->header, "tensors"), &p->layout, err);
}

el_status el_transfer_expect(elastic_job *job, el_error *err)
{
    enum { GROWTH_BYTES = 1 << 20 }; /* for the blob and the history */
    if (job->agent.fd < 0 || job->device != &el_host_device) return EL_OK;
    elastic_state state;
    el_layout layout = {0};
    el_status status = el_state_describe(job, &state, &layout, err);
    size_t bytes = layout.total_bytes + GROWTH_BYTES;
    el_layout_deinit(&layout);
    EL_TRY(status);
    job->landing = el_allocate_aligned(bytes);
    job->landing_bytes = job->landing ? bytes : 0;
    return EL_OK;
}

void el_transfer_stop_expecting(elastic_job *job)
{
    free(job->landing);
    job->landing = NULL;
    job->landing_bytes = 0;
}

/* On the host if the device is too full. */
static el_status make_room(elastic_job *job, parcel *p, el_error *err)
{
    p->keeper = job->device;
    if (job->landing_bytes >= p->layout.total_bytes) {
        p->bytes = job->landing;
        job->landing = NULL;
    }
    el_transfer_stop_expecting(job);
    if (p->bytes) return EL_OK;
    el_status status = p->keeper->allocate(p->keeper, p->layout.total_bytes, &p->bytes, err);
    if (status == EL_NOMEM && p->keeper != &el_host_device) {
        p->keeper = &el_host_device;
        status = p->keeper->allocate(p->keeper, p->layout.total_bytes, &p->bytes, err);
    }
    if (status != EL_OK) el_error_prefix(err, "making room for a peer's state");
    return status;
}

static el_status move_piece(elastic_job *job, parcel *p, size_t begin, el_wait *wait, el_error *err)
{
    el_comm *comm = job->group.comm;
    size_t bytes = EL_MIN(p->layout.total_bytes - begin, EL_TRANSIT_BYTES);
    uint8_t *place = p->bytes ? (uint8_t *)p->bytes + begin : NULL;
    uint8_t *buffer = place && p->keeper == job->device ? place : job->transit;
    if (job->group.links.rank == p->source)
        EL_TRY(el_state_copy(job, &p->state, &p->layout, begin, begin + bytes, buffer, err));
    EL_TRY(comm->ops->broadcast_start(comm, buffer, bytes, p->source, err));
    EL_TRY(el_comm_finish(comm, wait, err));
    (void)el_fault_point(EL_POINT_RECOVERY_COPYING);
    if (!place || place == buffer) return EL_OK;
    return job->device->copy(job->device, place, buffer, bytes, err);
}

static el_status deliver(elastic_job *job, parcel *p, bool needed, el_error *err)
{
    el_wait wait = el_group_wait(job, "the state from a peer");
    EL_TRY(share_header(job, p, &wait, err));
    if (needed) EL_TRY(make_room(job, p, err));
    for (size_t begin = 0; begin < p->layout.total_bytes; begin += EL_TRANSIT_BYTES)
        EL_TRY(move_piece(job, p, begin, &wait, err));
    /* As with a sum, the bytes count only once every rank has finished. */
    uint64_t nothing = 0;
    EL_TRY(el_tree_reduce(&job->group.links, EL_TREE_MAX, &nothing, 1, &wait, err));
    if (!needed) return EL_OK;
    return el_state_adopt(job, &p->layout, p->bytes, p->keeper->memory,
                          json_object_get(p->header, "run"), err);
}

el_status el_transfer_state(elastic_job *job, size_t source, bool needed, el_error *err)
{
    parcel p = {.source = source};
    el_status status = deliver(job, &p, needed, err);
    /* The communicator may still be borrowing the bytes. */
    if (status != EL_OK) el_group_close(job);
    if (p.keeper) p.keeper->release(p.keeper, p.bytes);
    json_decref(p.header);
    el_layout_deinit(&p.layout);
    return status;
}

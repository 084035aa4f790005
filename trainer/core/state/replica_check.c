/* Checks that the replicas are still equal.
 *
 * Bad memory or a faulty device can change one without any error. Its gradients would then spoil
 * all the others, equally and for good. So the check is part of every vote on a sum, after the
 * micro-batches and before the commit, and it is made again before a state is saved. */
#include "trainer/comm/tree.h"
#include "trainer/core/job.h"

el_status el_audit_checksum(elastic_job *job, uint64_t *out, el_error *err)
{
    *out = 0;
    if (job->group.links.world == 1) return EL_OK;
    const el_device *device = job->device;
    elastic_state state;
    EL_TRY(el_state_view(job, &state, err));
    device->zero(device, job->checksum, sizeof *out);
    el_host_device.checksum(&el_host_device, out, state.blob, state.blob_bytes, 0);
    for (size_t i = 0; i < state.tensor_count; i++) {
        const elastic_tensor *tensor = &state.tensors[i];
        bool on_host = tensor->memory == ELASTIC_HOST;
        const el_device *owner = on_host ? &el_host_device : device;
        owner->checksum(owner, on_host ? out : job->checksum, tensor->data,
                        el_state_tensor_bytes(tensor), (uint32_t)el_random(0, i));
    }
    uint64_t on_device;
    EL_TRY(device->copy(device, &on_device, job->checksum, sizeof on_device, err));
    *out += on_device;
    return EL_OK;
}

el_status el_audit_cast_vote(elastic_job *job, uint64_t pair[2], el_error *err)
{
    EL_TRY(el_audit_checksum(job, &pair[0], err));
    pair[1] = ~pair[0];
    return EL_OK;
}

bool el_audit_passed(const uint64_t pair[2])
{
    return pair[0] == ~pair[1];
}

el_status el_audit_run(elastic_job *job, el_error *err)
{
    uint64_t pair[2];
    EL_TRY(el_audit_cast_vote(job, pair, err));
    el_wait wait = el_group_wait(job, "the other ranks' checksums");
    EL_TRY(el_tree_reduce(&job->group.links, EL_TREE_MAX, pair, 2, &wait, err));
    job->group.replicas = el_audit_passed(pair) ? EL_REPLICAS_EQUAL : EL_REPLICAS_DIFFER;
    return EL_OK;
}

el_status el_audit_flip_bit(elastic_job *job, el_error *err)
{
    elastic_state state;
    EL_TRY(el_state_view(job, &state, err));
    if (state.tensor_count == 0 || el_state_tensor_bytes(state.tensors) == 0) return EL_OK;
    uint8_t *target = (uint8_t *)state.tensors->data + el_state_tensor_bytes(state.tensors) / 2;
    uint8_t byte;
    EL_TRY(job->device->copy(job->device, &byte, target, 1, err));
    byte ^= 0x40;
    return job->device->copy(job->device, target, &byte, 1, err);
}

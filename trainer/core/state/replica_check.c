#include "trainer/core/state/replica_check.h"

#include "common/base/random.h"
#include "trainer/core/sum/grids.h"

/* `cut_short` stays out. A vote that broke half way leaves it on some ranks only, and the next one
 * takes it to the others. So do scores, numerics and the history's values, which may differ by rank
 * and lead to no collective; the history's length decides how a checkpoint is cut into shards. */
static uint64_t checksum_own(const el_state *state)
{
    const el_progress *at = &state->run.progress;
    const uint64_t words[] = {at->step,
                              at->epoch,
                              at->position,
                              at->evaluated_step,
                              state->run.skipped,
                              state->run.has_begun,
                              state->run.history.count,
                              state->settings->keep_best ? el_score_of_record(state->run.best).step
                                                         : 0};
    uint64_t checksum = el_grids_hash(state->train_sums, false);
    for (size_t i = 0; i < EL_COUNT(words); i++)
        checksum = el_random(checksum, words[i]);
    return checksum;
}

el_status el_replica_hash(const el_state *state, uint64_t *out, el_error *err)
{
    *out = 0;
    const el_device *device = state->device;
    elastic_state view;
    EL_TRY(el_state_view(state, &view, err));
    device->zero(device, state->checksum, sizeof *out);
    el_host_device.checksum(&el_host_device, out, view.blob, view.blob_bytes, 0);
    for (size_t i = 0; i < view.tensor_count; i++) {
        const elastic_tensor *tensor = &view.tensors[i];
        bool on_host = tensor->memory == ELASTIC_HOST;
        const el_device *owner = on_host ? &el_host_device : device;
        owner->checksum(owner, on_host ? out : state->checksum, tensor->data,
                        el_state_tensor_bytes(tensor), (uint32_t)el_random(0, i));
    }
    uint64_t on_device;
    EL_TRY(device->copy(device, &on_device, state->checksum, sizeof on_device, err));
    *out += on_device + checksum_own(state);
    return EL_OK;
}

el_status el_replica_checksum(const el_state *state, size_t world, uint64_t *out, el_error *err)
{
    *out = 0;
    return world == 1 ? EL_OK : el_replica_hash(state, out, err);
}

el_status el_replica_check(el_state *state, el_group *group, bool *finishing, el_error *err)
{
    enum { CHECKSUM, NOT_CHECKSUM, FINISHING, COUNT };
    uint64_t words[COUNT] = {[FINISHING] = *finishing};
    EL_TRY(el_replica_checksum(state, group->links.world, &words[CHECKSUM], err));
    words[NOT_CHECKSUM] = ~words[CHECKSUM];
    EL_TRY(el_group_reduce(group, EL_TREE_MAX, words, COUNT, "the other ranks' checksums", err));
    bool equal = words[CHECKSUM] == ~words[NOT_CHECKSUM];
    state->replicas = equal ? EL_REPLICAS_EQUAL : EL_REPLICAS_DIFFER;
    *finishing = words[FINISHING];
    return EL_OK;
}

el_status el_replica_flip_bit(const el_state *state, el_error *err)
{
    elastic_state view;
    EL_TRY(el_state_view(state, &view, err));
    if (view.tensor_count == 0 || el_state_tensor_bytes(view.tensors) == 0) return EL_OK;
    uint8_t *target = (uint8_t *)view.tensors->data + el_state_tensor_bytes(view.tensors) / 2;
    uint8_t byte;
    EL_TRY(state->device->copy(state->device, &byte, target, 1, err));
    byte ^= 0x40;
    return state->device->copy(state->device, target, &byte, 1, err);
}

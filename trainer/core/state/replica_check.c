#include "trainer/core/state/replica_check.h"

#include "common/base/random.h"
#include "trainer/bridge/errors.h"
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

/* What is on the device is summed there, into the state's `checksum`. */
typedef struct {
    uint64_t on_host;
    el_hashings on_device;
} totals;

static void add_span(const el_state *state, elastic_span span, uint32_t key, totals *sum)
{
    if (span.memory == ELASTIC_HOST)
        el_host_device.checksum(&el_host_device,
                                &(el_hashing){&sum->on_host, span.data, span.bytes, key}, 1);
    else
        el_hashings_add(&sum->on_device, (el_hashing){state->checksum, span.data, span.bytes, key});
}

static el_status add_described(const el_state *state, totals *sum, el_error *err)
{
    elastic_state view;
    EL_TRY(el_state_view(state, &view, err));
    add_span(state, (elastic_span){view.blob, view.blob_bytes, ELASTIC_HOST}, 0, sum);
    for (size_t i = 0; i < view.tensor_count; i++) {
        const elastic_tensor *tensor = &view.tensors[i];
        add_span(state, (elastic_span){tensor->data, el_state_tensor_bytes(tensor), tensor->memory},
                 (uint32_t)el_random(0, i), sum);
    }
    return EL_OK;
}

static el_status add_listed(const el_state *state, totals *sum, el_error *err)
{
    const elastic_span *spans = NULL;
    size_t count = 0;
    elastic_error failure;
    *failure.message = '\0';
    elastic_status status = state->list_bytes(state->callbacks.user, &spans, &count, &failure);
    EL_TRY(el_error_from_public(status, &failure, err));
    if (count == 0) return el_fail(err, EL_INVALID, "list_bytes gave nothing of the state");
    for (size_t i = 0; i < count; i++) {
        if (spans[i].memory != ELASTIC_HOST && spans[i].memory != state->device->memory)
            return el_fail(err, EL_INVALID,
                           "span %zu of the state needs memory of the host or of the job's device",
                           i);
        add_span(state, spans[i], (uint32_t)el_random(0, i), sum);
    }
    return EL_OK;
}

static el_status hash(const el_state *state, bool is_listed, uint64_t *out, el_error *err)
{
    const el_device *device = state->device;
    totals sum = {.on_device.device = device};
    uint64_t on_device;
    *out = 0;
    device->zero(device, state->checksum, sizeof on_device);
    EL_TRY(is_listed ? add_listed(state, &sum, err) : add_described(state, &sum, err));
    el_hashings_flush(&sum.on_device);
    EL_TRY(device->copy(device, &on_device, state->checksum, sizeof on_device, err));
    *out = sum.on_host + on_device + checksum_own(state);
    return EL_OK;
}

el_status el_replica_hash(const el_state *state, uint64_t *out, el_error *err)
{
    return hash(state, state->list_bytes && !state->lists_differ, out, err);
}

el_status el_replica_checksum(const el_state *state, size_t world, uint64_t *out, el_error *err)
{
    *out = 0;
    return world == 1 ? EL_OK : hash(state, false, out, err);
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

#include "trainer/core/state/state.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/json.h"
#include "common/base/machine.h"
#include "common/base/text.h"
#include "storage/store/store.h"
#include "trainer/bridge/errors.h"
#include "trainer/core/sum/grids.h"

_Static_assert((int)EL_MAX_DIMS == (int)ELASTIC_MAX_DIMS, "shapes are copied whole");

void el_run_deinit(el_run *run)
{
    json_decref(run->evaluation);
    json_decref(run->best);
    json_decref(run->rollbacks);
    el_unchecked_deinit(&run->unchecked);
    el_history_deinit(&run->history);
    *run = (el_run){0};
}

el_status el_state_init(el_state *state, el_settings *settings, const elastic_config *config,
                        el_sums *train_sums, el_error *err)
{
    const el_device *device = train_sums->device;
    *state = (el_state){.settings = settings,
                        .device = device,
                        .train_sums = train_sums,
                        .callbacks = config->callbacks,
                        .place = config->place,
                        .list_bytes = config->list_bytes};
    return device->allocate(device, sizeof(uint64_t), &state->checksum, err);
}

void el_state_deinit(el_state *state)
{
    if (!state->device) return;
    state->device->release(state->device, state->checksum);
    free(state->spare_block);
    el_run_deinit(&state->run);
    *state = (el_state){0};
}

uint64_t el_state_rollbacks(const el_state *state)
{
    return json_array_size(state->run.rollbacks);
}

uint64_t el_state_order(const el_state *state)
{
    return el_order_of(el_state_rollbacks(state), state->run.progress.step);
}

uint64_t el_state_version(const el_state *state)
{
    return 2 * el_order_of(el_state_rollbacks(state), 0) +
           el_progress_version(&state->run.progress);
}

bool el_state_is_complete(const el_state *state)
{
    return el_plan_complete(&state->settings->plan, &state->run.progress);
}

bool el_state_is_best_to_keep(const el_state *state)
{
    return state->settings->keep_best && state->run.best &&
           el_score_of_record(state->run.best).step == state->run.progress.step;
}

el_status el_state_view(const el_state *state, elastic_state *view, el_error *err)
{
    elastic_error failure;
    *failure.message = '\0';
    *view = (elastic_state){0};
    elastic_status status = state->callbacks.describe(state->callbacks.user, view, &failure);
    EL_TRY(el_error_from_public(status, &failure, err));
    if (view->tensor_count == 0 && view->blob_bytes == 0)
        return el_fail(err, EL_INVALID, "the state has neither a tensor nor a blob");
    for (size_t i = 0; i < view->tensor_count; i++) {
        const elastic_tensor *tensor = &view->tensors[i];
        if (!tensor->name || !tensor->dtype || tensor->dims > ELASTIC_MAX_DIMS ||
            (tensor->memory != ELASTIC_HOST && tensor->memory != state->device->memory))
            return el_fail(
                err, EL_INVALID,
                "state tensor %zu needs a name, a type, at most %d dimensions, and memory "
                "of the host or of the job's device",
                i, ELASTIC_MAX_DIMS);
    }
    return EL_OK;
}

size_t el_state_tensor_bytes(const elastic_tensor *tensor)
{
    size_t bytes = el_dtype_bytes(tensor->dtype);
    for (size_t i = 0; i < tensor->dims; i++)
        bytes *= tensor->shape[i];
    return bytes;
}

elastic_tensor el_state_public_tensor(const el_tensor_info *info)
{
    elastic_tensor tensor = {.name = info->name,
                             .dtype = info->dtype,
                             .role =
                                 info->role == EL_ROLE_MODEL ? ELASTIC_MODEL : ELASTIC_OPTIMIZER,
                             .dims = info->dims};
    memcpy(tensor.shape, info->shape, sizeof tensor.shape);
    return tensor;
}

static bool are_tied(const elastic_tensor *a, const elastic_tensor *b)
{
    return a->data == b->data && a->memory == b->memory && a->role == ELASTIC_MODEL &&
           b->role == ELASTIC_MODEL && el_same(a->dtype, b->dtype) &&
           el_state_tensor_bytes(a) > 0 && a->dims == b->dims &&
           memcmp(a->shape, b->shape, a->dims * sizeof *a->shape) == 0;
}

el_status el_state_find_tied(const el_state *state, size_t **out, el_error *err)
{
    enum { BLOBS = 2 }; /* the caller's, and the history */
    elastic_state view;
    EL_TRY(el_state_view(state, &view, err));
    size_t *tied_to = calloc(view.tensor_count + BLOBS, sizeof *tied_to);
    if (!tied_to) return el_fail_nomem(err, "looking for tied tensors");
    bool any = false;
    for (size_t i = 0; i < view.tensor_count + BLOBS; i++) {
        size_t first = i < view.tensor_count ? 0 : i;
        while (first < i && !are_tied(&view.tensors[first], &view.tensors[i]))
            first++;
        tied_to[i] = first;
        any |= first < i;
    }
    *out = any ? tied_to : NULL;
    if (!any) free(tied_to);
    return EL_OK;
}

static el_status add_blob(el_layout *layout, const char *name, size_t bytes, el_error *err)
{
    const el_tensor_info blob = {
        .name = name, .dtype = "U8", .role = EL_ROLE_BLOB, .dims = 1, .shape = {bytes}};
    return bytes > 0 ? el_layout_add(layout, &blob, err) : EL_OK;
}

bool el_state_is_history(const el_tensor_info *info)
{
    return info->role == EL_ROLE_BLOB && el_same(info->name, EL_HISTORY_TENSOR);
}

el_status el_state_describe(const el_state *state, elastic_state *view, el_layout *layout,
                            el_error *err)
{
    EL_TRY(el_state_view(state, view, err));
    for (size_t i = 0; i < view->tensor_count; i++) {
        const elastic_tensor *tensor = &view->tensors[i];
        el_tensor_info info = {.name = tensor->name,
                               .dtype = tensor->dtype,
                               .role = tensor->role == ELASTIC_MODEL ? EL_ROLE_MODEL
                                                                     : EL_ROLE_OPTIMIZER,
                               .dims = tensor->dims};
        memcpy(info.shape, tensor->shape, sizeof info.shape);
        EL_TRY(el_layout_add(layout, &info, err));
    }
    EL_TRY(add_blob(layout, EL_BLOB_TENSOR, view->blob_bytes, err));
    return add_blob(layout, EL_HISTORY_TENSOR, state->run.history.count * sizeof(elastic_point),
                    err);
}

el_status el_state_measure(const el_state *state, size_t *out_bytes, el_error *err)
{
    elastic_state view;
    el_layout layout = {0};
    el_status status = el_state_describe(state, &view, &layout, err);
    if (status == EL_OK) *out_bytes = layout.total_bytes;
    el_layout_deinit(&layout);
    return status;
}

/* The part of one tensor that lies within a range of the layout. */
typedef struct {
    const uint8_t *data;
    size_t offset; /* within the range */
    size_t bytes;
    elastic_memory memory;
} piece;

static bool begins_before(const el_layout *layout, size_t index, size_t end)
{
    return index < layout->count && layout->tensors[index].offset < end;
}

static piece find_piece(const el_live_state *live, size_t index, size_t begin, size_t end)
{
    const elastic_state *view = live->view;
    const el_tensor_info *info = &live->layout->tensors[index];
    size_t from = EL_MAX(begin, info->offset);
    size_t to = EL_MIN(end, info->offset + info->bytes);
    if (from >= to) return (piece){0};
    bool is_blob = index >= view->tensor_count;
    const uint8_t *data = is_blob ? view->blob : view->tensors[index].data;
    if (el_state_is_history(info)) data = (const uint8_t *)live->state->run.history.points;
    return (piece){data + (from - info->offset), from - begin, to - from,
                   is_blob ? ELASTIC_HOST : view->tensors[index].memory};
}

el_status el_state_read(void *live, size_t begin, size_t end, uint8_t *out, el_error *err)
{
    const el_live_state *self = live;
    const el_device *device = self->state->device;
    for (size_t i = el_layout_seek(self->layout, begin); begins_before(self->layout, i, end); i++) {
        piece p = find_piece(self, i, begin, end);
        if (p.bytes > 0) EL_TRY(device->copy(device, out + p.offset, p.data, p.bytes, err));
    }
    return EL_OK;
}

void el_state_fetch(const el_live_state *live, size_t begin, size_t end, uint8_t *out)
{
    for (size_t i = el_layout_seek(live->layout, begin); begins_before(live->layout, i, end); i++) {
        piece p = find_piece(live, i, begin, end);
        const el_device *owner = p.memory == ELASTIC_HOST ? &el_host_device : live->state->device;
        owner->fetch(owner, out + p.offset, p.data, p.bytes);
    }
}

json_t *el_state_run_to_json(const el_state *state)
{
    const el_settings *settings = state->settings;
    const el_run *run = &state->run;
    const el_progress *at = &run->progress;
    json_t *object = json_pack(
        "{s:I, s:I, s:I, s:I, s:b, s:O?, s:O?, s:O, s:o, s:o, s:I, s:b, s:o, s:b, s:i, s:s, s:O*, "
        "s:b, s:I, s:I, s:I, s:O*}",
        "step", (json_int_t)at->step, "epoch", (json_int_t)at->epoch, "position",
        (json_int_t)at->position, "evaluated_step", (json_int_t)at->evaluated_step, "finished",
        el_state_is_complete(state), "evaluation", run->evaluation, "best", run->best, "settings",
        settings->values, "start", el_json_string(settings->start), "numerics",
        el_json_string(settings->numerics), "numerics_hash", (json_int_t)run->numerics,
        "mixed_numerics", run->mixed_numerics, "grids", el_grids_to_json(state->train_sums),
        "cut_short", at->cut_short, "settings_version", EL_SETTINGS_VERSION, "device",
        settings->on_gpu ? "cuda" : "cpu", "class_names", settings->class_names, "has_begun",
        run->has_begun, "skipped", (json_int_t)run->skipped, "in_doubt_from",
        (json_int_t)run->doubt.from, "convicted_from", (json_int_t)run->doubt.convicted_from,
        "rollbacks", run->rollbacks);
    json_t *copy = json_deep_copy(object);
    json_decref(object);
    if (json_object_set_new(copy, "unchecked", el_unchecked_to_json(&run->unchecked)) == 0)
        return copy;
    json_decref(copy);
    return NULL;
}

el_status el_state_prepare_commit(el_state *state, el_error *err)
{
    if (!state->settings->keep_history) return EL_OK;
    return el_history_reserve(&state->run.history, state->run.history.count + 1, err);
}

void el_state_commit(el_state *state, const el_batch *batch, uint64_t unix_us)
{
    el_run *run = &state->run;
    EL_ASSERT(!batch->training ||
              (!run->progress.cut_short && batch->first == run->progress.position));
    run->progress = el_plan_advance(&state->settings->plan, run->progress, batch);
    run->has_begun = true;
    if (batch->training) run->skipped = 0;
    if (state->settings->keep_history)
        el_history_add(&run->history, batch->training ? ELASTIC_TRAIN : ELASTIC_EVALUATE,
                       run->progress.step, unix_us);
    state->replicas = EL_REPLICAS_UNCHECKED;
}

void el_state_skip(el_state *state, const el_batch *batch, uint64_t unix_us)
{
    uint64_t skipped = state->run.skipped + 1;
    el_state_commit(state, batch, unix_us);
    state->run.skipped = skipped;
}

el_status el_state_record_evaluation(el_state *state, uint64_t samples, json_t *metrics,
                                     el_error *err)
{
    const el_scoring *scoring = &state->settings->scoring;
    el_run *run = &state->run;
    json_t *record;
    EL_TRY(el_score_make_record(scoring, metrics, &run->progress, samples, &record, err));
    json_decref(run->evaluation);
    run->evaluation = record;
    double score;
    if (!el_score_beats(scoring, metrics, run->best, &score)) return EL_OK;
    json_decref(run->best);
    run->best = json_incref(record);
    return EL_OK;
}

el_status el_state_snapshot(const el_state *state, el_snapshot *snapshot, el_error *err)
{
    elastic_state view;
    EL_TRY(el_state_describe(state, &view, &snapshot->layout, err));
    size_t bytes = snapshot->layout.total_bytes;
    snapshot->bytes = el_allocate_aligned(bytes);
    if (!snapshot->bytes) return el_fail_nomem(err, "copying the state");
    return el_state_read(&(el_live_state){state, &view, &snapshot->layout}, 0, bytes,
                         snapshot->bytes, err);
}

el_status el_state_digest(const el_state *state, el_digest *out, el_error *err)
{
    elastic_state view;
    el_layout layout = {0};
    el_live_state live = {state, &view, &layout};
    el_status status = el_state_describe(state, &view, &layout, err);
    if (status == EL_OK)
        status = el_layout_digest(&layout, (el_byte_source){el_state_read, &live}, out, err);
    el_layout_deinit(&layout);
    return status;
}

/* Moves the state between the caller's tensors and one run of bytes. */
#include <stdlib.h>
#include <string.h>

#include "common/base/json.h"
#include "common/base/machine.h"
#include "common/base/text.h"
#include "trainer/core/job.h"

_Static_assert((int)EL_MAX_DIMS == (int)ELASTIC_MAX_DIMS, "shapes are copied whole");

/* Keeps a version, times the largest world, within 64 bits. */
#define STEP_LIMIT (INT64_C(1) << 48)

el_status el_state_view(elastic_job *job, elastic_state *state, el_error *err)
{
    elastic_error failure;
    *failure.message = '\0';
    *state = (elastic_state){0};
    elastic_status status = job->callbacks.describe(job->callbacks.user, state, &failure);
    EL_TRY(el_error_from_public(status, &failure, err));
    if (state->tensor_count == 0 && state->blob_bytes == 0)
        return el_fail(err, EL_INVALID, "the state has neither a tensor nor a blob");
    for (size_t i = 0; i < state->tensor_count; i++) {
        const elastic_tensor *tensor = &state->tensors[i];
        if (!tensor->name || !tensor->dtype || tensor->dims > ELASTIC_MAX_DIMS ||
            (tensor->memory != ELASTIC_HOST && tensor->memory != job->device->memory))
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

static bool are_tied(const elastic_tensor *a, const elastic_tensor *b)
{
    return a->data == b->data && a->memory == b->memory && a->role == ELASTIC_MODEL &&
           b->role == ELASTIC_MODEL && el_same(a->dtype, b->dtype) &&
           el_state_tensor_bytes(a) > 0 && a->dims == b->dims &&
           memcmp(a->shape, b->shape, a->dims * sizeof *a->shape) == 0;
}

el_status el_state_find_tied(elastic_job *job, size_t **out, el_error *err)
{
    enum { BLOBS = 2 }; /* the caller's, and the history */
    elastic_state state;
    EL_TRY(el_state_view(job, &state, err));
    size_t *tied_to = calloc(state.tensor_count + BLOBS, sizeof *tied_to);
    if (!tied_to) return el_fail_nomem(err, "looking for tied tensors");
    bool any = false;
    for (size_t i = 0; i < state.tensor_count + BLOBS; i++) {
        size_t first = i < state.tensor_count ? 0 : i;
        while (first < i && !are_tied(&state.tensors[first], &state.tensors[i]))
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

static bool is_history(const el_tensor_info *info)
{
    return info->role == EL_ROLE_BLOB && el_same(info->name, EL_HISTORY_TENSOR);
}

el_status el_state_describe(elastic_job *job, elastic_state *state, el_layout *layout,
                            el_error *err)
{
    EL_TRY(el_state_view(job, state, err));
    for (size_t i = 0; i < state->tensor_count; i++) {
        const elastic_tensor *tensor = &state->tensors[i];
        el_tensor_info info = {.name = tensor->name,
                               .dtype = tensor->dtype,
                               .role = tensor->role == ELASTIC_MODEL ? EL_ROLE_MODEL
                                                                     : EL_ROLE_OPTIMIZER,
                               .dims = tensor->dims};
        memcpy(info.shape, tensor->shape, sizeof info.shape);
        EL_TRY(el_layout_add(layout, &info, err));
    }
    EL_TRY(add_blob(layout, EL_BLOB_TENSOR, state->blob_bytes, err));
    return add_blob(layout, EL_HISTORY_TENSOR, job->run.history.count * sizeof(elastic_point), err);
}

/* The part of one tensor that lies within a range of the layout. */
typedef struct {
    const uint8_t *data;
    size_t offset; /* within the range */
    size_t bytes;
    elastic_memory memory;
} piece;

static piece find_piece(const elastic_job *job, const elastic_state *state, const el_layout *layout,
                        size_t index, size_t begin, size_t end)
{
    const el_tensor_info *info = &layout->tensors[index];
    size_t from = EL_MAX(begin, info->offset);
    size_t to = EL_MIN(end, info->offset + info->bytes);
    if (from >= to) return (piece){0};
    bool is_blob = index >= state->tensor_count;
    const uint8_t *data = is_blob ? state->blob : state->tensors[index].data;
    if (is_history(info)) data = (const uint8_t *)job->run.history.points;
    return (piece){data + (from - info->offset), from - begin, to - from,
                   is_blob ? ELASTIC_HOST : state->tensors[index].memory};
}

el_status el_state_copy(const elastic_job *job, const elastic_state *state, const el_layout *layout,
                        size_t begin, size_t end, uint8_t *out, el_error *err)
{
    for (size_t i = 0; i < layout->count; i++) {
        piece p = find_piece(job, state, layout, i, begin, end);
        if (p.bytes > 0)
            EL_TRY(job->device->copy(job->device, out + p.offset, p.data, p.bytes, err));
    }
    return EL_OK;
}

void el_state_fetch(const elastic_job *job, const elastic_state *state, const el_layout *layout,
                    size_t begin, size_t end, uint8_t *out)
{
    for (size_t i = 0; i < layout->count; i++) {
        piece p = find_piece(job, state, layout, i, begin, end);
        const el_device *owner = p.memory == ELASTIC_HOST ? &el_host_device : job->device;
        owner->fetch(owner, out + p.offset, p.data, p.bytes);
    }
}

json_t *el_state_run_to_json(const elastic_job *job)
{
    const el_run *run = &job->run;
    const el_progress *at = &run->progress;
    json_t *object = json_pack(
        "{s:I, s:I, s:I, s:I, s:b, s:O?, s:O?, s:O, s:s, s:o, s:I, s:b, s:o, s:b, s:i, s:s, s:O*, "
        "s:b}",
        "step", (json_int_t)at->step, "epoch", (json_int_t)at->epoch, "position",
        (json_int_t)at->position, "evaluated_step", (json_int_t)at->evaluated_step, "finished",
        el_plan_complete(&job->plan, at), "evaluation", run->evaluation, "best", run->best,
        "settings", job->settings, "start", job->start, "numerics", el_json_string(job->numerics),
        "numerics_hash", (json_int_t)run->numerics, "mixed_numerics", run->mixed_numerics, "bounds",
        el_sums_bounds_to_json(&job->train_sums), "cut_short", at->cut_short, "settings_version",
        EL_SETTINGS_VERSION, "device", job->on_gpu ? "cuda" : "cpu", "class_names",
        job->class_names, "has_begun", run->has_begun);
    json_t *copy = json_deep_copy(object);
    json_decref(object);
    return copy;
}

static bool read_count(const json_t *run, const char *key, uint64_t *out)
{
    const json_t *value = json_object_get(run, key);
    *out = (uint64_t)json_integer_value(value);
    return json_is_integer(value) && *out < STEP_LIMIT;
}

bool el_state_read_progress(const elastic_job *job, const json_t *run, el_progress *out)
{
    el_progress progress = {.cut_short = el_json_flag(run, "cut_short") &&
                                         !el_settings_are_longer(job, run)};
    if (!read_count(run, "step", &progress.step) || !read_count(run, "epoch", &progress.epoch) ||
        !read_count(run, "position", &progress.position) ||
        !read_count(run, "evaluated_step", &progress.evaluated_step))
        return false;
    *out = el_plan_settle(&job->plan, progress);
    return true;
}

static void take_object(json_t **target, const json_t *run, const char *key)
{
    json_t *value = json_object_get(run, key);
    json_decref(*target);
    *target = json_is_object(value) ? json_incref(value) : NULL;
}

/* Scores of another test set are not comparable with the job's. */
static bool keeps_test_set(json_t *changes)
{
    const char *key;
    json_t *was;
    json_object_foreach (changes, key, was)
        if (el_starts_with(key, "data.") && !el_starts_with(key, "data.train_")) return false;
    return true;
}

static void take_run(elastic_job *job, const json_t *run, const el_progress *progress,
                     json_t *changes)
{
    bool keeps_best =
        keeps_test_set(changes) && el_best_is_comparable(job, json_object_get(run, "best"));
    el_settings_follow_run(job, run);
    job->run.progress = *progress;
    job->run.numerics = (uint64_t)el_json_integer(run, "numerics_hash");
    job->run.has_begun = !json_is_false(json_object_get(run, "has_begun"));
    job->run.mixed_numerics = el_json_flag(run, "mixed_numerics");
    take_object(&job->run.evaluation, run, "evaluation");
    take_object(&job->run.best, keeps_best ? run : NULL, "best");
    el_sums_set_bounds(&job->train_sums, json_object_get(run, "bounds"));
    job->task.phase = EL_TASK_NONE;
}

/* Without `changes`, only the weights. */
static el_status hand_to_caller(elastic_job *job, const el_layout *layout, const uint8_t *bytes,
                                elastic_memory memory, const json_t *changes, el_error *err)
{
    bool weights_only = !changes;
    elastic_tensor *tensors = calloc(layout->count + 1, sizeof *tensors);
    if (!tensors) return el_fail_nomem(err, "taking on a state");
    elastic_state state = {.tensors = tensors};
    void *blob = NULL;
    el_status status = EL_OK;
    for (size_t i = 0; i < layout->count && status == EL_OK; i++) {
        const el_tensor_info *info = &layout->tensors[i];
        if (is_history(info) || (weights_only && info->role != EL_ROLE_MODEL)) continue;
        if (info->role == EL_ROLE_BLOB) {
            free(blob);
            state.blob = blob = el_allocate_aligned(info->bytes);
            state.blob_bytes = info->bytes;
            status =
                blob ? job->device->copy(job->device, blob, bytes + info->offset, info->bytes, err)
                     : el_fail_nomem(err, "taking on a state");
            continue;
        }
        elastic_tensor *tensor = &tensors[state.tensor_count++];
        *tensor = (elastic_tensor){.name = info->name,
                                   .dtype = info->dtype,
                                   .role = info->role == EL_ROLE_MODEL ? ELASTIC_MODEL
                                                                       : ELASTIC_OPTIMIZER,
                                   .memory = memory,
                                   .dims = info->dims,
                                   .data = bytes + info->offset};
        memcpy(tensor->shape, info->shape, sizeof tensor->shape);
    }
    char *changed = NULL;
    if (status == EL_OK && json_object_size(changes) > 0) {
        state.changed_settings = changed = json_dumps(changes, JSON_COMPACT);
        if (!changed) status = el_fail_nomem(err, "taking on a state");
    }
    elastic_error failure = {0};
    if (status == EL_OK)
        status = el_error_from_public(
            job->callbacks.adopt(job->callbacks.user, &state, weights_only, &failure), &failure,
            err);
    free(changed);
    free(blob);
    free(tensors);
    return status;
}

/* A state from before there were histories has none, and then one begins at its step. */
static el_status take_history(elastic_job *job, const el_layout *layout, const uint8_t *bytes,
                              el_error *err)
{
    el_history *history = &job->run.history;
    history->count = 0;
    for (const el_tensor_info *info = layout->tensors; info < layout->tensors + layout->count;
         info++) {
        size_t count = is_history(info) ? info->bytes / sizeof(elastic_point) : 0;
        if (count == 0) continue;
        EL_TRY(el_history_reserve(history, count, err));
        EL_TRY(job->device->copy(job->device, history->points, bytes + info->offset,
                                 count * sizeof(elastic_point), err));
        history->count = count;
    }
    return EL_OK;
}

el_status el_state_adopt(elastic_job *job, const el_layout *layout, const uint8_t *bytes,
                         elastic_memory memory, const json_t *run, el_error *err)
{
    el_progress progress;
    if (run && !el_state_read_progress(job, run, &progress))
        return el_fail(err, EL_INVALID, "it does not say how far its run had come");
    EL_TRY(job->device->await_fetches(job->device, err));
    if (!run) return hand_to_caller(job, layout, bytes, memory, NULL, err);
    json_t *changes;
    EL_TRY(el_settings_changes(job, run, &changes, err));
    el_status status = hand_to_caller(job, layout, bytes, memory, changes, err);
    if (status == EL_OK) take_run(job, run, &progress, changes);
    json_decref(changes);
    EL_TRY(status);
    if (take_history(job, layout, bytes, err) == EL_OK) return EL_OK;
    /* With a shorter history than its peers', this rank would cut their checkpoints differently. */
    job->holds_state = false;
    return err->status;
}

el_status el_state_snapshot(elastic_job *job, el_snapshot *snapshot, el_error *err)
{
    elastic_state state;
    EL_TRY(el_state_describe(job, &state, &snapshot->layout, err));
    size_t bytes = snapshot->layout.total_bytes;
    snapshot->bytes = el_allocate_aligned(bytes);
    if (!snapshot->bytes) return el_fail_nomem(err, "copying the state");
    return el_state_copy(job, &state, &snapshot->layout, 0, bytes, snapshot->bytes, err);
}

el_status el_state_digest(elastic_job *job, el_digest *out, el_error *err)
{
    el_snapshot snapshot = {0};
    el_status status = el_state_snapshot(job, &snapshot, err);
    if (status == EL_OK) status = el_layout_digest(&snapshot.layout, snapshot.bytes, out, err);
    el_snapshot_deinit(&snapshot);
    return status;
}

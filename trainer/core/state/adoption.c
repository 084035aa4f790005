#include "trainer/core/state/adoption.h"

#include <stdlib.h>

#include "common/base/json.h"
#include "common/base/machine.h"
#include "common/base/text.h"
#include "storage/store/store.h"
#include "trainer/bridge/errors.h"
#include "trainer/core/sum/grids.h"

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

static uint64_t read_doubted_step(const json_t *run, const char *key, uint64_t step)
{
    uint64_t from = (uint64_t)el_json_integer(run, key);
    return from <= step ? from : 0;
}

static void take_doubt(el_run *ours, const json_t *run)
{
    ours->doubt = (el_doubt){read_doubted_step(run, "in_doubt_from", ours->progress.step),
                             read_doubted_step(run, "convicted_from", ours->progress.step)};
    json_t *rollbacks = json_object_get(run, "rollbacks");
    size_t count = json_array_size(rollbacks);
    json_decref(ours->rollbacks);
    ours->rollbacks = count > 0 && count <= EL_ROLLBACK_LIMIT ? json_incref(rollbacks) : NULL;
}

static size_t count_points(const el_layout *layout)
{
    const el_tensor_info *info = el_layout_find(layout, EL_HISTORY_TENSOR);
    return info && el_state_is_history(info) ? info->bytes / sizeof(elastic_point) : 0;
}

/* A state from before there were histories has none, and then one begins at its step. */
static el_status take_run(el_state *state, const el_layout *layout, const json_t *run,
                          const el_progress *progress, json_t *changes, el_error *err)
{
    bool keeps_best =
        keeps_test_set(changes) &&
        el_score_is_comparable(&state->settings->scoring, json_object_get(run, "best"));
    el_settings_follow_run(state->settings, run);
    state->run.progress = *progress;
    state->run.numerics = (uint64_t)el_json_integer(run, "numerics_hash");
    state->run.has_begun = !json_is_false(json_object_get(run, "has_begun"));
    state->run.skipped = (uint64_t)EL_MAX(el_json_integer(run, "skipped"), 0);
    state->run.mixed_numerics = el_json_flag(run, "mixed_numerics");
    take_doubt(&state->run, run);
    take_object(&state->run.evaluation, run, "evaluation");
    take_object(&state->run.best, keeps_best ? run : NULL, "best");
    el_grids_set(state->train_sums, json_object_get(run, "grids"));
    state->adoptions++;
    state->run.history.count = 0;
    EL_TRY(el_history_reserve(&state->run.history, count_points(layout), err));
    state->run.history.count = count_points(layout);
    return el_unchecked_read(&state->run.unchecked, json_object_get(run, "unchecked"),
                             progress->step, err);
}

static el_status take_points(el_state *state, const el_layout *layout,
                             const el_tensor_place *places, el_error *err)
{
    size_t count = count_points(layout);
    if (count == 0) return EL_OK;
    const el_tensor_place *place =
        &places[el_layout_find(layout, EL_HISTORY_TENSOR) - layout->tensors];
    return state->device->copy(state->device, state->run.history.points, place->data,
                               count * sizeof(elastic_point), err);
}

/* Without `changes`, only the weights. */
static el_status hand_to_caller(const el_state *state, const el_layout *layout,
                                const el_tensor_place *places, const json_t *changes, el_error *err)
{
    bool weights_only = !changes;
    elastic_tensor *tensors = calloc(layout->count + 1, sizeof *tensors);
    if (!tensors) return el_fail_nomem(err, "taking on a state");
    elastic_state view = {.tensors = tensors};
    void *blob = NULL;
    el_status status = EL_OK;
    for (size_t i = 0; i < layout->count && status == EL_OK; i++) {
        const el_tensor_info *info = &layout->tensors[i];
        if (el_state_is_history(info) || (weights_only && info->role != EL_ROLE_MODEL)) continue;
        if (info->role == EL_ROLE_BLOB) {
            free(blob);
            view.blob = blob = el_allocate_aligned(info->bytes);
            view.blob_bytes = info->bytes;
            status =
                blob ? state->device->copy(state->device, blob, places[i].data, info->bytes, err)
                     : el_fail_nomem(err, "taking on a state");
            continue;
        }
        elastic_tensor *tensor = &tensors[view.tensor_count++];
        *tensor = el_state_public_tensor(info);
        tensor->data = places[i].data;
        tensor->memory = places[i].memory;
    }
    char *changed = NULL;
    if (status == EL_OK && json_object_size(changes) > 0) {
        view.changed_settings = changed = json_dumps(changes, JSON_COMPACT);
        if (!changed) status = el_fail_nomem(err, "taking on a state");
    }
    elastic_error failure = {0};
    if (status == EL_OK)
        status = el_error_from_public(
            state->callbacks.adopt(state->callbacks.user, &view, weights_only, &failure), &failure,
            err);
    free(changed);
    free(blob);
    free(tensors);
    return status;
}

static el_status read_progress(const el_state *state, const json_t *run, el_progress *out,
                               el_error *err)
{
    if (el_settings_read_progress(state->settings, run, out)) return EL_OK;
    return el_fail(err, EL_INVALID, "it does not say how far its run had come");
}

el_status el_state_adopt(el_state *state, const el_layout *layout, const el_tensor_place *places,
                         const json_t *run, el_error *err)
{
    el_progress progress;
    if (run) EL_TRY(read_progress(state, run, &progress, err));
    EL_TRY(state->device->await_fetches(state->device, err));
    if (!run) return hand_to_caller(state, layout, places, NULL, err);
    json_t *changes;
    EL_TRY(el_settings_changes(state->settings, run, &changes, err));
    el_status status = hand_to_caller(state, layout, places, changes, err);
    state->may_be_torn = status != EL_OK;
    if (status == EL_OK) status = take_run(state, layout, run, &progress, changes, err);
    if (status == EL_OK) status = take_points(state, layout, places, err);
    if (status == EL_OK) state->lacks_start = false;
    /* With a shorter history than its peers', this rank would cut their checkpoints differently. */
    if (status != EL_OK && !state->may_be_torn) state->held = false;
    json_decref(changes);
    return status;
}

el_status el_state_adopt_bytes(el_state *state, const el_layout *layout, const uint8_t *bytes,
                               const json_t *run, el_error *err)
{
    el_tensor_place *places = calloc(layout->count + 1, sizeof *places);
    if (!places) return el_fail_nomem(err, "taking on a state");
    for (size_t i = 0; i < layout->count; i++)
        places[i] = (el_tensor_place){bytes + layout->tensors[i].offset, ELASTIC_HOST};
    el_status status = el_state_adopt(state, layout, places, run, err);
    free(places);
    return status;
}

el_status el_state_adopt_run(el_state *state, const el_layout *layout, const json_t *run,
                             json_t **out_changes, el_error *err)
{
    EL_ASSERT(!state->held);
    el_progress progress;
    EL_TRY(read_progress(state, run, &progress, err));
    EL_TRY(el_settings_changes(state->settings, run, out_changes, err));
    return take_run(state, layout, run, &progress, *out_changes, err);
}

el_status el_state_adopt_tensors(el_state *state, const el_layout *layout,
                                 const el_tensor_place *places, const json_t *changes,
                                 el_error *err)
{
    EL_TRY(hand_to_caller(state, layout, places, changes, err));
    return take_points(state, layout, places, err);
}

void el_state_forget_run(el_state *state)
{
    EL_ASSERT(!state->held);
    el_run_deinit(&state->run);
    el_grids_set(state->train_sums, NULL);
    state->adoptions++;
    state->lacks_start = true;
}

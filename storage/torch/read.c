#include "storage/torch/read.h"

#include <math.h>
#include <string.h>

#include "common/base/text.h"
#include "storage/torch/optimizer.h"
#include "storage/torch/state_dict.h"
#include "storage/torch/survey.h"
#include "storage/torch/tensor.h"

/* Long strings and arrays are kept, in case they are a layer's extra state. */
enum { LONG_VALUES_BYTES = 32 << 20 };

/* Returns the first of the keys that holds a count, or NULL. Among a model's own tensors, one that
 * is called "step" is a buffer. */
static const char *find_count(const el_torch_file *file, el_py dict, el_py model,
                              const char *const *keys, int64_t *out)
{
    bool is_model = el_py_has_node(dict) && dict.node == el_py_contents(model).node;
    for (; *keys; keys++) {
        double number;
        el_py value = el_py_get(dict, *keys);
        if ((is_model && el_torch_is_tensor(value)) || !el_torch_number(file, value, &number) ||
            number < 0 || number > (double)EL_STORED_COUNT_LIMIT || number != floor(number))
            continue;
        *out = (int64_t)number;
        return *keys;
    }
    return NULL;
}

/* Lightning stores the epoch that it is in, whether that is half done or about to be closed. */
static void read_lightning(el_py checkpoint, el_stored_progress *out)
{
    if (el_py_get(checkpoint, "pytorch-lightning_version").kind == EL_PY_NONE) return;
    out->is_lightning = true;
    el_py loop = el_py_get(el_py_get(checkpoint, "loops"), "fit_loop");
    el_py at_end = el_py_get(el_py_get(loop, "epoch_loop.batch_progress"), "is_last_batch");
    el_py counts = el_py_get(el_py_get(loop, "epoch_progress"), "current");
    el_py count =
        el_py_get(counts, at_end.kind == EL_PY_BOOL && at_end.integer ? "started" : "processed");
    if (count.kind == EL_PY_INTEGER) out->loop_epochs = count.integer;
}

/* The container nearest to the model decides: a "best" model may have an epoch of its own. */
static void read_progress(const el_torch_file *file, const el_survey *survey, el_py model,
                          const el_trail *trail, el_stored_progress *out)
{
    static const char *const epochs[] = {"epoch",         "next_epoch", "start_epoch",
                                         "current_epoch", "last_epoch", NULL};
    static const char *const steps[] = {"global_step", "step", "iteration", "iter", NULL};
    for (size_t level = trail->count; level-- > 0;) {
        const el_py places[] = {trail->containers[level],
                                el_py_get(trail->containers[level], "meta")};
        for (size_t i = 0; i < EL_COUNT(places) && !out->epoch_key; i++) {
            out->epoch_key = find_count(file, places[i], model, epochs, &out->epoch);
            if (out->step < 0) find_count(file, places[i], model, steps, &out->step);
        }
        read_lightning(trail->containers[level], out);
    }
    find_count(file, survey->scheduler, model, (const char *const[]){"last_epoch", NULL},
               &out->scheduler_steps);
}

static el_status find_model(el_weights *weights, const el_survey *survey, const char **key,
                            bool prefer_online, el_py *model, el_trail *trail, el_error *err)
{
    if (!*key) {
        const el_place *place;
        EL_TRY(el_survey_choose(survey, prefer_online, &place, err));
        el_follow_key(model, place->key, trail);
        *model = place->value;
        el_copy(weights->key, sizeof weights->key, place->key);
    } else {
        const char *start = *key + (**key == '/');
        *key = el_follow_key(model, *key, trail);
        int length = (int)(*key - start) - (**key && *key > start);
        el_format(weights->key, sizeof weights->key, "%.*s", length, start);
    }
    el_survey_list(survey, *model, weights->other_keys, sizeof weights->other_keys);
    return EL_OK;
}

static el_status read_contents(el_weights *weights, const el_torch_file *file, const char **key,
                               bool prefer_online, el_error *err)
{
    el_survey survey;
    el_trail trail = {0};
    el_py model = file->root;
    el_survey_take(&survey, file->root);
    EL_TRY(find_model(weights, &survey, key, prefer_online, &model, &trail, err));
    EL_TRY(el_state_dict_collect(file, model, weights, err));
    if (weights->layout.count == 0) return EL_OK;
    read_progress(file, &survey, model, &trail, &weights->progress);
    return el_optimizer_collect(file, survey.optimizers, survey.optimizer_count, weights, err);
}

el_status el_torch_read(el_weights *weights, el_torch_reader *read_container, const char **key,
                        bool prefer_online, el_error *err)
{
    el_torch_file file = {.path = weights->path.text,
                          .input = weights->input,
                          .heap.long_bytes_left = LONG_VALUES_BYTES};
    el_status status = read_container(&file, err);
    if (status == EL_OK) status = read_contents(weights, &file, key, prefer_online, err);
    el_torch_file_deinit(&file);
    return status;
}

#include "storage/source/own.h"

#include "common/base/json.h"
#include "common/base/text.h"
#include "storage/catalog_source.h"
#include "storage/source/python_state.h"
#include "storage/weights/kinds.h"
#include "storage/weights/names.h"

static el_status add_tensors(el_weights *weights, el_error *err)
{
    const el_layout *layout = &weights->checkpoint.manifest.layout;
    EL_TRY(
        el_input_of_memory(weights->checkpoint.bytes, layout->total_bytes, &weights->input, err));
    for (size_t i = 0; i < layout->count; i++) {
        const el_tensor_info *tensor = &layout->tensors[i];
        el_placement place = el_placement_dense(tensor, (el_region){tensor->offset, tensor->bytes});
        if (tensor->role != EL_ROLE_BLOB)
            EL_TRY(el_weights_add(weights, tensor, tensor->name, &place, err));
    }
    for (size_t i = 0; i < layout->count; i++) {
        const el_tensor_info *tensor = &layout->tensors[i];
        const char *bytes = (const char *)weights->checkpoint.bytes + tensor->offset;
        if (tensor->role == EL_ROLE_BLOB)
            EL_TRY(el_python_state_add(weights, bytes, tensor->bytes, err));
    }
    return EL_OK;
}

/* Frozen parameters are listed too, as in an optimizer that is given model.parameters(). */
static el_status add_groups(el_weights *weights, const json_t *settings, el_error *err)
{
    EL_TRY(el_groups_of_settings(settings, &weights->groups, err));
    if (!weights->groups) return EL_OK;
    json_t *names = json_object_get(json_array_get(weights->groups, 0), "params");
    for (size_t i = 0; i < weights->layout.count; i++) {
        const el_tensor_info *tensor = &weights->layout.tensors[i];
        if (el_is_parameter(tensor) && json_array_append_new(names, json_string(tensor->name)) != 0)
            return el_fail_nomem(err, "describing the optimizer");
    }
    return EL_OK;
}

json_t *el_class_names_of(const json_t *run)
{
    json_t *names = json_object_get(run, EL_CLASS_NAMES);
    for (size_t i = 0; i < json_array_size(names); i++)
        if (!json_is_string(json_array_get(names, i))) return NULL;
    return json_array_size(names) > 0 ? names : NULL;
}

el_status el_own_read(el_weights *weights, const char *source, const uint64_t *step, el_error *err)
{
    el_path chosen;
    if (step) EL_TRY(el_catalog_find_step(source, *step, &chosen, err));
    EL_TRY(el_catalog_open_source(step ? chosen.text : source, &weights->checkpoint, &weights->path,
                                  err));
    const el_manifest *manifest = &weights->checkpoint.manifest;
    weights->format = "Elastic Train";
    weights->progress.step = (int64_t)manifest->step;
    weights->progress.epoch = el_json_integer(manifest->run, "epoch");
    weights->progress.epoch_key = "epoch";
    weights->class_names = json_incref(el_class_names_of(manifest->run));
    EL_TRY(add_tensors(weights, err));
    return add_groups(weights, json_object_get(manifest->run, "settings"), err);
}

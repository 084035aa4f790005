#include "storage/ckpt/commands.h"

#include <inttypes.h>

#include "common/base/json.h"
#include "common/base/text.h"
#include "storage/ckpt/display.h"

static json_t *count_or_null(int64_t count)
{
    return count < 0 ? json_null() : json_integer(count);
}

static json_t *text_or_null(const char *text)
{
    return *text ? el_json_string(text) : json_null();
}

static json_t *tensors_to_json(const el_weights *weights)
{
    json_t *tensors = el_layout_to_json(&weights->layout);
    for (size_t i = 0; tensors && i < weights->layout.count; i++) {
        if (json_object_set_new(json_array_get(tensors, i), "stored_as",
                                el_json_string(el_weights_stored_name(weights, i))) == 0)
            continue;
        json_decref(tensors);
        tensors = NULL;
    }
    return tensors;
}

static json_t *to_json(const el_weights *weights)
{
    return json_pack("{s:o, s:s, s:o, s:o, s:o, s:o, s:O?, s:O?, s:o, s:o, s:o}", "path",
                     el_json_string(weights->path.text), "format", weights->format, "key",
                     text_or_null(weights->key), "wrappers", el_json_string(weights->wrappers),
                     "epoch", count_or_null(weights->progress.epoch), "step",
                     count_or_null(weights->progress.step), "param_groups", weights->groups,
                     EL_CLASS_NAMES, weights->class_names, "commit", text_or_null(weights->commit),
                     "base_model", text_or_null(weights->base_model), "tensors",
                     tensors_to_json(weights));
}

static void print_group(json_t *group)
{
    char line[1024];
    size_t count = json_array_size(json_object_get(group, "params"));
    el_format(line, sizeof line, "%zu parameter%s", count, el_plural(count));
    const char *key;
    json_t *value;
    json_object_foreach (group, key, value) {
        if (json_number_value(value) != 0)
            el_append(line, sizeof line, ", %s %g", key, json_number_value(value));
        if (json_is_true(value)) el_append(line, sizeof line, ", %s", key);
    }
    el_print_line("optimizer   %s", line);
}

static void print_summary(const el_weights *weights)
{
    const el_stored_progress *progress = &weights->progress;
    el_print_line("file        %s", weights->path.text);
    el_print_line("format      %s", weights->format);
    if (*weights->commit) el_print_line("commit      %s", weights->commit);
    if (weights->shard_count > 0) el_print_line("shards      %zu", weights->shard_count);
    if (weights->is_adapter)
        el_print_line("adapter of  %s",
                      *weights->base_model ? weights->base_model : "a base model");
    if (*weights->key) el_print_line("key         %s", weights->key);
    if (*weights->other_keys) el_print_line("other keys  %s", weights->other_keys);
    el_print_line("wrappers    %s", *weights->wrappers ? weights->wrappers : "none");
    if (progress->epoch >= 0)
        el_print_line("epoch       %" PRId64 ", as stored under \"%s\"", progress->epoch,
                      progress->epoch_key);
    if (progress->step >= 0) el_print_line("step        %" PRId64, progress->step);
    for (size_t i = 0; i < json_array_size(weights->groups); i++)
        print_group(json_array_get(weights->groups, i));
    el_print_class_names(weights->class_names);
    for (size_t i = 0; i < weights->layout.count; i++) {
        const el_object *object = weights->origins[i].object;
        if (object && !object->pickle)
            el_print_line("unreadable  %s: %s", weights->layout.tensors[i].name, object->kind);
    }
}

el_status el_ckpt_inspect_file(const char *source, const el_source_options *options, bool as_json,
                               el_error *err)
{
    el_weights *weights;
    EL_TRY(el_source_open(source, options, &weights, err));
    el_status status = EL_OK;
    if (as_json) {
        status = el_print_json(to_json(weights), err);
    } else {
        print_summary(weights);
        el_print_tensors(&weights->layout);
    }
    el_weights_destroy(weights);
    return status;
}

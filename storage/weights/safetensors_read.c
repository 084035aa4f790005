#include "storage/weights/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/json.h"
#include "common/base/text.h"
#include "storage/weights/names.h"

/* A parsed value takes up to 100 times the bytes of its text, so they are counted first. */
enum { HEADER_LIMIT_BYTES = 32 << 20, VALUE_LIMIT = 1 << 20, DEPTH_LIMIT = 8 };

static el_status check_size(const char *text, size_t bytes, const char *what, el_error *err)
{
    size_t values = 0;
    int depth = 0;
    bool quoted = false;
    for (size_t i = 0; i < bytes; i++) {
        char next = text[i];
        if (quoted && next == '\\') i++;
        if (next == '"') quoted = !quoted;
        if (quoted) continue;
        bool opens = next == '[' || next == '{';
        depth += opens - (next == ']' || next == '}');
        values += opens || next == ',';
        if (depth > DEPTH_LIMIT)
            return el_fail(err, EL_DAMAGED, "its %s is nested more than %d deep", what,
                           DEPTH_LIMIT);
        if (values > VALUE_LIMIT)
            return el_fail(err, EL_DAMAGED, "its %s has more than %d values", what, VALUE_LIMIT);
    }
    return EL_OK;
}

el_status el_safetensors_parse(const char *text, size_t bytes, const char *what, json_t **out,
                               el_error *err)
{
    json_error_t problem;
    EL_TRY(check_size(text, bytes, what, err));
    *out = json_loadb(text, bytes, JSON_REJECT_DUPLICATES, &problem);
    if (*out) return EL_OK;
    return el_fail(err, EL_DAMAGED, "its %s is damaged at byte %d: %s", what, problem.position,
                   problem.text);
}

static el_status read_header(el_input *input, json_t **out, uint64_t *out_end, el_error *err)
{
    el_stream stream = {.input = input, .region = {0, el_input_bytes(input)}};
    uint64_t bytes;
    el_region region;
    EL_TRY(el_stream_number(&stream, sizeof bytes, &bytes, err));
    if (bytes > HEADER_LIMIT_BYTES)
        return el_fail(err, EL_DAMAGED,
                       "its safetensors header claims %" PRIu64 " bytes, and the limit is %d MiB",
                       bytes, HEADER_LIMIT_BYTES >> 20);
    EL_TRY(el_input_region(input, sizeof bytes, bytes, &region, err));
    char *text = malloc(bytes + 1);
    if (!text) return el_fail_nomem(err, "reading its header");
    el_status status = el_input_read(input, region, 0, text, bytes, err);
    if (status == EL_OK) status = el_safetensors_parse(text, bytes, "header", out, err);
    free(text);
    *out_end = sizeof bytes + bytes;
    return status;
}

static el_status find_bytes(const el_input *input, const json_t *entry, uint64_t data_start,
                            el_region *out, el_error *err)
{
    json_int_t begin;
    json_int_t end;
    if (json_unpack(json_object_get(entry, "data_offsets"), "[II!]", &begin, &end) != 0 ||
        begin < 0 || end < begin)
        return el_fail(err, EL_DAMAGED, "its data_offsets are not a range");
    return el_input_region(input, data_start + (uint64_t)begin, (uint64_t)(end - begin), out, err);
}

static el_status add_unsupported(el_weights *weights, const char *name, const json_t *entry,
                                 el_error *err)
{
    char reason[128];
    char shape[64];
    el_json_show(shape, sizeof shape, json_object_get(entry, "shape"));
    el_format(reason, sizeof reason, "%.40s of shape %s is not supported",
              el_json_text(entry, "dtype"), shape);
    return el_weights_add_unreadable(weights, name, name, reason, err);
}

static el_status add_tensor(el_weights *weights, const char *name, const json_t *entry,
                            el_region region, el_error *err)
{
    bool is_state = weights->groups && el_starts_with(name, EL_OPTIMIZER_PREFIX);
    bool in_pairs = el_same(el_json_text(entry, "dtype"), EL_SAFETENSORS_F4);
    el_tensor_info tensor = {.name = name,
                             .dtype = in_pairs ? EL_DTYPE_F4_PAIR : el_json_text(entry, "dtype"),
                             .role = is_state ? EL_ROLE_OPTIMIZER : EL_ROLE_MODEL};
    const json_t *shape = json_object_get(entry, "shape");
    if (!*tensor.dtype) return el_fail(err, EL_DAMAGED, "tensor %s has no element type", name);
    if (!el_dtype_bytes(tensor.dtype) || json_array_size(shape) > EL_MAX_DIMS)
        return add_unsupported(weights, name, entry, err);
    if (!el_shape_from_json(shape, &tensor))
        return el_fail(err, EL_DAMAGED, "tensor %s: its shape is not a list of sizes", name);
    if (in_pairs && (tensor.dims == 0 || tensor.shape[tensor.dims - 1] % 2))
        return add_unsupported(weights, name, entry, err);
    if (in_pairs) tensor.shape[tensor.dims - 1] /= 2;
    el_placement place = el_placement_dense(&tensor, region);
    EL_TRY(el_weights_add(weights, &tensor, name, &place, err));
    size_t bytes = weights->layout.tensors[weights->layout.count - 1].bytes;
    if (bytes == region.bytes) return EL_OK;
    return el_fail(err, EL_DAMAGED, "tensor %s: its shape needs %zu bytes, but it has %" PRIu64,
                   name, bytes, region.bytes);
}

static el_status add_tensors(el_weights *weights, json_t *header, uint64_t data_start,
                             el_error *err)
{
    const char *name;
    json_t *entry;
    uint64_t claimed = 0;
    json_object_foreach (header, name, entry) {
        if (el_same(name, EL_SAFETENSORS_METADATA)) continue;
        el_region region;
        if (find_bytes(weights->input, entry, data_start, &region, err) != EL_OK) {
            el_error_prefix(err, "tensor %.400s", name);
            return EL_DAMAGED;
        }
        EL_TRY(add_tensor(weights, name, entry, region, err));
        claimed += region.bytes;
    }
    uint64_t present = el_input_bytes(weights->input) - data_start;
    if (claimed == present) return EL_OK;
    return el_fail(err, EL_DAMAGED,
                   "it is damaged: its tensors claim %" PRIu64 " bytes, but it has %" PRIu64,
                   claimed, present);
}

static bool are_names(const json_t *names)
{
    for (size_t i = 0; i < json_array_size(names); i++)
        if (!json_is_string(json_array_get(names, i))) return false;
    return json_is_array(names);
}

static bool are_groups(const json_t *groups)
{
    for (size_t i = 0; i < json_array_size(groups); i++)
        if (!are_names(json_object_get(json_array_get(groups, i), "params"))) return false;
    return json_array_size(groups) > 0;
}

/* Metadata is all text, so anything else is stored as JSON. NULL unless it is of the right form. */
static json_t *read_json(const json_t *metadata, const char *key, bool (*has_form)(const json_t *))
{
    const char *text = el_json_text(metadata, key);
    json_t *value = NULL;
    el_error ignored;
    if (el_safetensors_parse(text, strlen(text), key, &value, &ignored) == EL_OK && has_form(value))
        return value;
    json_decref(value);
    return NULL;
}

static int64_t read_count(const json_t *metadata, const char *key)
{
    int64_t count;
    bool sound = el_parse_integer(el_json_text(metadata, key), &count) && count >= 0 &&
                 count <= EL_STORED_COUNT_LIMIT;
    return sound ? count : -1;
}

/* Anybody may use these keys, so what makes no sense is left alone. */
static void read_metadata(el_weights *weights, const json_t *metadata)
{
    weights->progress.epoch = read_count(metadata, "epoch");
    weights->progress.epoch_key = weights->progress.epoch >= 0 ? "epoch" : NULL;
    weights->progress.step = read_count(metadata, "step");
    weights->groups = read_json(metadata, EL_SAFETENSORS_GROUPS, are_groups);
    weights->order_is_assumed = el_same(el_json_text(metadata, EL_SAFETENSORS_ORDER), "assumed");
    weights->class_names = read_json(metadata, EL_CLASS_NAMES, are_names);
}

el_status el_safetensors_tie(el_weights *weights, json_t *metadata, el_error *err)
{
    const char *name;
    json_t *value;
    json_object_foreach (metadata, name, value) {
        const el_tensor_info *kept = el_layout_find(&weights->layout, el_json_text(metadata, name));
        if (!kept || !*name || el_layout_find(&weights->layout, name)) continue;
        if (strchr(kept->name, '.') && !strchr(name, '.')) continue; /* somebody's note */
        if (kept->role == EL_ROLE_MODEL)
            EL_TRY(el_weights_tie(weights, (size_t)(kept - weights->layout.tensors), name, err));
    }
    return EL_OK;
}

el_status el_safetensors_read(el_weights *weights, el_error *err)
{
    json_t *header;
    uint64_t data_start;
    EL_TRY(read_header(weights->input, &header, &data_start, err));
    json_t *metadata = json_object_get(header, EL_SAFETENSORS_METADATA);
    read_metadata(weights, metadata);
    el_status status = add_tensors(weights, header, data_start, err);
    if (status == EL_OK) status = el_safetensors_tie(weights, metadata, err);
    json_decref(header);
    return status == EL_OK ? el_names_unwrap(weights, err) : status;
}

#include "storage/torch/write.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "storage/torch/emit.h"
#include "storage/torch/zip_writer.h"

#define FOLDER "archive/"

enum { KEY_BYTES = 48 };

static void put_tensor(el_buffer *out, const el_layout *layout, size_t index)
{
    char key[KEY_BYTES];
    el_format(key, sizeof key, "%zu", index);
    el_emit_tensor(out, &layout->tensors[index], key);
}

static void put_object(el_buffer *out, const el_weights *weights, const el_object *object)
{
    size_t done = 0;
    for (size_t i = 0; i < json_array_size(object->pieces); i++) {
        size_t offset =
            (size_t)json_integer_value(json_array_get(json_array_get(object->pieces, i), 0));
        char key[KEY_BYTES];
        el_format(key, sizeof key, "%zu", el_weights_piece(weights, object, i));
        el_buffer_put(out, object->pickle + done, offset - done);
        el_emit_text(out, key);
        done = offset;
    }
    el_buffer_put(out, object->pickle + done, object->pickle_bytes - done);
}

static void put_versions(el_buffer *out, json_t *versions)
{
    const char *name;
    json_t *version;
    el_emit_text(out, "_metadata");
    el_emit_ordered_dict(out);
    json_object_foreach (versions, name, version) {
        char layer[EL_NAME_TEXT_BYTES];
        const char *dot = strrchr(name, '.');
        el_format(layer, sizeof layer, "%.*s", dot ? (int)(dot - name) : 0, name);
        el_emit_text(out, layer);
        el_emit_op(out, OP_EMPTY_DICT);
        el_emit_text(out, "version");
        el_emit_integer(out, json_integer_value(version));
        el_emit_op(out, OP_SETITEM);
        el_emit_op(out, OP_SETITEM);
    }
    el_emit_op(out, OP_SETITEM);
}

static void put_class_names(el_buffer *out, const json_t *names)
{
    el_emit_text(out, EL_CLASS_NAMES);
    el_emit_op(out, OP_EMPTY_LIST);
    for (size_t i = 0; i < json_array_size(names); i++) {
        el_emit_text(out, json_string_value(json_array_get(names, i)));
        el_emit_op(out, OP_APPEND);
    }
    el_emit_op(out, OP_SETITEM);
}

/* Sets those of the state dict on the stack, which leaves its keys alone. */
static void put_attributes(el_buffer *out, const el_weights *weights)
{
    el_emit_op(out, OP_EMPTY_DICT);
    if (weights->versions) put_versions(out, weights->versions);
    if (weights->class_names) put_class_names(out, weights->class_names);
    el_emit_op(out, OP_BUILD);
}

static void put_state_dict(el_buffer *out, const el_weights *weights)
{
    const el_layout *layout = &weights->layout;
    el_emit_ordered_dict(out);
    for (size_t i = 0; i < layout->count; i++) {
        if (layout->tensors[i].role != EL_ROLE_MODEL) continue;
        el_emit_text(out, layout->tensors[i].name);
        if (weights->origins[i].object)
            put_object(out, weights, weights->origins[i].object);
        else
            put_tensor(out, layout, i);
        el_emit_op(out, OP_SETITEM);
    }
    if (weights->versions || weights->class_names) put_attributes(out, weights);
}

static void put_scalar(el_buffer *out, const json_t *value)
{
    if (json_is_string(value)) {
        el_emit_text(out, json_string_value(value));
    } else if (json_is_integer(value)) {
        el_emit_integer(out, json_integer_value(value));
    } else if (json_is_real(value)) {
        el_emit_real(out, json_real_value(value));
    } else {
        el_emit_op(out, json_is_true(value)    ? OP_NEWTRUE
                        : json_is_false(value) ? OP_NEWFALSE
                                               : OP_NONE);
    }
}

static void put_setting(el_buffer *out, const json_t *value)
{
    if (!json_is_array(value)) {
        put_scalar(out, value);
        return;
    }
    el_emit_op(out, OP_MARK);
    for (size_t i = 0; i < json_array_size(value); i++)
        put_scalar(out, json_array_get(value, i));
    el_emit_op(out, OP_TUPLE);
}

/* Numbers its parameters on from *next, and records those numbers by name. */
static void put_group(el_buffer *out, json_t *group, json_t *numbers, size_t *next)
{
    const char *key;
    json_t *value;
    el_emit_op(out, OP_EMPTY_DICT);
    json_object_foreach (group, key, value) {
        el_emit_text(out, key);
        if (el_same(key, "params")) {
            el_emit_op(out, OP_EMPTY_LIST);
            for (size_t i = 0; i < json_array_size(value); i++) {
                const char *name = json_string_value(json_array_get(value, i));
                out->failed |= json_object_set_new(numbers, name, json_integer((json_int_t)*next));
                el_emit_integer(out, (int64_t)(*next)++);
                el_emit_op(out, OP_APPEND);
            }
        } else {
            put_setting(out, value);
        }
        el_emit_op(out, OP_SETITEM);
    }
}

/* For each parameter's name, the indices of its tensors by slot. NULL if out of memory. */
static json_t *find_slots(const el_layout *layout)
{
    json_t *all = json_object();
    for (size_t i = 0; all && i < layout->count; i++) {
        char name[EL_NAME_TEXT_BYTES];
        const char *slot;
        if (layout->tensors[i].role != EL_ROLE_OPTIMIZER ||
            !el_optimizer_split(layout->tensors[i].name, name, &slot))
            continue;
        if ((json_object_get(all, name) || json_object_set_new(all, name, json_object()) == 0) &&
            json_object_set_new(json_object_get(all, name), slot, json_integer((json_int_t)i)) == 0)
            continue;
        json_decref(all);
        all = NULL;
    }
    return all;
}

static void put_states(el_buffer *out, const el_layout *layout, const json_t *numbers)
{
    json_t *all = find_slots(layout);
    const char *name, *slot;
    json_t *slots, *index;
    out->failed |= !all;
    el_emit_op(out, OP_EMPTY_DICT);
    json_object_foreach (all, name, slots) {
        if (!json_object_get(numbers, name)) continue;
        put_scalar(out, json_object_get(numbers, name));
        el_emit_op(out, OP_EMPTY_DICT);
        json_object_foreach (slots, slot, index) {
            el_emit_text(out, slot);
            put_tensor(out, layout, (size_t)json_integer_value(index));
            el_emit_op(out, OP_SETITEM);
        }
        el_emit_op(out, OP_SETITEM);
    }
    json_decref(all);
}

static void put_optimizer(el_buffer *out, const el_weights *weights)
{
    json_t *numbers = json_object();
    size_t next = 0;
    el_emit_op(out, OP_EMPTY_DICT);
    el_emit_op(out, OP_MARK);
    el_emit_text(out, "param_groups");
    el_emit_op(out, OP_EMPTY_LIST);
    for (size_t i = 0; i < json_array_size(weights->groups); i++) {
        put_group(out, json_array_get(weights->groups, i), numbers, &next);
        el_emit_op(out, OP_APPEND);
    }
    el_emit_text(out, "state");
    put_states(out, &weights->layout, numbers);
    el_emit_op(out, OP_SETITEMS);
    json_decref(numbers);
}

static void put_count(el_buffer *out, const char *key, int64_t count)
{
    if (count < 0) return;
    el_emit_text(out, key);
    el_emit_integer(out, count);
}

static void put_training_dict(el_buffer *out, const el_weights *weights)
{
    el_emit_op(out, OP_EMPTY_DICT);
    el_emit_op(out, OP_MARK);
    el_emit_text(out, "state_dict");
    put_state_dict(out, weights);
    el_emit_text(out, "optimizer");
    put_optimizer(out, weights);
    put_count(out, "epoch", weights->progress.epoch);
    put_count(out, "step", weights->progress.step);
    el_emit_op(out, OP_SETITEMS);
}

static el_status write_pickle(el_zip_writer *zip, const el_weights *weights, bool with_optimizer,
                              el_error *err)
{
    el_buffer pickle = {0};
    el_buffer_put(&pickle, (const uint8_t[]){OP_PROTO, EL_EMIT_PROTOCOL}, 2);
    if (with_optimizer)
        put_training_dict(&pickle, weights);
    else
        put_state_dict(&pickle, weights);
    el_emit_op(&pickle, OP_STOP);
    el_status status = pickle.failed
                           ? el_fail_nomem(err, "listing the tensors")
                           : el_zip_add(zip, FOLDER "data.pkl", pickle.bytes, pickle.count, err);
    free(pickle.bytes);
    return status;
}

static el_status write_storage(el_zip_writer *zip, el_weights *weights, size_t index,
                               uint8_t *buffer, el_error *err)
{
    char name[KEY_BYTES];
    el_format(name, sizeof name, FOLDER "data/%zu", index);
    EL_TRY(el_weights_read(weights, index, buffer, err));
    return el_zip_add(zip, name, buffer, weights->layout.tensors[index].bytes, err);
}

static el_status write_entries(el_zip_writer *zip, el_weights *weights, bool with_optimizer,
                               uint8_t *buffer, el_error *err)
{
    EL_TRY(write_pickle(zip, weights, with_optimizer, err));
    EL_TRY(el_zip_add(zip, FOLDER "byteorder", "little", strlen("little"), err));
    for (size_t i = 0; i < weights->layout.count; i++) {
        el_role role = weights->layout.tensors[i].role;
        const el_object *object = weights->origins[i].object;
        for (size_t j = 0; object && j < json_array_size(object->pieces); j++)
            EL_TRY(write_storage(zip, weights, el_weights_piece(weights, object, j), buffer, err));
        if (!object && (role == EL_ROLE_MODEL || (role == EL_ROLE_OPTIMIZER && with_optimizer)))
            EL_TRY(write_storage(zip, weights, i, buffer, err));
    }
    EL_TRY(el_zip_add(zip, FOLDER "version", "3\n", strlen("3\n"), err));
    return el_zip_finish(zip, err);
}

el_status el_torch_write(el_atomic_file *draft, el_weights *weights, bool with_optimizer,
                         uint8_t *buffer, el_error *err)
{
    EL_TRY(el_weights_check_whole(weights, NULL, err));
    el_zip_writer zip = {.draft = draft};
    el_status status = write_entries(&zip, weights, with_optimizer, buffer, err);
    free(zip.directory.bytes);
    return status;
}

#include "storage/torch/optimizer.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "storage/torch/alignment.h"
#include "storage/torch/tensor.h"

enum { GROUP_LIMIT = 2048, SETTING_LIMIT = 64, SLOT_LIMIT = 16, TUPLE_LIMIT = 8 };

typedef struct {
    const el_torch_file *file;
    el_weights *weights;
    el_py groups;
    size_t count;
    el_numbered *parameters;
    el_py *states;  /* for each parameter, a dict of its slots, or None */
    json_t *places; /* the model's tensors by el_placement_identify, and by their stored names */
    bool aligned, assumed;
} optimizer;

static void optimizer_deinit(optimizer *o)
{
    free(o->parameters);
    free(o->states);
}

static bool describe(const optimizer *o, el_py value, el_torch_tensor *out)
{
    el_error ignored;
    return el_torch_is_tensor(value) && el_torch_describe(o->file, value, out, &ignored) == EL_OK &&
           !*out->obstacle;
}

/* A state_dict() has numbers, FSDP has names, and a whole optimizer has the tensors themselves. */
static void identify(const optimizer *o, el_py parameter, char out[EL_NAME_TEXT_BYTES])
{
    el_torch_tensor tensor;
    if (describe(o, parameter, &tensor))
        el_copy(out, EL_NAME_TEXT_BYTES, el_placement_identify(&tensor.place).text);
    else if (parameter.kind == EL_PY_INTEGER)
        el_format(out, EL_NAME_TEXT_BYTES, "%c%" PRId64, EL_NUMBERED_MARK, parameter.integer);
    else
        el_copy(out, EL_NAME_TEXT_BYTES, el_py_text(parameter));
}

static bool put_index(json_t *indices, const char *key, size_t index)
{
    return json_object_get(indices, key) ||
           json_object_set_new_nocheck(indices, key, json_integer((json_int_t)index)) == 0;
}

static size_t get_index(const json_t *indices, const char *key)
{
    return json_object_get(indices, key) ? (size_t)el_json_integer(indices, key) : EL_UNMATCHED;
}

/* Its largest slot is taken to have the parameter's shape. */
static void find_shape(const optimizer *o, el_py state, el_numbered *parameter)
{
    for (size_t i = 0; i < el_py_count(state); i++) {
        el_torch_tensor slot;
        if (el_same(el_py_text(el_py_key(state, i)), "step") ||
            !describe(o, el_py_at(state, i), &slot) ||
            (parameter->has_shape && slot.info.dims <= parameter->form.dims))
            continue;
        parameter->has_shape = true;
        parameter->form = slot.info;
    }
}

static void list_group(optimizer *o, size_t group, el_py states, const json_t *state_indices)
{
    el_py parameters = el_py_get(el_py_at(o->groups, group), "params");
    el_py names = el_py_get(el_py_at(o->groups, group), "param_names");
    for (size_t i = 0; i < el_py_count(parameters); i++) {
        char id[EL_NAME_TEXT_BYTES];
        identify(o, el_py_at(parameters, i), id);
        el_py state = el_py_at(states, get_index(state_indices, id));
        if (!el_py_is_keyed(state) || el_py_count(state) > SLOT_LIMIT) state = (el_py){0};
        if (el_py_count(names) > 0) identify(o, el_py_at(names, i), id);
        el_numbered *parameter = &o->parameters[o->count];
        *parameter = (el_numbered){.group = group, .tensor = get_index(o->places, id)};
        find_shape(o, state, parameter);
        o->states[o->count++] = state;
    }
}

static el_status list_parameters(optimizer *o, el_py contents, el_error *err)
{
    size_t total = 0;
    o->groups = el_py_get(contents, "param_groups");
    for (size_t i = 0; i < el_py_count(o->groups); i++) {
        el_py group = el_py_at(o->groups, i);
        if (el_py_count(group) <= SETTING_LIMIT) total += el_py_count(el_py_get(group, "params"));
        if (i == GROUP_LIMIT || el_py_count(group) > SETTING_LIMIT || total > EL_WEIGHTS_LIMIT) {
            el_warn("%s: passing over an optimizer that is too large", o->weights->path.text);
            return EL_OK;
        }
    }
    o->parameters = calloc(total + 1, sizeof *o->parameters);
    o->states = calloc(total + 1, sizeof *o->states);
    el_py states = el_py_get(contents, "state");
    json_t *indices = json_object();
    bool whole = o->parameters && o->states;
    for (size_t i = 0; whole && i < EL_MIN(el_py_count(states), EL_WEIGHTS_LIMIT); i++) {
        char id[EL_NAME_TEXT_BYTES];
        identify(o, el_py_key(states, i), id);
        whole = put_index(indices, id, i);
    }
    for (size_t i = 0; whole && i < el_py_count(o->groups); i++)
        list_group(o, i, states, indices);
    json_decref(indices);
    return whole ? EL_OK : el_fail_nomem(err, "reading the optimizer");
}

static el_status examine(optimizer *o, el_py contents, el_error *err)
{
    EL_TRY(list_parameters(o, contents, err));
    o->aligned = o->count > 0;
    for (size_t i = 0; i < o->count; i++)
        o->aligned &= o->parameters[i].tensor != EL_UNMATCHED;
    if (o->aligned || o->count == 0) return EL_OK;
    return el_align_parameters(o->weights, o->parameters, o->count, &o->aligned, &o->assumed, err);
}

/* NULL for a value that JSON cannot hold. */
static json_t *scalar_to_json(const optimizer *o, el_py value)
{
    double number;
    if (value.kind == EL_PY_NONE) return json_null();
    if (value.kind == EL_PY_BOOL) return json_boolean(value.integer);
    if (value.kind == EL_PY_INTEGER) return json_integer(value.integer);
    if (value.kind == EL_PY_TEXT) return json_string(value.text);
    return el_torch_number(o->file, value, &number) ? json_real(number) : NULL;
}

static json_t *setting_to_json(const optimizer *o, el_py value)
{
    if (value.kind != EL_PY_LIST) return scalar_to_json(o, value);
    json_t *tuple = json_array();
    for (size_t i = 0; i < el_py_count(value); i++) {
        if (i < TUPLE_LIMIT &&
            json_array_append_new(tuple, scalar_to_json(o, el_py_at(value, i))) == 0)
            continue;
        json_decref(tuple);
        return NULL;
    }
    return tuple;
}

static el_status add_group(const optimizer *o, el_py group, el_error *err)
{
    json_t *settings = json_pack("{s:[]}", "params");
    if (json_array_append_new(o->weights->groups, settings) != 0)
        return el_fail_nomem(err, "reading the optimizer");
    for (size_t i = 0; i < el_py_count(group); i++) {
        const char *key = el_py_text(el_py_key(group, i));
        if (el_same(key, "params") || el_same(key, "param_names")) continue;
        if (json_object_set_new(settings, key, setting_to_json(o, el_py_at(group, i))) != 0)
            el_warn("%s: passing over the optimizer's setting \"%.100s\"", o->weights->path.text,
                    key);
    }
    return EL_OK;
}

static el_status add_slot(const optimizer *o, const char *name, el_py value, el_error *err)
{
    el_torch_tensor slot = {.info.dtype = "F32", .place.is_literal = true};
    double number;
    if (el_py_number(value, &number)) /* Adam's step, before PyTorch 1.12 */
        slot.place.literal = (float)number;
    else if (!describe(o, value, &slot))
        return EL_OK;
    slot.info.name = name;
    slot.info.role = EL_ROLE_OPTIMIZER;
    return el_weights_add(o->weights, &slot.info, name, &slot.place, err);
}

static el_status add_parameter(const optimizer *o, size_t index, el_error *err)
{
    const el_numbered *parameter = &o->parameters[index];
    char name[EL_NAME_TEXT_BYTES];
    if (parameter->tensor != EL_UNMATCHED)
        el_copy(name, sizeof name, o->weights->layout.tensors[parameter->tensor].name);
    else
        el_format(name, sizeof name, "%c%zu", EL_NUMBERED_MARK, index);
    json_t *group = json_array_get(o->weights->groups, parameter->group);
    if (json_array_append_new(json_object_get(group, "params"), json_string(name)) != 0)
        return el_fail_nomem(err, "reading the optimizer");
    for (size_t i = 0; i < el_py_count(o->states[index]); i++) {
        char slot[2 * EL_NAME_TEXT_BYTES];
        el_format(slot, sizeof slot, EL_OPTIMIZER_PREFIX "%s/%s", name,
                  el_py_text(el_py_key(o->states[index], i)));
        /* An optimizer may list a parameter twice. */
        if (el_layout_find(&o->weights->layout, slot)) continue;
        EL_TRY(add_slot(o, slot, el_py_at(o->states[index], i), err));
    }
    return EL_OK;
}

static el_status add(const optimizer *o, el_error *err)
{
    o->weights->groups = json_array();
    o->weights->order_is_assumed = o->assumed;
    for (size_t i = 0; i < el_py_count(o->groups); i++)
        EL_TRY(add_group(o, el_py_at(o->groups, i), err));
    for (size_t i = 0; i < o->count; i++)
        EL_TRY(add_parameter(o, i, err));
    return EL_OK;
}

static el_status index_model(const el_weights *weights, json_t *places, el_error *err)
{
    for (size_t i = 0; i < weights->layout.count; i++)
        if (!put_index(places, el_placement_identify(&weights->origins[i].place).text, i) ||
            !put_index(places, el_weights_stored_name(weights, i), i) ||
            !put_index(places, weights->layout.tensors[i].name, i))
            return el_fail_nomem(err, "reading the optimizer");
    return EL_OK;
}

el_status el_optimizer_collect(const el_torch_file *file, const el_py *optimizers, size_t count,
                               el_weights *weights, el_error *err)
{
    json_t *places = json_object();
    optimizer chosen = {0};
    size_t fitting = 0;
    el_status status = count > 0 ? index_model(weights, places, err) : EL_OK;
    for (size_t i = 0; status == EL_OK && i < count; i++) {
        optimizer next = {.file = file, .weights = weights, .places = places};
        status = examine(&next, optimizers[i], err);
        bool fits = next.aligned || (count == 1 && next.count > 0);
        if (fits && fitting++ == 0)
            chosen = next;
        else
            optimizer_deinit(&next);
    }
    if (status == EL_OK && fitting == 1) status = add(&chosen, err);
    optimizer_deinit(&chosen);
    json_decref(places);
    return status;
}

#include "trainer/job/layer_list.h"

#include <string.h>

#include "common/base/text.h"
#include "trainer/job/field.h"

/* An item's numbers, before they become a layer's. */
typedef struct {
    uint64_t channels, size, stride, padding, groups;
    bool bias;
    double p;
} settings;

#define AT(member) EL_MEMBER(settings, member)
#define FIELDS(array) .fields = (array), .field_count = EL_COUNT(array)

static const el_field convolution_fields[] = {
    {"channels", el_field_integer, AT(channels), .min = 1, .max = 1e6},
    {"size", el_field_integer, AT(size), .min = 1, .max = 4096},
    {"stride", el_field_integer, AT(stride), "1", .min = 1, .max = 4096},
    {"padding", el_field_integer, AT(padding), .max = 4096},
    {"groups", el_field_integer, AT(groups), "1", .min = 1, .max = 1e6},
    {"bias", el_field_flag, AT(bias), .fallback = "true"},
};

static const el_field linear_fields[] = {
    {"channels", el_field_integer, AT(channels), .min = 1, .max = 1e6},
    {"bias", el_field_flag, AT(bias), .fallback = "true"},
};

static const el_field pool_fields[] = {
    {"size", el_field_integer, AT(size), .min = 1, .max = 4096},
    {"stride", el_field_integer, AT(stride), .min = 1, .max = 4096},
    {"padding", el_field_integer, AT(padding), .max = 4096},
};

static const el_field dropout_fields[] = {{"p", el_field_real, AT(p), "0.5", .max = 0.999}};

typedef struct {
    const char *name;
    el_junction junction;
    el_op_kind kind;
    const el_field *fields;
    size_t field_count;
} operation;

static const operation operations[] = {
    {"conv", .kind = EL_OP_CONVOLUTION, FIELDS(convolution_fields)},
    {"batch_norm", .kind = EL_OP_BATCH_NORM},
    {"linear", .kind = EL_OP_LINEAR, FIELDS(linear_fields)},
    {"relu", .kind = EL_OP_RELU},
    {"max_pool", .kind = EL_OP_MAX_POOL, FIELDS(pool_fields)},
    {"avg_pool", .kind = EL_OP_AVERAGE_POOL, FIELDS(pool_fields)},
    {"global_avg_pool", .kind = EL_OP_GLOBAL_POOL},
    {"flatten", .kind = EL_OP_FLATTEN},
    {"dropout", .kind = EL_OP_DROPOUT, FIELDS(dropout_fields)},
    {"add", .junction = EL_ADD},
    {"concat", .junction = EL_CONCATENATE},
};

const char *el_layer_op_name(const el_layer_spec *layer)
{
    for (const operation *op = operations; op < operations + EL_COUNT(operations); op++)
        if (op->junction == layer->junction &&
            (op->junction != EL_NO_JUNCTION || op->kind == layer->kind))
            return op->name;
    return "input";
}

static el_status find_operation(json_t *item, const operation **out, el_error *err)
{
    const char *names[EL_COUNT(operations) + 1] = {NULL};
    for (size_t i = 0; i < EL_COUNT(operations); i++)
        names[i] = operations[i].name;
    size_t index;
    EL_TRY(el_field_op(item, names, "{\"op\": \"relu\"}", &index, err));
    *out = &operations[index];
    return EL_OK;
}

static const char *input_key(const operation *op)
{
    return op->junction == EL_NO_JUNCTION ? "input" : "inputs";
}

static el_status check_key(const operation *op, const char *key, el_error *err)
{
    if (el_same(key, "op") || el_same(key, "name") || el_same(key, input_key(op)) ||
        el_field_find(op->fields, op->field_count, key))
        return EL_OK;
    el_error_set(err, EL_INVALID, "unknown key \"%.100s\"; %s has name, %s", key, op->name,
                 input_key(op));
    for (size_t i = 0; i < op->field_count; i++)
        el_append(err->message, sizeof err->message, ", %s", op->fields[i].key);
    return EL_INVALID;
}

static el_status read_settings(json_t *item, const operation *op, size_t classes,
                               el_layer_spec *layer, el_error *err)
{
    const char *key;
    json_t *value;
    json_object_foreach (item, key, value)
        EL_TRY(check_key(op, key, err));
    settings s = {0};
    for (size_t i = 0; i < op->field_count; i++) {
        value = json_object_get(item, op->fields[i].key);
        EL_TRY(el_field_set(&op->fields[i], value ? value : json_null(), &s, err));
    }
    if (s.size == 0 && el_field_find(op->fields, op->field_count, "size"))
        return el_fail(err, EL_INVALID, "%s needs \"size\"", op->name);
    if (s.channels == 0 && op->kind == EL_OP_CONVOLUTION)
        return el_fail(err, EL_INVALID, "conv needs \"channels\"");
    layer->channels = s.channels > 0 ? s.channels : classes;
    layer->window = (el_window){s.size, s.stride > 0 ? s.stride : s.size, s.padding};
    layer->groups = s.groups;
    layer->has_bias = s.bias;
    layer->chance = s.p;
    return EL_OK;
}

/* The characters of PyTorch's attribute paths. Others could clash with patterns and with the
 * optimizer's names. */
static el_status read_name(json_t *item, el_layer_spec *layer, el_error *err)
{
    static const el_field field = {"name", el_field_text, EL_MEMBER(el_layer_spec, name)};
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.";
    json_t *value = json_object_get(item, "name");
    if (!value || json_is_null(value)) return EL_OK;
    EL_TRY(el_field_set(&field, value, layer, err));
    if (layer->name[strspn(layer->name, allowed)] == '\0') return EL_OK;
    return el_field_expected("a name of letters, digits, _ and .", value, err);
}

static el_status add_input(const el_graph *graph, const json_t *name, el_layer_spec *layer,
                           el_error *err)
{
    if (!json_is_string(name))
        return el_field_expected("the name of an earlier layer, in quotes", name, err);
    el_suggestion suggestion = {.typed = json_string_value(name)};
    for (size_t i = 0; i < graph->layer_count; i++) {
        if (el_same(graph->layers[i].spec.name, suggestion.typed)) {
            layer->inputs[layer->input_count++] = (uint16_t)i;
            return EL_OK;
        }
        el_suggestion_offer(&suggestion, graph->layers[i].spec.name);
    }
    return el_fail(err, EL_INVALID, "no earlier layer is named \"%.100s\"; did you mean \"%s\"?",
                   suggestion.typed, suggestion.best);
}

static el_status read_inputs(json_t *item, const operation *op, const el_graph *graph,
                             el_layer_spec *layer, el_error *err)
{
    json_t *value = json_object_get(item, input_key(op));
    if (op->junction == EL_NO_JUNCTION) {
        if (value && !json_is_null(value)) return add_input(graph, value, layer, err);
        layer->inputs[layer->input_count++] = (uint16_t)(graph->layer_count - 1);
        return EL_OK;
    }
    if (json_array_size(value) < 2 || json_array_size(value) > EL_LAYER_INPUTS_LIMIT)
        return el_fail(err, EL_INVALID, "%s needs \"inputs\", a list of 2 to %d names", op->name,
                       EL_LAYER_INPUTS_LIMIT);
    for (size_t i = 0; i < json_array_size(value); i++)
        EL_TRY(add_input(graph, json_array_get(value, i), layer, err));
    return EL_OK;
}

static el_status read_layer(json_t *item, const el_graph *graph, size_t classes,
                            el_layer_spec *layer, el_error *err)
{
    const operation *op = operations;
    EL_TRY(read_name(item, layer, err));
    EL_TRY(find_operation(item, &op, err));
    layer->junction = op->junction;
    layer->kind = op->kind;
    EL_TRY(read_settings(item, op, classes, layer, err));
    return read_inputs(item, op, graph, layer, err);
}

el_status el_layer_list_read(const json_t *list, size_t classes, el_graph *graph, el_error *err)
{
    if (json_array_size(list) == 0) return el_fail(err, EL_INVALID, "it is empty");
    for (size_t i = 0; i < json_array_size(list); i++) {
        el_layer_spec layer = {0};
        el_format(layer.name, sizeof layer.name, "%zu", i); /* as in nn.Sequential */
        el_status status = read_layer(json_array_get(list, i), graph, classes, &layer, err);
        if (status != EL_OK) el_error_prefix(err, "layer %s", layer.name);
        if (status == EL_OK) status = el_graph_add(graph, &layer, err);
        if (status != EL_OK) {
            el_error_prefix(err, "item %zu", i + 1);
            return status;
        }
    }
    return EL_OK;
}

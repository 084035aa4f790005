#include "trainer/model/graph.h"

#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "trainer/model/fusion.h"
#include "trainer/model/shapes.h"

el_status el_graph_create(el_shape input, el_graph **out, el_error *err)
{
    EL_TRY(el_shape_check(input, "an input", err));
    el_graph *graph = calloc(1, sizeof *graph);
    if (!graph) return el_fail_nomem(err, "building the network");
    graph->layers[EL_GRAPH_INPUT] =
        (el_layer){.spec = {.name = "input", .kind = EL_OP_UNFLATTEN}, .shape = input};
    graph->layer_count = 1;
    *out = graph;
    return EL_OK;
}

void el_graph_destroy(el_graph *graph)
{
    free(graph);
}

/* To the layer that is being appended. */
static void add_tensor(el_graph *graph, el_layer *layer, el_purpose purpose, el_tensor tensor)
{
    static const char *const names[] = {"weight", "bias", "running_mean", "running_var",
                                        "num_batches_tracked"};
    el_format(tensor.name, sizeof tensor.name, "%s.%s", layer->spec.name, names[purpose]);
    tensor.purpose = purpose;
    tensor.layer = graph->layer_count;
    tensor.offset = graph->flat_count;
    if (purpose != EL_COUNTER) graph->flat_count += el_aligned_floats(tensor.count);
    layer->tensors[purpose] = &graph->tensors[graph->tensor_count++];
    *layer->tensors[purpose] = tensor;
}

static el_tensor per_channel(const el_layer *layer, el_initial initial)
{
    size_t channels = layer->shape.channels;
    return (el_tensor){.dims = 1, .shape = {channels}, .count = channels, .initial = initial};
}

static void add_batch_norm_tensors(el_graph *graph, el_layer *layer)
{
    add_tensor(graph, layer, EL_WEIGHT, per_channel(layer, (el_initial){EL_CONSTANT, 1}));
    add_tensor(graph, layer, EL_BIAS, per_channel(layer, (el_initial){EL_CONSTANT, 0}));
    add_tensor(graph, layer, EL_MEAN, per_channel(layer, (el_initial){EL_CONSTANT, 0}));
    add_tensor(graph, layer, EL_VARIANCE, per_channel(layer, (el_initial){EL_CONSTANT, 1}));
    add_tensor(graph, layer, EL_COUNTER, (el_tensor){.count = 1});
}

static bool multiplies(const el_layer_spec *spec)
{
    return el_layer_is(spec, EL_OP_CONVOLUTION) || el_layer_is(spec, EL_OP_LINEAR);
}

static el_status add_product_tensors(el_graph *graph, el_layer *layer, size_t in, el_error *err)
{
    const el_layer_spec *spec = &layer->spec;
    bool convolves = spec->kind == EL_OP_CONVOLUTION;
    size_t out = layer->shape.channels;
    size_t side = convolves ? spec->window.size : 1;
    if (convolves) in /= spec->groups;
    if (!el_product_fits(out, in, side * side))
        return el_fail(err, EL_INVALID, "its weight of %zux%zux%zux%zu holds more than %d values",
                       out, in, side, side, EL_TENSOR_LIMIT);
    size_t fan_in = in * side * side;
    const el_initial starts[] = {
        [EL_INIT_UNIFORM] = {EL_UNIFORM, 1 / sqrt((double)fan_in)},
        [EL_INIT_HE_FAN_IN] = {EL_NORMAL, sqrt(2 / (double)fan_in)},
        [EL_INIT_HE_FAN_OUT] = {EL_NORMAL, sqrt(2 / (double)(out * side * side))},
    };
    el_tensor weight = {.dims = convolves ? 4 : 2,
                        .shape = {out, in, side, side},
                        .count = out * fan_in,
                        .initial = starts[spec->start]};
    add_tensor(graph, layer, EL_WEIGHT, weight);
    el_initial bias = spec->zero_bias ? (el_initial){EL_CONSTANT, 0} : starts[EL_INIT_UNIFORM];
    if (spec->has_bias) add_tensor(graph, layer, EL_BIAS, per_channel(layer, bias));
    return EL_OK;
}

static el_status check_place(const el_graph *graph, const el_layer_spec *spec, el_error *err)
{
    if (graph->layer_count == EL_LAYERS_LIMIT ||
        graph->connection_count + spec->input_count > EL_CONNECTIONS_LIMIT)
        return el_fail(err, EL_INVALID,
                       "a network has at most %d layers, with %d inputs among them",
                       EL_LAYERS_LIMIT - 1, EL_CONNECTIONS_LIMIT);
    for (size_t i = 0; i < graph->layer_count; i++)
        if (el_same(graph->layers[i].spec.name, spec->name))
            return el_fail(err, EL_INVALID, "an earlier layer has the same name");
    return EL_OK;
}

static el_status add_layer(el_graph *graph, const el_layer_spec *spec, el_error *err)
{
    EL_TRY(check_place(graph, spec, err));
    el_shape inputs[EL_LAYER_INPUTS_LIMIT] = {0};
    for (size_t i = 0; i < spec->input_count; i++) {
        EL_ASSERT(spec->inputs[i] < graph->layer_count);
        inputs[i] = graph->layers[spec->inputs[i]].shape;
    }
    el_layer layer = {.spec = *spec};
    EL_TRY(el_shape_infer(spec, inputs, &layer.shape, err));
    if (multiplies(spec)) EL_TRY(add_product_tensors(graph, &layer, inputs[0].channels, err));
    if (el_layer_is(spec, EL_OP_BATCH_NORM)) add_batch_norm_tensors(graph, &layer);
    graph->connection_count += spec->input_count;
    graph->layers[graph->layer_count++] = layer;
    return EL_OK;
}

el_status el_graph_add(el_graph *graph, const el_layer_spec *spec, el_error *err)
{
    el_status status = add_layer(graph, spec, err);
    if (status != EL_OK) el_error_prefix(err, "layer %s", spec->name);
    return status;
}

void el_graph_list_earlier(el_graph *graph, size_t before, size_t moved)
{
    el_tensor *tensors = graph->tensors;
    for (size_t i = moved; i < graph->tensor_count; i++) {
        el_tensor tensor = tensors[i];
        el_tensor *place = &tensors[before + i - moved];
        memmove(place + 1, place, (moved - before) * sizeof tensor);
        *place = tensor;
    }
    for (size_t i = before; i < graph->tensor_count; i++)
        graph->layers[tensors[i].layer].tensors[tensors[i].purpose] = &tensors[i];
}

static bool names_layer_or_module(const char *pattern, const el_layer *layer)
{
    char name[EL_LAYER_NAME_BYTES];
    el_copy(name, sizeof name, layer->spec.name);
    while (fnmatch(pattern, name, 0) != 0) {
        char *dot = strrchr(name, '.');
        if (!dot) return false;
        *dot = '\0';
    }
    return true;
}

el_status el_graph_freeze(el_graph *graph, const char *pattern, el_error *err)
{
    bool thaws = *pattern == '!';
    bool found = false;
    el_suggestion suggestion = {.typed = pattern + thaws};
    for (el_layer *layer = graph->layers + 1; layer < graph->layers + graph->layer_count; layer++) {
        el_suggestion_offer(&suggestion, layer->spec.name);
        if (!names_layer_or_module(pattern + thaws, layer)) continue;
        layer->frozen = !thaws;
        found = true;
    }
    if (found) return EL_OK;
    return el_fail(err, EL_INVALID,
                   "\"%s\" names no layer; the nearest is \"%s\", and --dry-run lists them all",
                   pattern, suggestion.best);
}

/* EL_GRAPH_INPUT if there is none. */
static size_t find_head(const el_graph *graph)
{
    size_t i = graph->layer_count - 1;
    while (i > EL_GRAPH_INPUT && !multiplies(&graph->layers[i].spec))
        i--;
    return i;
}

void el_graph_start_head(el_graph *graph, double deviation)
{
    el_tensor *const *tensors = graph->layers[find_head(graph)].tensors;
    if (tensors[EL_WEIGHT]) tensors[EL_WEIGHT]->initial = (el_initial){EL_NORMAL, deviation};
    if (tensors[EL_BIAS]) tensors[EL_BIAS]->initial = (el_initial){EL_CONSTANT, 0};
}

static el_status check_ends(const el_graph *graph, el_error *err)
{
    const el_layer *last = &graph->layers[graph->layer_count - 1];
    if (!el_shape_is_flat(last->shape))
        return el_fail(err, EL_INVALID,
                       "layer %s: the last layer must give one value a class, not %zux%zux%zu",
                       last->spec.name, last->shape.channels, last->shape.height,
                       last->shape.width);
    bool read[EL_LAYERS_LIMIT] = {false};
    for (const el_layer *layer = graph->layers; layer <= last; layer++)
        for (size_t i = 0; i < layer->spec.input_count; i++)
            read[layer->spec.inputs[i]] = true;
    for (size_t i = 0; i + 1 < graph->layer_count; i++)
        if (!read[i])
            return el_fail(err, EL_INVALID, "layer %s: no later layer reads it",
                           graph->layers[i].spec.name);
    return EL_OK;
}

static void list_yields(el_graph *graph, el_purpose one, el_purpose other)
{
    for (el_tensor *tensor = graph->tensors; tensor < graph->tensors + graph->tensor_count;
         tensor++) {
        if (!graph->layers[tensor->layer].trains ||
            (tensor->purpose != one && tensor->purpose != other))
            continue;
        tensor->yield = graph->yield_count++;
        graph->yields[tensor->yield] = tensor;
    }
}

el_status el_graph_finish(el_graph *graph, el_error *err)
{
    EL_TRY(check_ends(graph, err));
    for (el_layer *layer = graph->layers; layer < graph->layers + graph->layer_count; layer++) {
        layer->needs_gradient = layer->trains = layer->tensors[EL_WEIGHT] && !layer->frozen;
        for (size_t i = 0; i < layer->spec.input_count; i++)
            layer->needs_gradient |= graph->layers[layer->spec.inputs[i]].needs_gradient;
    }
    el_fuse_layers(graph);
    graph->yield_count = 0;
    list_yields(graph, EL_WEIGHT, EL_BIAS);
    graph->gradient_count = graph->yield_count;
    list_yields(graph, EL_MEAN, EL_VARIANCE);
    return EL_OK;
}

el_op_spec el_graph_op_spec(const el_graph *graph, const el_layer *layer, size_t batch, bool trains)
{
    const el_layer *input = &graph->layers[layer->spec.inputs[0]];
    return (el_op_spec){.kind = layer->spec.kind,
                        .batch = batch,
                        .input = input->shape,
                        .output = layer->shape,
                        .window = layer->spec.window,
                        .groups = layer->spec.groups,
                        .has_bias = layer->spec.has_bias,
                        .chance = (float)layer->spec.chance,
                        .adds = layer->fusion.adds,
                        .rectifies = layer->fusion.rectifies,
                        .needs_input_gradient = trains && input->needs_gradient,
                        .needs_weight_gradient = trains && layer->trains};
}

size_t el_graph_classes(const el_graph *graph)
{
    return graph->layers[graph->layer_count - 1].shape.channels;
}

const char *el_graph_head(const el_graph *graph)
{
    size_t head = find_head(graph);
    return head == EL_GRAPH_INPUT ? NULL : graph->layers[head].spec.name;
}

size_t el_graph_yield_values(const el_graph *graph, size_t yields)
{
    size_t values = 0;
    for (size_t i = 0; i < yields; i++)
        values += graph->yields[i]->count;
    return values;
}

const el_layer *el_graph_needs_pairs(const el_graph *graph)
{
    for (const el_layer *layer = graph->layers; layer < graph->layers + graph->layer_count; layer++)
        if (layer->trains && el_layer_is(&layer->spec, EL_OP_BATCH_NORM) &&
            el_shape_is_flat(layer->shape))
            return layer;
    return NULL;
}

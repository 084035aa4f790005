#include "trainer/model/compiled_graph.h"

#include <stdlib.h>

typedef struct {
    el_compiled_graph *compiled;
    const el_graph *graph;
    size_t batch_limit, activation_bytes;
    size_t capacity; /* of instructions, and of buffers */
    bool again;      /* the forward pass is over */
    /* For each layer, the buffers that hold its output and its output's gradient so far. */
    size_t outputs[EL_LAYERS_LIMIT], gradients[EL_LAYERS_LIMIT];
    size_t more_gradients[EL_LAYERS_LIMIT]; /* a part that its backward pass is to add itself */
} compiler;

/* In the shape of that layer's output, and alive from the next instruction. */
static size_t new_buffer_of(compiler *c, size_t layer, size_t value_bytes)
{
    el_compiled_graph *compiled = c->compiled;
    EL_ASSERT(compiled->buffer_count < c->capacity);
    size_t bytes = c->batch_limit * el_shape_count(c->graph->layers[layer].shape) * value_bytes;
    size_t count = el_aligned_floats((bytes + sizeof(float) - 1) / sizeof(float));
    compiled->buffers[compiled->buffer_count] =
        (el_activation_buffer){.count = count, .first = compiled->instruction_count};
    return compiled->buffer_count++;
}

static size_t new_buffer(compiler *c, size_t layer)
{
    return new_buffer_of(c, layer, c->activation_bytes);
}

/* The layer whose operation computes that one's output. */
static size_t maker_of(const compiler *c, size_t layer)
{
    size_t norm = c->graph->layers[layer].fusion.norm;
    return norm == EL_GRAPH_INPUT ? layer : norm;
}

static const el_fusion *fusion_of(const compiler *c, size_t layer)
{
    return &c->graph->layers[maker_of(c, layer)].fusion;
}

static void emit(compiler *c, el_instruction instruction)
{
    el_compiled_graph *compiled = c->compiled;
    EL_ASSERT(compiled->instruction_count < c->capacity);
    const size_t used[] = {instruction.in,
                           instruction.other,
                           instruction.out,
                           instruction.in_gradient,
                           instruction.out_gradient,
                           instruction.more_gradient,
                           instruction.other_gradient};
    for (size_t i = 0; i < EL_COUNT(used); i++)
        compiled->buffers[used[i]].last = compiled->instruction_count;
    compiled->instructions[compiled->instruction_count++] = instruction;
}

static size_t emit_sum(compiler *c, size_t layer, size_t a, size_t b)
{
    size_t sum = new_buffer(c, layer);
    emit(c, (el_instruction){.kind = EL_DO_ADD, .layer = layer, .in = a, .other = b, .out = sum});
    return sum;
}

/* The outputs of the layer's inputs must be at hand. Returns its own. */
static size_t emit_forward(compiler *c, size_t layer)
{
    const el_layer_spec *spec = &c->graph->layers[maker_of(c, layer)].spec;
    size_t in = layer == EL_GRAPH_INPUT ? c->compiled->images : c->outputs[spec->inputs[0]];
    if (spec->junction == EL_ADD) {
        for (size_t i = 1; i < spec->input_count; i++)
            in = emit_sum(c, layer, in, c->outputs[spec->inputs[i]]);
        return in;
    }
    size_t out = new_buffer(c, layer);
    if (spec->junction == EL_NO_JUNCTION) {
        const el_fusion *fusion = fusion_of(c, layer);
        emit(c, (el_instruction){.kind = EL_DO_FORWARD,
                                 .layer = maker_of(c, layer),
                                 .in = in,
                                 .other = fusion->adds ? c->outputs[fusion->addend] : EL_NO_BUFFER,
                                 .out = out,
                                 .again = c->again});
        return out;
    }
    el_instruction place = {.kind = EL_DO_PLACE, .layer = layer, .out = out};
    for (size_t i = 0; i < spec->input_count; i++, place.first_channel += place.channels) {
        place.in = c->outputs[spec->inputs[i]];
        place.channels = c->graph->layers[spec->inputs[i]].shape.channels;
        emit(c, place);
    }
    return out;
}

/* The layer's output, computed from the nearest ones at hand if need be. */
/* NOLINTNEXTLINE(misc-no-recursion): at most as deep as there are layers */
static size_t output_of(compiler *c, size_t layer)
{
    if (c->outputs[layer] != EL_NO_BUFFER) return c->outputs[layer];
    const el_layer_spec *spec = &c->graph->layers[maker_of(c, layer)].spec;
    for (size_t i = 0; i < spec->input_count; i++)
        output_of(c, spec->inputs[i]);
    return c->outputs[layer] = emit_forward(c, layer);
}

/* One that follows an addition would need the outputs of all residual blocks before it. */
static void forget_cheap_outputs(compiler *c)
{
    for (size_t i = 0; i < c->graph->layer_count; i++) {
        const el_layer_spec *spec = &c->graph->layers[i].spec;
        if (fusion_of(c, i)->adds) continue;
        if (spec->junction == EL_CONCATENATE || el_layer_is(spec, EL_OP_BATCH_NORM) ||
            el_layer_is(spec, EL_OP_RELU) || el_layer_is(spec, EL_OP_DROPOUT))
            c->outputs[i] = EL_NO_BUFFER;
    }
}

/* One reader's part of a layer's gradient. */
static void contribute(compiler *c, size_t layer, size_t part)
{
    size_t so_far = c->gradients[layer];
    if (so_far != EL_NO_BUFFER && fusion_of(c, layer)->adds) {
        size_t waiting = c->more_gradients[layer];
        c->more_gradients[layer] = part;
        if (waiting == EL_NO_BUFFER) return;
        part = waiting;
    }
    c->gradients[layer] = so_far == EL_NO_BUFFER ? part : emit_sum(c, layer, so_far, part);
}

static void emit_junction_backward(compiler *c, size_t layer)
{
    const el_layer_spec *spec = &c->graph->layers[layer].spec;
    el_instruction slice = {.kind = EL_DO_SLICE, .layer = layer, .in = c->gradients[layer]};
    for (size_t i = 0; i < spec->input_count; i++, slice.first_channel += slice.channels) {
        size_t input = spec->inputs[i];
        slice.channels = c->graph->layers[input].shape.channels;
        if (!c->graph->layers[input].needs_gradient) continue;
        size_t part = c->gradients[layer];
        if (spec->junction == EL_CONCATENATE) {
            part = slice.out = new_buffer(c, input);
            emit(c, slice);
        }
        contribute(c, input, part);
    }
}

static void emit_operation_backward(compiler *c, size_t index)
{
    const el_layer *layer = &c->graph->layers[maker_of(c, index)];
    size_t input = layer->spec.inputs[0];
    size_t addend = layer->fusion.addend;
    el_instruction backward = {.kind = EL_DO_BACKWARD,
                               .layer = maker_of(c, index),
                               .out_gradient = c->gradients[index],
                               .more_gradient = c->more_gradients[index]};
    el_op_spec spec = el_graph_op_spec(c->graph, layer, c->batch_limit, true);
    el_reads reads = el_backward_reads(&spec);
    if (reads.input) backward.in = output_of(c, input);
    if (reads.output) backward.out = output_of(c, index);
    if (c->graph->layers[input].needs_gradient) backward.in_gradient = new_buffer(c, input);
    if (spec.adds) backward.other_gradient = new_buffer(c, addend);
    emit(c, backward);
    if (spec.adds && c->graph->layers[addend].needs_gradient)
        contribute(c, addend, backward.other_gradient);
    if (backward.in_gradient != EL_NO_BUFFER) contribute(c, input, backward.in_gradient);
}

static void compile(compiler *c, el_execution_mode mode)
{
    el_compiled_graph *compiled = c->compiled;
    const el_layer *layers = c->graph->layers;
    size_t last = c->graph->layer_count - 1;
    compiled->buffer_count = EL_NO_BUFFER + 1;
    compiled->images = new_buffer_of(c, EL_GRAPH_INPUT, sizeof(float));
    for (size_t i = 0; i <= last; i++)
        if (!layers[i].fusion.is_hidden) output_of(c, i);
    compiled->trains = mode != EL_EVALUATING;
    bool goes_back = compiled->trains && layers[last].needs_gradient;
    if (goes_back) c->gradients[last] = new_buffer(c, last);
    emit(c, (el_instruction){.kind = EL_DO_LOSS,
                             .layer = last,
                             .in = c->outputs[last],
                             .in_gradient = c->gradients[last]});

    c->again = true;
    if (mode == EL_RECOMPUTING) forget_cheap_outputs(c);
    for (size_t i = last; goes_back && i > EL_GRAPH_INPUT; i--) {
        if (!layers[i].needs_gradient || layers[i].fusion.is_hidden) continue;
        if (layers[i].spec.junction == EL_NO_JUNCTION)
            emit_operation_backward(c, i);
        else
            emit_junction_backward(c, i);
    }
}

static int larger_first(const void *left, const void *right)
{
    const el_activation_buffer *a = *(el_activation_buffer *const *)left;
    const el_activation_buffer *b = *(el_activation_buffer *const *)right;
    if (a->count != b->count) return a->count > b->count ? -1 : 1;
    return (a > b) - (a < b);
}

/* Gives order[count] the lowest place that is free all its life. Those before it have theirs, and
 * are sorted by them; it joins them. */
static void place(el_activation_buffer **order, size_t count)
{
    el_activation_buffer *buffer = order[count];
    for (size_t i = 0; i < count && order[i]->offset < buffer->offset + buffer->count; i++)
        if (order[i]->first <= buffer->last && buffer->first <= order[i]->last)
            buffer->offset = EL_MAX(buffer->offset, order[i]->offset + order[i]->count);
    for (; count > 0 && order[count - 1]->offset > buffer->offset; count--)
        order[count] = order[count - 1];
    order[count] = buffer;
}

static el_status place_all(el_compiled_graph *compiled, el_error *err)
{
    el_activation_buffer **order = calloc(compiled->buffer_count, sizeof *order);
    if (!order) return el_fail_nomem(err, "planning the activations' memory");
    for (size_t i = 0; i < compiled->buffer_count; i++)
        order[i] = &compiled->buffers[i];
    qsort(order, compiled->buffer_count, sizeof *order, larger_first);
    for (size_t i = 0; i < compiled->buffer_count; i++)
        place(order, i);
    for (size_t i = 0; i < compiled->buffer_count; i++)
        compiled->floats = EL_MAX(compiled->floats, order[i]->offset + order[i]->count);
    free(order);
    return EL_OK;
}

el_status el_compiled_graph_init(el_compiled_graph *compiled, const el_graph *graph,
                                 el_execution_mode mode, size_t batch_limit,
                                 size_t activation_bytes, el_error *err)
{
    /* Each connection is crossed forwards, again, backwards, and by a sum of gradients. */
    size_t capacity = 4 * (graph->connection_count + 1);
    *compiled =
        (el_compiled_graph){.instructions = calloc(capacity, sizeof *compiled->instructions),
                            .buffers = calloc(capacity, sizeof *compiled->buffers)};
    if (!compiled->instructions || !compiled->buffers)
        return el_fail_nomem(err, "planning the network's passes");
    compiler c = {.compiled = compiled,
                  .graph = graph,
                  .batch_limit = batch_limit,
                  .activation_bytes = activation_bytes,
                  .capacity = capacity};
    compile(&c, mode);
    return place_all(compiled, err);
}

void el_compiled_graph_deinit(el_compiled_graph *compiled)
{
    free(compiled->instructions);
    free(compiled->buffers);
}

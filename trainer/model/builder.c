#include "trainer/model/builder.h"

#include <string.h>

#include "common/base/text.h"

void el_build_enter(el_builder *b, const char *format, ...)
{
    char name[EL_LAYER_NAME_BYTES];
    va_list args;
    va_start(args, format);
    el_vformat(name, sizeof name, format, args);
    va_end(args);
    el_append(b->module, sizeof b->module, "%s.", name);
}

void el_build_leave(el_builder *b)
{
    b->module[strlen(b->module) - 1] = '\0';
    char *dot = strrchr(b->module, '.');
    *(dot ? dot + 1 : b->module) = '\0';
}

size_t el_build_channels(const el_builder *b, size_t layer)
{
    return b->graph->layers[layer].shape.channels;
}

static size_t append(el_builder *b, const char *name, el_layer_spec *spec)
{
    bool fits = el_format(spec->name, sizeof spec->name, "%s%s", b->module, name);
    EL_ASSERT(fits);
    if (b->status == EL_OK) b->status = el_graph_add(b->graph, spec, b->err);
    return b->graph->layer_count - 1;
}

size_t el_build_layer(el_builder *b, const char *name, size_t input, el_layer_spec spec)
{
    spec.inputs[0] = (uint16_t)input;
    spec.input_count = 1;
    return append(b, name, &spec);
}

size_t el_build_plain(el_builder *b, const char *name, size_t input, el_op_kind kind)
{
    return el_build_layer(b, name, input, (el_layer_spec){.kind = kind});
}

size_t el_build_pool(el_builder *b, const char *name, size_t input, el_op_kind kind,
                     el_window window)
{
    return el_build_layer(b, name, input, (el_layer_spec){.kind = kind, .window = window});
}

size_t el_build_convolution(el_builder *b, const char *name, size_t input, size_t channels,
                            size_t size, size_t stride)
{
    el_layer_spec spec = {.kind = EL_OP_CONVOLUTION,
                          .channels = channels,
                          .window = {size, stride, size / 2},
                          .groups = 1,
                          .start = b->convolutions_start};
    return el_build_layer(b, name, input, spec);
}

size_t el_build_linear(el_builder *b, const char *name, size_t input, size_t channels)
{
    return el_build_layer(
        b, name, input,
        (el_layer_spec){.kind = EL_OP_LINEAR, .channels = channels, .has_bias = true});
}

size_t el_build_junction(el_builder *b, const char *name, el_junction junction,
                         const size_t *inputs, size_t count)
{
    EL_ASSERT(count <= EL_LAYER_INPUTS_LIMIT);
    el_layer_spec spec = {.junction = junction, .input_count = count};
    for (size_t i = 0; i < count; i++)
        spec.inputs[i] = (uint16_t)inputs[i];
    return append(b, name, &spec);
}

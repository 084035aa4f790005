#include "trainer/model/fusion.h"

static bool is_private_norm(const el_graph *graph, const size_t *readers, size_t layer)
{
    return el_layer_is(&graph->layers[layer].spec, EL_OP_BATCH_NORM) && readers[layer] == 1;
}

static void fuse(el_graph *graph, size_t norm, size_t relu)
{
    graph->layers[norm].fusion = (el_fusion){.is_hidden = true, .rectifies = true};
    graph->layers[relu].fusion.norm = norm;
}

static void fuse_through_sum(el_graph *graph, const size_t *readers, size_t sum, size_t relu)
{
    const el_layer_spec *spec = &graph->layers[sum].spec;
    if (spec->junction != EL_ADD || spec->input_count != 2 || readers[sum] != 1) return;
    size_t side = is_private_norm(graph, readers, spec->inputs[0]) ? 0 : 1;
    if (!is_private_norm(graph, readers, spec->inputs[side])) return;
    fuse(graph, spec->inputs[side], relu);
    el_fusion *fusion = &graph->layers[spec->inputs[side]].fusion;
    fusion->adds = true;
    fusion->addend = spec->inputs[1 - side];
    graph->layers[sum].fusion.is_hidden = true;
}

void el_fuse_layers(el_graph *graph)
{
    size_t readers[EL_LAYERS_LIMIT] = {0};
    for (size_t i = 0; i < graph->layer_count; i++) {
        el_layer *layer = &graph->layers[i];
        layer->fusion = (el_fusion){0};
        for (size_t j = 0; j < layer->spec.input_count; j++)
            readers[layer->spec.inputs[j]]++;
    }
    for (size_t i = 0; i < graph->layer_count; i++) {
        if (!el_layer_is(&graph->layers[i].spec, EL_OP_RELU)) continue;
        size_t input = graph->layers[i].spec.inputs[0];
        if (is_private_norm(graph, readers, input))
            fuse(graph, input, i);
        else
            fuse_through_sum(graph, readers, input, i);
    }
}

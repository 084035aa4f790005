#include "trainer/model/segments.h"

#include <stdlib.h>

static bool writes(const el_instruction *step, const el_layer *layer, el_purpose purpose)
{
    bool is_statistic = purpose == EL_MEAN || purpose == EL_VARIANCE;
    return layer->trains && layer->tensors[purpose] &&
           step->kind == (is_statistic ? EL_DO_FORWARD : EL_DO_BACKWARD);
}

/* Gives the instruction's tensors their places from `used` on, and returns the room that is then in
 * use. A pass that runs again yields nothing, so the next may write over its statistics. */
static size_t place(el_segments *segments, const el_graph *graph, const el_instruction *step,
                    size_t used)
{
    el_segment *open = &segments->items[segments->count];
    const el_layer *layer = &graph->layers[step->layer];
    size_t end = used;
    for (el_purpose purpose = EL_WEIGHT; purpose < EL_COUNTER; purpose++) {
        if (!writes(step, layer, purpose)) continue;
        const el_tensor *tensor = layer->tensors[purpose];
        segments->offsets[open->end][purpose] = end;
        if (!step->again)
            segments->yields[open->end_yield++] = (el_placed_yield){tensor->yield, end};
        end += el_aligned_floats(tensor->count);
    }
    segments->floats = EL_MAX(segments->floats, end);
    return step->again ? used : end;
}

el_status el_segments_init(el_segments *segments, const el_graph *graph,
                           const el_compiled_graph *compiled, size_t least_floats, el_error *err)
{
    size_t steps = compiled->instruction_count;
    *segments = (el_segments){.items = calloc(steps + 1, sizeof *segments->items),
                              .yields = calloc(graph->yield_count + 1, sizeof *segments->yields),
                              .offsets = calloc(steps, sizeof *segments->offsets)};
    if (!segments->items || !segments->yields || !segments->offsets)
        return el_fail_nomem(err, "planning the network's passes");
    for (size_t i = 0, used = 0; i < steps; i++) {
        el_segment *open = &segments->items[segments->count];
        if (compiled->trains) used = place(segments, graph, &compiled->instructions[i], used);
        open->end = i + 1;
        if (open->end < steps && (used == 0 || used < least_floats)) continue;
        segments->items[++segments->count] =
            (el_segment){open->end, open->end, open->end_yield, open->end_yield};
        used = 0;
    }
    return EL_OK;
}

void el_segments_deinit(el_segments *segments)
{
    free(segments->items);
    free(segments->yields);
    free(segments->offsets);
}

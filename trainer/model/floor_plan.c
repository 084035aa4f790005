#include "trainer/model/floor_plan.h"

static size_t reserve(el_floor_plan *floor, size_t bytes)
{
    size_t offset = floor->floats;
    floor->floats += el_aligned_floats(bytes / sizeof(float));
    return offset;
}

el_status el_floor_plan_init(el_floor_plan *floor, const el_graph *graph, el_execution_mode mode,
                             size_t batch_limit, el_backend_traits traits, el_error *err)
{
    *floor = (el_floor_plan){0};
    for (size_t trains = 0; trains < EL_COUNT(floor->routes); trains++) {
        el_route *route = &floor->routes[trains];
        EL_TRY(el_compiled_graph_init(&route->compiled, graph, trains ? mode : EL_EVALUATING,
                                      batch_limit, traits.activation_bytes, err));
        EL_TRY(el_segments_init(&route->segments, graph, &route->compiled, traits.segment_floats,
                                err));
        floor->floats = EL_MAX(floor->floats, route->compiled.floats);
    }
    size_t logit_bytes = batch_limit * el_graph_classes(graph) * sizeof(float);
    floor->yields = reserve(floor, floor->routes[true].segments.floats * sizeof(float));
    floor->labels = reserve(floor, batch_limit * sizeof(int32_t));
    floor->keys = reserve(floor, graph->layer_count * sizeof(uint64_t));
    floor->logits = reserve(floor, logit_bytes);
    floor->logit_gradients = reserve(floor, mode == EL_EVALUATING ? 0 : logit_bytes);
    floor->scores = reserve(floor, EL_SCORE_COUNT * sizeof(float));
    floor->sample_scores = reserve(floor, batch_limit * sizeof(el_sample_score));
    return EL_OK;
}

void el_floor_plan_deinit(el_floor_plan *floor)
{
    for (size_t i = 0; i < EL_COUNT(floor->routes); i++) {
        el_compiled_graph_deinit(&floor->routes[i].compiled);
        el_segments_deinit(&floor->routes[i].segments);
    }
}

/* Where everything lies in an executor's one block of memory. */
#ifndef EL_MODEL_FLOOR_PLAN_H
#define EL_MODEL_FLOOR_PLAN_H

#include "trainer/model/segments.h"

typedef struct {
    el_compiled_graph compiled;
    el_segments segments;
} el_route;

/* The offsets are in floats. The routes' activations come first. */
typedef struct {
    el_route routes[2]; /* by whether they train */
    size_t yields, labels, keys, logits, logit_gradients, scores, sample_scores;
    size_t floats;
} el_floor_plan;

/* el_floor_plan_deinit must follow even if this fails. */
el_status el_floor_plan_init(el_floor_plan *floor, const el_graph *graph, el_execution_mode mode,
                             size_t batch_limit, el_backend_traits traits, el_error *err);
void el_floor_plan_deinit(el_floor_plan *floor);

#endif

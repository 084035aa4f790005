/* Has a back end perform a route's instructions. What it is asked depends only on the route and the
 * batch's size, and never on the batch, so it may record that once and replay it. */
#ifndef EL_MODEL_PASS_H
#define EL_MODEL_PASS_H

#include "trainer/model/floor_plan.h"
#include "trainer/model/model.h"

typedef struct {
    const el_model *model;
    el_lane *lane;
    const el_floor_plan *floor;
    float *block;
    el_op *const *ops; /* by layer, for this many samples */
    size_t samples;
    bool training;
    double label_smoothing;
} el_pass;

static inline const el_route *el_pass_route(const el_pass *pass)
{
    return &pass->floor->routes[pass->training];
}

/* Where the images are to be put first. */
float *el_pass_images(const el_pass *pass);
el_status el_pass_perform(const el_pass *pass, const el_segment *segment, el_error *err);
/* Says in which layer a failure happened. */
el_status el_in_layer(const el_layer *layer, el_status status, el_error *err);

#endif

#include "trainer/model/optimizer.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/text.h"

typedef struct {
    float *first, *second; /* as in el_update */
    float steps; /* AdamW's own count, which differs from the job's after a change of optimizer */
} parameter_state;

struct el_optimizer {
    el_model *model;
    el_optimizer_config config;
    bool is_adamw;
    parameter_state *states; /* by gradient */
    el_update *updates;      /* by yield */
    float *averages;         /* back-end memory for all of them */
    void *square_parts;      /* back-end memory; only for clipping */
    double host_parts[EL_SQUARE_PARTS];
};

static size_t average_count(const el_optimizer_config *config)
{
    return el_same(config->name, "adamw") ? 2 : config->momentum != 0;
}

size_t el_optimizer_bytes(const el_graph *graph, const el_optimizer_config *config)
{
    size_t floats = 0;
    for (size_t i = 0; i < graph->gradient_count; i++)
        floats += el_aligned_floats(graph->yields[i]->count);
    return average_count(config) * floats * sizeof(float);
}

static el_status init(el_optimizer *self, el_error *err)
{
    const el_graph *graph = self->model->graph;
    el_backend *backend = self->model->backend;
    self->states = calloc(graph->gradient_count + 1, sizeof *self->states);
    self->updates = calloc(graph->yield_count + 1, sizeof *self->updates);
    if (!self->states || !self->updates) return el_fail_nomem(err, "creating the optimizer");
    if (self->config.clip_norm > 0)
        EL_TRY(backend->ops->allocate(backend, sizeof self->host_parts, &self->square_parts, err));
    size_t floats = el_optimizer_bytes(graph, &self->config) / sizeof(float);
    if (floats == 0) return EL_OK;
    EL_TRY(el_backend_allocate_floats(backend, floats, &self->averages, err));
    float *next = self->averages;
    for (size_t i = 0; i < graph->gradient_count; i++) {
        size_t room = el_aligned_floats(graph->yields[i]->count);
        self->states[i] =
            (parameter_state){.first = next, .second = self->is_adamw ? next + room : NULL};
        next += average_count(&self->config) * room;
    }
    return EL_OK;
}

el_status el_optimizer_create(el_model *model, const el_optimizer_config *config,
                              el_optimizer **out, el_error *err)
{
    el_optimizer *self = calloc(1, sizeof *self);
    if (!self) return el_fail_nomem(err, "creating the optimizer");
    self->model = model;
    self->config = *config;
    self->is_adamw = el_same(config->name, "adamw");
    el_status status = init(self, err);
    if (status != EL_OK) {
        el_optimizer_destroy(self);
        return status;
    }
    *out = self;
    return EL_OK;
}

void el_optimizer_destroy(el_optimizer *optimizer)
{
    if (!optimizer) return;
    el_backend *backend = optimizer->model->backend;
    backend->ops->release(backend, optimizer->averages);
    backend->ops->release(backend, optimizer->square_parts);
    free(optimizer->states);
    free(optimizer->updates);
    free(optimizer);
}

size_t el_optimizer_slots(const el_optimizer *optimizer, size_t gradient,
                          el_optimizer_slot out[EL_SLOTS_LIMIT])
{
    parameter_state *state = &optimizer->states[gradient];
    if (!optimizer->is_adamw) {
        out[0] = (el_optimizer_slot){"momentum_buffer", false, state->first};
        return state->first != NULL;
    }
    out[0] = (el_optimizer_slot){"step", true, &state->steps};
    out[1] = (el_optimizer_slot){"exp_avg", false, state->first};
    out[2] = (el_optimizer_slot){"exp_avg_sq", false, state->second};
    return 3;
}

/* What torch.nn.utils.clip_grad_norm_ would multiply by. */
static el_status clip(el_optimizer *self, const float *gradients, float *scale, el_error *err)
{
    const el_model *model = self->model;
    const el_backend_ops *device = model->backend->ops;
    size_t count = el_graph_yield_values(model->graph, model->graph->gradient_count);
    EL_TRY(device->sum_squares(model->lane, self->square_parts, gradients, count, err));
    EL_TRY(device->download(model->lane, self->host_parts, self->square_parts,
                            sizeof self->host_parts, err));
    double squares = 0;
    for (size_t i = 0; i < EL_SQUARE_PARTS; i++)
        squares += self->host_parts[i];
    *scale = (float)fmin(1, self->config.clip_norm / (sqrt(squares) + 1e-6));
    return EL_OK;
}

/* pow may round differently from one C library to the next, and replicas must not. */
static double power(double base, uint64_t exponent)
{
    double result = 1;
    for (; exponent > 0; exponent /= 2) {
        if (exponent % 2 == 1) result *= base;
        base *= base;
    }
    return result;
}

static el_adamw adamw_for(const el_optimizer_config *config, double rate, float steps)
{
    /* The count may come from a file, and so be anything. */
    uint64_t step = (uint64_t)fmin(fmax(steps, 1), 1e18);
    return (el_adamw){.shrink = (float)(1 - rate * config->weight_decay),
                      .first_share = (float)(1 - config->betas[0]),
                      .beta2 = (float)config->betas[1],
                      .second_share = (float)(1 - config->betas[1]),
                      .step_size = (float)(rate / (1 - power(config->betas[0], step))),
                      .root_correction = (float)sqrt(1 - power(config->betas[1], step)),
                      .epsilon = (float)config->eps};
}

static el_update learn(el_optimizer *self, const el_tensor *tensor, double rate, float scale)
{
    const el_optimizer_config *config = &self->config;
    parameter_state *state = &self->states[tensor->yield];
    el_update update = {.first = state->first, .second = state->second, .gradient_scale = scale};
    update.rule = self->is_adamw ? EL_ADAMW : EL_SGD;
    if (self->is_adamw)
        update.adamw = adamw_for(config, rate, ++state->steps);
    else
        update.sgd = (el_sgd){(float)rate, (float)config->momentum, (float)config->weight_decay,
                              config->nesterov};
    return update;
}

static el_update track(el_model *model, const el_tensor *tensor)
{
    int64_t *counter = &model->counters[tensor->layer];
    if (tensor->purpose == EL_MEAN && *counter < INT64_MAX) ++*counter;
    return (el_update){.rule = EL_TRACK};
}

el_status el_optimizer_step(el_optimizer *optimizer, const float *yields, double rate,
                            el_error *err)
{
    el_model *model = optimizer->model;
    const el_graph *graph = model->graph;
    float scale = 1;
    if (optimizer->config.clip_norm > 0) EL_TRY(clip(optimizer, yields, &scale, err));
    for (size_t i = 0; i < graph->yield_count; i++) {
        const el_tensor *tensor = graph->yields[i];
        el_update *update = &optimizer->updates[i];
        *update = i < graph->gradient_count ? learn(optimizer, tensor, rate, scale)
                                            : track(model, tensor);
        update->weights = el_model_values(model, tensor);
        update->gradient = yields;
        update->count = tensor->count;
        yields += tensor->count;
    }
    EL_TRY(model->backend->ops->update(model->lane, optimizer->updates, graph->yield_count, err));
    el_model_changed(model, false);
    return EL_OK;
}

#include "trainer/model/model.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/random.h"

/* By the Box-Muller transform, which gives two values at a time. */
static void draw_normal(float *values, size_t count, double deviation, uint64_t key)
{
    for (size_t i = 0; i < count; i += 2) {
        double radius = deviation * sqrt(-2 * log(1 - el_random_unit(key, i)));
        double angle = 2 * M_PI * el_random_unit(key, i + 1);
        double across = radius * cos(angle);
        double up = radius * sin(angle);
        values[i] = (float)across;
        if (i + 1 < count) values[i + 1] = (float)up;
    }
}

static void draw(float *values, const el_tensor *tensor, uint64_t seed)
{
    uint64_t key = el_random_named(el_random_named(seed, "initial values"), tensor->name);
    double scale = tensor->initial.scale;
    switch (tensor->initial.distribution) {
    case EL_CONSTANT:
        for (size_t i = 0; i < tensor->count; i++)
            values[i] = (float)scale;
        break;
    case EL_UNIFORM:
        for (size_t i = 0; i < tensor->count; i++)
            values[i] = (float)((2 * el_random_unit(key, i) - 1) * scale);
        break;
    case EL_NORMAL: draw_normal(values, tensor->count, scale, key); break;
    }
}

static el_status initialise(el_model *model, const el_tensor *tensor, uint64_t seed, el_error *err)
{
    if (tensor->purpose == EL_COUNTER) return EL_OK;
    size_t bytes = tensor->count * sizeof(float);
    float *values = malloc(bytes);
    if (!values) return el_fail_nomem(err, "initialising the model");
    draw(values, tensor, seed);
    el_status status = model->backend->ops->upload(model->lane, el_model_values(model, tensor),
                                                   values, bytes, err);
    free(values);
    return status;
}

static el_status model_init(el_model *model, uint64_t seed, el_error *err)
{
    el_backend *backend = model->backend;
    EL_TRY(backend->ops->lane_create(backend, 0, &model->lane, err));
    EL_TRY(el_backend_allocate_floats(backend, model->graph->flat_count, &model->flat, err));
    for (size_t i = 0; i < model->graph->tensor_count; i++)
        EL_TRY(initialise(model, &model->graph->tensors[i], seed, err));
    el_model_changed(model, true);
    return EL_OK;
}

el_status el_model_create(const el_graph *graph, el_backend *backend, uint64_t seed, el_model **out,
                          el_error *err)
{
    el_model *model = malloc(sizeof *model);
    if (!model) return el_fail_nomem(err, "creating the model");
    *model = (el_model){.graph = graph, .backend = backend};
    el_status status = model_init(model, seed, err);
    if (status != EL_OK) {
        el_model_destroy(model);
        return status;
    }
    *out = model;
    return EL_OK;
}

void el_model_destroy(el_model *model)
{
    if (!model) return;
    model->backend->ops->lane_destroy(model->lane);
    model->backend->ops->release(model->backend, model->flat);
    free(model);
}

float *el_model_values(const el_model *model, const el_tensor *tensor)
{
    return tensor ? model->flat + tensor->offset : NULL;
}

void el_model_changed(el_model *model, bool frozen_layers_too)
{
    model->version++;
    model->frozen_version += frozen_layers_too;
}

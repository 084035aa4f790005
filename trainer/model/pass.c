#include "trainer/model/pass.h"

el_status el_in_layer(const el_layer *layer, el_status status, el_error *err)
{
    if (status != EL_OK) el_error_prefix(err, "layer %s", layer->spec.name);
    return status;
}

static float *buffer(const el_pass *p, size_t index)
{
    if (index == EL_NO_BUFFER) return NULL;
    return p->block + el_pass_route(p)->compiled.buffers[index].offset;
}

float *el_pass_images(const el_pass *pass)
{
    return buffer(pass, el_pass_route(pass)->compiled.images);
}

static float *yield_room(const el_pass *p, const el_instruction *step, el_purpose purpose)
{
    const el_route *route = el_pass_route(p);
    size_t offset = route->segments.offsets[step - route->compiled.instructions][purpose];
    return p->block + p->floor->yields + offset;
}

static el_op_values values_of(const el_pass *p, const el_instruction *step, const el_layer *layer)
{
    const el_model *model = p->model;
    bool training = p->training && !layer->frozen;
    return (el_op_values){
        .input = buffer(p, step->in),
        .addend = buffer(p, step->other),
        .output = buffer(p, step->out),
        .weight = el_model_values(model, layer->tensors[EL_WEIGHT]),
        .bias = el_model_values(model, layer->tensors[EL_BIAS]),
        .weights_version = layer->frozen ? model->frozen_version : model->version,
        .training = training,
        .mean = training ? yield_room(p, step, EL_MEAN)
                         : el_model_values(model, layer->tensors[EL_MEAN]),
        .variance = training ? yield_room(p, step, EL_VARIANCE)
                             : el_model_values(model, layer->tensors[EL_VARIANCE]),
        .key = (const uint64_t *)(void *)(p->block + p->floor->keys) + step->layer,
    };
}

static el_status forward(const el_pass *p, const el_instruction *step, const el_layer *layer,
                         el_error *err)
{
    el_op_values values = values_of(p, step, layer);
    return p->model->backend->ops->forward(p->ops[step->layer], &values, err);
}

static el_status backward(const el_pass *p, const el_instruction *step, const el_layer *layer,
                          el_error *err)
{
    el_op_values values = values_of(p, step, layer);
    el_op_gradients gradients = {.output = buffer(p, step->out_gradient),
                                 .input = buffer(p, step->in_gradient),
                                 .weight = yield_room(p, step, EL_WEIGHT),
                                 .bias = yield_room(p, step, EL_BIAS),
                                 .more_output = buffer(p, step->more_gradient),
                                 .addend = buffer(p, step->other_gradient)};
    return p->model->backend->ops->backward(p->ops[step->layer], &values, &gradients, err);
}

/* The loss takes floats, whatever the activations are. */
static el_status score(const el_pass *p, const el_instruction *step, el_error *err)
{
    const el_backend_ops *device = p->model->backend->ops;
    float *logits = p->block + p->floor->logits;
    float *gradient = buffer(p, step->in_gradient);
    el_loss loss = {.batch = p->samples,
                    .classes = el_graph_classes(p->model->graph),
                    .smoothing = p->training ? p->label_smoothing : 0,
                    .logits = logits,
                    .labels = (void *)(p->block + p->floor->labels),
                    .scores = p->block + p->floor->scores,
                    .gradient = gradient ? p->block + p->floor->logit_gradients : NULL,
                    .samples = (void *)(p->block + p->floor->sample_scores)};
    size_t count = loss.batch * loss.classes;
    EL_TRY(device->convert(p->lane, logits, buffer(p, step->in), count, true, err));
    EL_TRY(device->loss(p->lane, &loss, err));
    return gradient ? device->convert(p->lane, gradient, loss.gradient, count, false, err) : EL_OK;
}

static el_status perform(const el_pass *p, const el_instruction *step, const el_layer *layer,
                         el_error *err)
{
    const el_backend_ops *device = p->model->backend->ops;
    el_channel_range range = {p->samples, layer->shape, step->first_channel, step->channels};
    switch (step->kind) {
    case EL_DO_FORWARD: return forward(p, step, layer, err);
    case EL_DO_BACKWARD: return backward(p, step, layer, err);
    case EL_DO_ADD:
        return device->add(p->lane, buffer(p, step->out), buffer(p, step->in),
                           buffer(p, step->other), p->samples * el_shape_count(layer->shape), err);
    case EL_DO_PLACE:
    case EL_DO_SLICE:
        return device->copy_channels(p->lane, buffer(p, step->out), buffer(p, step->in), &range,
                                     step->kind == EL_DO_PLACE, err);
    case EL_DO_LOSS: break;
    }
    return score(p, step, err);
}

el_status el_pass_perform(const el_pass *pass, const el_segment *segment, el_error *err)
{
    for (size_t i = segment->first; i < segment->end; i++) {
        const el_instruction *step = &el_pass_route(pass)->compiled.instructions[i];
        const el_layer *layer = &pass->model->graph->layers[step->layer];
        EL_TRY(el_in_layer(layer, perform(pass, step, layer, err), err));
    }
    return EL_OK;
}

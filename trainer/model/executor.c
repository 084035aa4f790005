#include "trainer/model/executor.h"

#include <stdlib.h>

#include "common/base/random.h"

/* Every layer's operation, for one batch size. Junctions have none. */
typedef struct {
    size_t samples; /* 0 while the slot is free */
    bool trains;
    uint64_t last_use;
    el_op *ops[EL_LAYERS_LIMIT];
} kernels;

/* Where things lie in an executor's block of memory, in floats. The activations come first. */
typedef struct {
    el_compiled_graph evaluation, training;
    size_t yields[EL_COUNTER]; /* by purpose, for one layer at a time */
    size_t labels, scores, sample_scores;
    size_t floats;
} floor_plan;

struct el_executor {
    const el_model *model;
    const el_graph *graph;
    const el_backend_ops *device;
    el_executor_config config;
    el_lane *lane;
    floor_plan floor;
    float *block;
    const float *logits;
    kernels plans[EL_EXECUTOR_PLANS];
    uint64_t uses;
};

static size_t reserve(floor_plan *floor, size_t floats)
{
    size_t offset = floor->floats;
    floor->floats += el_aligned_floats(floats);
    return offset;
}

/* floor_deinit must follow even if this fails. */
static el_status floor_init(floor_plan *floor, const el_graph *graph,
                            const el_executor_config *config, el_error *err)
{
    size_t limit = config->batch_limit;
    *floor = (floor_plan){0};
    if (limit < 1 || limit > EL_EXECUTOR_BATCH_LIMIT)
        return el_fail(err, EL_INVALID, "a micro-batch has 1 to %d samples, not %zu",
                       EL_EXECUTOR_BATCH_LIMIT, limit);
    EL_TRY(el_compiled_graph_init(&floor->evaluation, graph, EL_EVALUATING, limit, err));
    EL_TRY(el_compiled_graph_init(&floor->training, graph, config->mode, limit, err));
    floor->floats = EL_MAX(floor->evaluation.floats, floor->training.floats);
    size_t largest[EL_COUNTER] = {0};
    for (size_t i = 0; i < graph->yield_count; i++) {
        const el_tensor *tensor = graph->yields[i];
        largest[tensor->purpose] = EL_MAX(largest[tensor->purpose], tensor->count);
    }
    for (size_t i = 0; i < EL_COUNT(largest); i++)
        floor->yields[i] = reserve(floor, largest[i]);
    floor->labels = reserve(floor, limit * sizeof(int32_t) / sizeof(float));
    floor->scores = reserve(floor, EL_SCORE_COUNT);
    floor->sample_scores = reserve(floor, limit * sizeof(el_sample_score) / sizeof(float));
    return EL_OK;
}

static void floor_deinit(floor_plan *floor)
{
    el_compiled_graph_deinit(&floor->evaluation);
    el_compiled_graph_deinit(&floor->training);
}

el_status el_executor_bytes(const el_graph *graph, const el_executor_config *config, size_t *out,
                            el_error *err)
{
    floor_plan floor;
    el_status status = floor_init(&floor, graph, config, err);
    if (status == EL_OK) *out = floor.floats * sizeof(float);
    floor_deinit(&floor);
    return status;
}

static el_status executor_init(el_executor *executor, el_error *err)
{
    el_backend *backend = executor->model->backend;
    el_shape image = executor->graph->layers[EL_GRAPH_INPUT].shape;
    size_t batch_bytes =
        executor->config.batch_limit * (el_shape_count(image) * sizeof(float) + sizeof(int32_t));
    EL_TRY(floor_init(&executor->floor, executor->graph, &executor->config, err));
    EL_TRY(executor->device->lane_create(backend, batch_bytes, &executor->lane, err));
    return el_backend_allocate_floats(backend, executor->floor.floats, &executor->block, err);
}

el_status el_executor_create(const el_model *model, const el_executor_config *config,
                             el_executor **out, el_error *err)
{
    el_executor *executor = calloc(1, sizeof *executor);
    if (!executor) return el_fail_nomem(err, "creating an executor");
    executor->model = model;
    executor->graph = model->graph;
    executor->device = model->backend->ops;
    executor->config = *config;
    el_status status = executor_init(executor, err);
    if (status != EL_OK) {
        el_error_prefix(err, "making room for micro-batches of %zu", config->batch_limit);
        el_executor_destroy(executor);
        return status;
    }
    *out = executor;
    return EL_OK;
}

static void kernels_clear(const el_executor *executor, kernels *slot)
{
    for (size_t i = 0; i < executor->graph->layer_count; i++)
        executor->device->op_destroy(slot->ops[i]);
    *slot = (kernels){0};
}

void el_executor_destroy(el_executor *executor)
{
    if (!executor) return;
    for (size_t i = 0; i < EL_EXECUTOR_PLANS; i++)
        kernels_clear(executor, &executor->plans[i]);
    executor->device->lane_destroy(executor->lane);
    executor->device->release(executor->model->backend, executor->block);
    floor_deinit(&executor->floor);
    free(executor);
}

/* Says in which layer a failure happened. */
static el_status in_layer(const el_layer *layer, el_status status, el_error *err)
{
    if (status != EL_OK) el_error_prefix(err, "layer %s", layer->spec.name);
    return status;
}

static el_status kernels_build(const el_executor *executor, kernels *slot, size_t samples,
                               bool trains, el_error *err)
{
    kernels_clear(executor, slot);
    for (size_t i = 0; i < executor->graph->layer_count; i++) {
        const el_layer *layer = &executor->graph->layers[i];
        if (layer->spec.junction != EL_NO_JUNCTION) continue;
        el_op_spec spec = el_graph_op_spec(executor->graph, layer, samples, trains);
        spec.weights_owner = el_model_values(executor->model, layer->tensors[EL_WEIGHT]);
        el_status status = executor->device->op_create(executor->lane, &spec, &slot->ops[i], err);
        EL_TRY(in_layer(layer, status, err));
    }
    slot->samples = samples;
    slot->trains = trains;
    return EL_OK;
}

/* The kernels for this size, or else the slot that they should take. */
static kernels *find_slot(el_executor *executor, size_t samples)
{
    kernels *oldest = &executor->plans[0];
    for (size_t i = 0; i < EL_EXECUTOR_PLANS; i++) {
        kernels *slot = &executor->plans[i];
        if (slot->samples == samples) return slot;
        if (slot->last_use < oldest->last_use) oldest = slot;
    }
    return oldest;
}

/* One run of a compiled. */
typedef struct {
    const el_executor *executor;
    const el_compiled_graph *compiled;
    const kernels *kernels;
    bool training;
    uint64_t seed;
    const el_yield_sink *sink; /* may be NULL */
} pass;

static el_status pass_init(pass *p, el_executor *executor, size_t samples, bool training,
                           el_error *err)
{
    EL_ASSERT(samples >= 1 && samples <= executor->config.batch_limit);
    EL_ASSERT(!training || executor->config.mode != EL_EVALUATING);
    kernels *slot = find_slot(executor, samples);
    if (slot->samples != samples || (training && !slot->trains))
        EL_TRY(kernels_build(executor, slot, samples, training, err));
    slot->last_use = ++executor->uses;
    const el_compiled_graph *compiled =
        training ? &executor->floor.training : &executor->floor.evaluation;
    executor->logits = executor->block + compiled->buffers[compiled->logits].offset;
    *p = (pass){.executor = executor, .compiled = compiled, .kernels = slot, .training = training};
    return EL_OK;
}

static float *buffer(const pass *p, size_t index)
{
    return index == EL_NO_BUFFER ? NULL : p->executor->block + p->compiled->buffers[index].offset;
}

static float *yield_room(const pass *p, el_purpose purpose)
{
    return p->executor->block + p->executor->floor.yields[purpose];
}

static void hand_over(const pass *p, const el_layer *layer, el_purpose purpose)
{
    const el_tensor *tensor = layer->tensors[purpose];
    if (p->sink && layer->trains && tensor)
        p->sink->take(p->sink->user, tensor->yield, yield_room(p, purpose));
}

static el_op_values values_of(const pass *p, const el_instruction *step, const el_layer *layer)
{
    const el_model *model = p->executor->model;
    bool training = p->training && !layer->frozen;
    return (el_op_values){
        .input = buffer(p, step->in),
        .output = buffer(p, step->out),
        .weight = el_model_values(model, layer->tensors[EL_WEIGHT]),
        .bias = el_model_values(model, layer->tensors[EL_BIAS]),
        .weights_version = layer->frozen ? model->frozen_version : model->version,
        .training = training,
        .mean = training ? yield_room(p, EL_MEAN) : el_model_values(model, layer->tensors[EL_MEAN]),
        .variance = training ? yield_room(p, EL_VARIANCE)
                             : el_model_values(model, layer->tensors[EL_VARIANCE]),
        .key = el_random(el_random_named(p->seed, "dropout"), step->layer),
    };
}

static el_status forward(const pass *p, const el_instruction *step, const el_layer *layer,
                         el_error *err)
{
    el_op_values values = values_of(p, step, layer);
    EL_TRY(p->executor->device->forward(p->kernels->ops[step->layer], &values, err));
    if (step->again) return EL_OK;
    hand_over(p, layer, EL_MEAN);
    hand_over(p, layer, EL_VARIANCE);
    return EL_OK;
}

static el_status backward(const pass *p, const el_instruction *step, const el_layer *layer,
                          el_error *err)
{
    el_op_values values = values_of(p, step, layer);
    el_op_gradients gradients = {.output = buffer(p, step->out_gradient),
                                 .input = buffer(p, step->in_gradient),
                                 .weight = yield_room(p, EL_WEIGHT),
                                 .bias = yield_room(p, EL_BIAS)};
    EL_TRY(p->executor->device->backward(p->kernels->ops[step->layer], &values, &gradients, err));
    hand_over(p, layer, EL_WEIGHT);
    hand_over(p, layer, EL_BIAS);
    return EL_OK;
}

static el_status score(const pass *p, const el_instruction *step, el_error *err)
{
    const el_executor *executor = p->executor;
    el_loss loss = {.batch = p->kernels->samples,
                    .classes = el_graph_classes(executor->graph),
                    .smoothing = p->training ? executor->config.label_smoothing : 0,
                    .logits = buffer(p, step->in),
                    .labels = (void *)(executor->block + executor->floor.labels),
                    .scores = executor->block + executor->floor.scores,
                    .gradient = buffer(p, step->in_gradient),
                    .samples = (void *)(executor->block + executor->floor.sample_scores)};
    return executor->device->loss(executor->lane, &loss, err);
}

static el_status perform(const pass *p, const el_instruction *step, const el_layer *layer,
                         el_error *err)
{
    const el_backend_ops *device = p->executor->device;
    el_lane *lane = p->executor->lane;
    size_t samples = p->kernels->samples;
    el_channel_range range = {samples, layer->shape, step->first_channel, step->channels};
    switch (step->kind) {
    case EL_DO_FORWARD: return forward(p, step, layer, err);
    case EL_DO_BACKWARD: return backward(p, step, layer, err);
    case EL_DO_ADD:
        return device->add(lane, buffer(p, step->out), buffer(p, step->in), buffer(p, step->other),
                           samples * el_shape_count(layer->shape), err);
    case EL_DO_PLACE:
    case EL_DO_SLICE:
        return device->copy_channels(lane, buffer(p, step->out), buffer(p, step->in), &range,
                                     step->kind == EL_DO_PLACE, err);
    case EL_DO_LOSS: break;
    }
    return score(p, step, err);
}

static el_status run(const pass *p, el_error *err)
{
    for (size_t i = 0; i < p->compiled->instruction_count; i++) {
        const el_instruction *step = &p->compiled->instructions[i];
        const el_layer *layer = &p->executor->graph->layers[step->layer];
        EL_TRY(in_layer(layer, perform(p, step, layer, err), err));
    }
    return EL_OK;
}

static el_status upload_batch(const pass *p, const el_image_batch *batch, el_error *err)
{
    const el_executor *executor = p->executor;
    size_t classes = el_graph_classes(executor->graph);
    for (size_t i = 0; i < batch->samples; i++)
        if (batch->labels[i] < 0 || (size_t)batch->labels[i] >= classes)
            return el_fail(err, EL_INVALID,
                           "a sample has the label %d, but the classes are 0 to %zu",
                           (int)batch->labels[i], classes - 1);
    size_t count = batch->samples * el_shape_count(executor->graph->layers[EL_GRAPH_INPUT].shape);
    EL_TRY(executor->device->upload(executor->lane, buffer(p, p->compiled->images), batch->images,
                                    count * sizeof(float), err));
    return executor->device->upload(executor->lane, executor->block + executor->floor.labels,
                                    batch->labels, batch->samples * sizeof(int32_t), err);
}

el_status el_executor_prepare(el_executor *executor, size_t samples, bool training, el_error *err)
{
    pass p;
    EL_TRY(pass_init(&p, executor, samples, training, err));
    if (!executor->model->backend->warms_up) return EL_OK;
    /* On whatever the block holds. Its labels are zeros or an earlier batch's. */
    EL_TRY(run(&p, err));
    return executor->device->wait(executor->lane, err);
}

el_status el_executor_train(el_executor *executor, const el_image_batch *batch,
                            const el_yield_sink *sink, el_error *err)
{
    pass p;
    EL_TRY(pass_init(&p, executor, batch->samples, true, err));
    p.seed = batch->seed;
    p.sink = sink;
    EL_TRY(upload_batch(&p, batch, err));
    return run(&p, err);
}

el_status el_executor_evaluate(el_executor *executor, const el_image_batch *batch, el_error *err)
{
    pass p;
    EL_TRY(pass_init(&p, executor, batch->samples, false, err));
    EL_TRY(upload_batch(&p, batch, err));
    return run(&p, err);
}

const float *el_executor_scores(const el_executor *executor)
{
    return executor->block + executor->floor.scores;
}

const float *el_executor_logits(const el_executor *executor)
{
    return executor->logits;
}

#include "trainer/model/executor.h"

#include <stdlib.h>

#include "common/base/random.h"
#include "trainer/model/pass.h"

/* What runs one route at one batch size. */
typedef struct {
    bool has_run;
    el_recording **segments; /* NULL until they are recorded */
} replays;

/* The layers' operations, for one batch size. */
typedef struct {
    size_t samples; /* 0 while the slot is free */
    bool trains;
    uint64_t last_use;
    el_op *ops[EL_LAYERS_LIMIT];
    replays routes[2];
} kernels;

struct el_executor {
    const el_model *model;
    const el_graph *graph;
    const el_backend_ops *device;
    const el_recorder *recorder;
    el_executor_config config;
    el_lane *lane;
    el_floor_plan floor;
    float *block;
    el_yield *yields; /* as the training route's segments list them */
    kernels plans[EL_EXECUTOR_PLANS];
    uint64_t uses;
};

static el_status plan_floor(el_floor_plan *floor, const el_graph *graph,
                            const el_executor_config *config, el_backend_traits traits,
                            el_error *err)
{
    size_t limit = config->batch_limit;
    if (limit < 1 || limit > EL_EXECUTOR_BATCH_LIMIT)
        return el_fail(err, EL_INVALID, "a micro-batch has 1 to %d samples, not %zu",
                       EL_EXECUTOR_BATCH_LIMIT, limit);
    return el_floor_plan_init(floor, graph, config->mode, limit, traits, err);
}

el_status el_executor_bytes(const el_graph *graph, const el_executor_config *config,
                            el_backend_traits traits, size_t *out, el_error *err)
{
    el_floor_plan floor = {0};
    el_status status = plan_floor(&floor, graph, config, traits, err);
    if (status == EL_OK) *out = floor.floats * sizeof(float);
    el_floor_plan_deinit(&floor);
    return status;
}

size_t el_executor_batch_bytes(const el_graph *graph, const el_executor_config *config)
{
    size_t values = config->batch_limit * el_shape_count(graph->layers[EL_GRAPH_INPUT].shape);
    return values * (config->takes_bytes ? 1 : sizeof(float));
}

static el_status list_yields(el_executor *executor, el_error *err)
{
    const el_segments *segments = &executor->floor.routes[true].segments;
    size_t count = segments->items[segments->count - 1].end_yield;
    executor->yields = calloc(count + 1, sizeof *executor->yields);
    if (!executor->yields) return el_fail_nomem(err, "creating an executor");
    const float *room = executor->block + executor->floor.yields;
    for (size_t i = 0; i < count; i++)
        executor->yields[i] =
            (el_yield){segments->yields[i].yield, room + segments->yields[i].offset};
    return EL_OK;
}

static el_status executor_init(el_executor *executor, el_error *err)
{
    el_backend *backend = executor->model->backend;
    const el_executor_config *config = &executor->config;
    EL_TRY(plan_floor(&executor->floor, executor->graph, config, backend->traits, err));
    size_t batch_bytes = el_executor_batch_bytes(executor->graph, config);
    EL_TRY(executor->device->lane_create(backend, batch_bytes, &executor->lane, err));
    EL_TRY(el_backend_allocate_floats(backend, executor->floor.floats, &executor->block, err));
    return list_yields(executor, err);
}

el_status el_executor_create(const el_model *model, const el_executor_config *config,
                             el_executor **out, el_error *err)
{
    el_executor *executor = calloc(1, sizeof *executor);
    if (!executor) return el_fail_nomem(err, "creating an executor");
    executor->model = model;
    executor->graph = model->graph;
    executor->device = model->backend->ops;
    executor->recorder = model->backend->recorder;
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

static void forget_recordings(const el_executor *executor, kernels *slot)
{
    for (size_t trains = 0; trains < EL_COUNT(slot->routes); trains++) {
        el_recording **recordings = slot->routes[trains].segments;
        for (size_t i = 0; recordings && i < executor->floor.routes[trains].segments.count; i++)
            executor->recorder->destroy(recordings[i]);
        free(recordings);
        slot->routes[trains].segments = NULL;
    }
}

static void kernels_clear(const el_executor *executor, kernels *slot)
{
    forget_recordings(executor, slot);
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
    el_floor_plan_deinit(&executor->floor);
    free(executor->yields);
    free(executor);
}

static el_status kernels_build(el_executor *executor, kernels *slot, size_t samples, bool trains,
                               el_error *err)
{
    for (size_t i = 0; i < EL_EXECUTOR_PLANS; i++)
        forget_recordings(executor, &executor->plans[i]);
    kernels_clear(executor, slot);
    for (size_t i = 0; i < executor->graph->layer_count; i++) {
        const el_layer *layer = &executor->graph->layers[i];
        if (!el_layer_has_op(layer)) continue;
        el_op_spec spec = el_graph_op_spec(executor->graph, layer, samples, trains);
        spec.weights_owner = el_model_values(executor->model, layer->tensors[EL_WEIGHT]);
        el_status status = executor->device->op_create(executor->lane, &spec, &slot->ops[i], err);
        EL_TRY(el_in_layer(layer, status, err));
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

/* One micro-batch on its way. */
typedef struct {
    el_executor *executor;
    el_pass pass;
    replays *replays;
    const el_segment *segment; /* the one that is being recorded */
} run;

static el_status run_init(run *self, el_executor *executor, size_t samples, bool training,
                          el_error *err)
{
    EL_ASSERT(samples >= 1 && samples <= executor->config.batch_limit);
    EL_ASSERT(!training || executor->config.mode != EL_EVALUATING);
    kernels *slot = find_slot(executor, samples);
    if (slot->samples != samples || (training && !slot->trains))
        EL_TRY(kernels_build(executor, slot, samples, training, err));
    slot->last_use = ++executor->uses;
    *self = (run){.executor = executor,
                  .pass = {executor->model, executor->lane, &executor->floor, executor->block,
                           slot->ops, samples, training, executor->config.label_smoothing},
                  .replays = &slot->routes[training]};
    return EL_OK;
}

static el_status perform_segment(void *user, el_error *err)
{
    const run *self = user;
    return el_pass_perform(&self->pass, self->segment, err);
}

/* All at once, before the first yields set anything else going. */
static el_status record(run *self, el_error *err)
{
    const el_segments *segments = &el_pass_route(&self->pass)->segments;
    el_recording **recordings = calloc(segments->count, sizeof *recordings);
    if (!recordings) return el_fail_nomem(err, "recording a pass");
    self->replays->segments = recordings;
    for (size_t i = 0; i < segments->count; i++) {
        self->segment = &segments->items[i];
        el_status status = self->executor->recorder->record(self->pass.lane, perform_segment, self,
                                                            &recordings[i], err);
        if (status == EL_OK) continue;
        forget_recordings(self->executor, find_slot(self->executor, self->pass.samples));
        return status;
    }
    return EL_OK;
}

/* The first run is not recorded, as the libraries load their kernels then. */
static el_status run_segments(run *self, const el_yield_sink *sink, el_error *err)
{
    const el_executor *executor = self->executor;
    const el_segments *segments = &el_pass_route(&self->pass)->segments;
    replays *own = self->replays;
    if (executor->recorder && own->has_run && !own->segments) EL_TRY(record(self, err));
    for (size_t i = 0; i < segments->count; i++) {
        const el_segment *segment = &segments->items[i];
        EL_TRY(executor->recorder && own->segments
                   ? executor->recorder->replay(own->segments[i], err)
                   : el_pass_perform(&self->pass, segment, err));
        size_t count = segment->end_yield - segment->first_yield;
        if (sink && count > 0)
            sink->take(sink->user, executor->yields + segment->first_yield, count);
    }
    own->has_run = true;
    return EL_OK;
}

static el_status upload_keys(const el_executor *executor, uint64_t seed, el_error *err)
{
    uint64_t keys[EL_LAYERS_LIMIT] = {0};
    size_t count = 0;
    for (size_t i = 0; i < executor->graph->layer_count; i++) {
        if (!el_layer_is(&executor->graph->layers[i].spec, EL_OP_DROPOUT)) continue;
        keys[i] = el_random(el_random_named(seed, "dropout"), i);
        count = i + 1;
    }
    return executor->device->upload(executor->lane, executor->block + executor->floor.keys, keys,
                                    count * sizeof *keys, err);
}

static el_status upload_batch(const run *self, const el_image_batch *batch, el_error *err)
{
    const el_executor *executor = self->executor;
    size_t classes = el_graph_classes(executor->graph);
    for (size_t i = 0; i < batch->samples; i++)
        if (batch->labels[i] < 0 || (size_t)batch->labels[i] >= classes)
            return el_fail(err, EL_INVALID,
                           "a sample has the label %d, but the classes are 0 to %zu",
                           (int)batch->labels[i], classes - 1);
    EL_ASSERT(executor->config.takes_bytes == (batch->scale != NULL));
    el_images images = {batch->images, batch->samples,
                        executor->graph->layers[EL_GRAPH_INPUT].shape, batch->scale};
    EL_TRY(executor->device->feed(executor->lane, el_pass_images(&self->pass), &images, err));
    if (self->pass.training) EL_TRY(upload_keys(executor, batch->seed, err));
    return executor->device->upload(executor->lane, executor->block + executor->floor.labels,
                                    batch->labels, batch->samples * sizeof(int32_t), err);
}

el_status el_executor_prepare(el_executor *executor, size_t samples, bool training, el_error *err)
{
    run self;
    EL_TRY(run_init(&self, executor, samples, training, err));
    if (!executor->recorder || self.replays->has_run) return EL_OK;
    /* On whatever the block holds. Its labels are zeros or an earlier batch's. */
    EL_TRY(run_segments(&self, NULL, err));
    return executor->device->wait(executor->lane, err);
}

el_status el_executor_train(el_executor *executor, const el_image_batch *batch,
                            const el_yield_sink *sink, el_error *err)
{
    run self;
    EL_TRY(run_init(&self, executor, batch->samples, true, err));
    EL_TRY(upload_batch(&self, batch, err));
    return run_segments(&self, sink, err);
}

el_status el_executor_evaluate(el_executor *executor, const el_image_batch *batch, el_error *err)
{
    run self;
    EL_TRY(run_init(&self, executor, batch->samples, false, err));
    EL_TRY(upload_batch(&self, batch, err));
    return run_segments(&self, NULL, err);
}

const float *el_executor_scores(const el_executor *executor)
{
    return executor->block + executor->floor.scores;
}

const float *el_executor_logits(const el_executor *executor)
{
    return executor->block + executor->floor.logits;
}

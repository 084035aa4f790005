#include "networks_agree.h"

#include <math.h>

#include "common/base/random.h"
#include "reference.h"
#include "support.h"
#include "trainer/backend/cpu/cpu.h"
#include "trainer/model/builder.h"
#include "trainer/model/executor.h"

enum { BATCH = 12, SIDE = 20, CHANNELS = 3, VALUES = BATCH * CHANNELS * SIDE * SIDE, CLASSES = 7 };

typedef struct {
    el_backend *backend;
    double tolerance;
} subject;

/* A model on one back end, and the yields of its last batch, as its flat buffer has them. */
typedef struct {
    el_model *model;
    el_executor *executor;
    float *yields;
} runner;

static size_t norm_and_relu(el_builder *b, size_t x)
{
    return el_build_plain(b, "relu", el_build_plain(b, "norm", x, EL_OP_BATCH_NORM), EL_OP_RELU);
}

static size_t residual_block(el_builder *b, const char *name, size_t input)
{
    el_build_enter(b, "%s", name);
    size_t x = norm_and_relu(b, el_build_convolution(b, "conv1", input, 16, 3, 1));
    x = el_build_plain(b, "norm2", el_build_convolution(b, "conv2", x, 16, 1, 1), EL_OP_BATCH_NORM);
    x = el_build_junction(b, "add", EL_ADD, (size_t[]){input, x}, 2);
    x = el_build_plain(b, "out", x, EL_OP_RELU);
    el_build_leave(b);
    return x;
}

/* Every kind of layer. The first block's output has three readers, and `side` five channels. */
static el_graph *build(const char *frozen)
{
    el_error err;
    el_builder b = {.err = &err};
    assert_ok(el_graph_create((el_shape){CHANNELS, SIDE, SIDE}, &b.graph, &err));
    size_t x = norm_and_relu(&b, el_build_convolution(&b, "stem", EL_GRAPH_INPUT, 16, 3, 1));
    x = el_build_pool(&b, "pool", x, EL_OP_MAX_POOL, (el_window){3, 2, 1});
    size_t first = residual_block(&b, "first", x);
    size_t side = el_build_convolution(&b, "side", first, 5, 1, 1);
    x = el_build_junction(&b, "join", EL_CONCATENATE,
                          (size_t[]){side, residual_block(&b, "second", first)}, 2);
    x = el_build_layer(&b, "drop", x, (el_layer_spec){.kind = EL_OP_DROPOUT, .chance = 0.3});
    x = el_build_pool(&b, "average", x, EL_OP_AVERAGE_POOL, (el_window){2, 2, 0});
    el_build_linear(&b, "head", el_build_plain(&b, "flatten", x, EL_OP_FLATTEN), CLASSES);
    assert_ok(b.status);
    if (frozen) assert_ok(el_graph_freeze(b.graph, frozen, &err));
    assert_ok(el_graph_finish(b.graph, &err));
    return b.graph;
}

static runner runner_of(const el_graph *graph, el_backend *backend, el_executor_config config)
{
    el_error err;
    runner run = {.yields = zeros(graph->flat_count, sizeof(float))};
    config.batch_limit = BATCH;
    assert_ok(el_model_create(graph, backend, 1, &run.model, &err));
    assert_ok(el_executor_create(run.model, &config, &run.executor, &err));
    return run;
}

static void runner_deinit(runner *run)
{
    el_executor_destroy(run->executor);
    el_model_destroy(run->model);
    free(run->yields);
}

static void take(void *user, const el_yield *yields, size_t count)
{
    const runner *run = user;
    el_error err;
    for (const el_yield *y = yields; y < yields + count; y++) {
        const el_tensor *tensor = run->model->graph->yields[y->index];
        assert_ok(run->model->backend->ops->download(run->model->lane, run->yields + tensor->offset,
                                                     y->values, tensor->count * sizeof(float),
                                                     &err));
    }
}

/* The same images as bytes or as floats. */
static void train(runner *run, uint64_t seed, size_t samples, bool as_bytes)
{
    static const el_pixel_scale scale = {{0.4F, 0.5F, 0.6F}, {0.2F, 0.3F, 0.25F}};
    static uint8_t bytes[VALUES];
    static float floats[VALUES];
    int32_t labels[BATCH];
    for (size_t i = 0; i < VALUES; i++) {
        size_t c = i / SIDE / SIDE % CHANNELS;
        bytes[i] = (uint8_t)el_random(seed, i);
        floats[i] = ((float)bytes[i] / 255.0F - scale.mean[c]) / scale.std[c];
        labels[i % BATCH] = bytes[i] % CLASSES;
    }
    el_error err;
    el_image_batch batch = {samples, as_bytes ? (void *)bytes : floats, labels, seed,
                            as_bytes ? &scale : NULL};
    assert_ok(el_executor_train(run->executor, &batch, &(el_yield_sink){take, run}, &err));
}

static void assert_agree(const runner *ours, const runner *cpu, double tolerance)
{
    const el_graph *graph = cpu->model->graph;
    for (size_t i = 0; i < graph->yield_count; i++) {
        const el_tensor *tensor = graph->yields[i];
        double error = 0;
        double norm = 0;
        for (size_t j = tensor->offset; j < tensor->offset + tensor->count; j++) {
            error = hypot(error, (double)ours->yields[j] - cpu->yields[j]);
            norm = hypot(norm, cpu->yields[j]);
        }
        if (!(error < tolerance * norm)) fail_msg("%s is off by %g", tensor->name, error / norm);
    }
}

/* The later batches are replayed, and a shorter one in between has everything recorded anew. */
static void gradients_and_statistics_are_the_cpus(void **state)
{
    const subject *s = *state;
    el_error err;
    el_backend *cpu;
    assert_ok(el_cpu_create(EL_FP32, &cpu, &err));
    const char *const frozen[] = {NULL, "*norm*", "[!s]*"};
    for (size_t i = 0; i < EL_COUNT(frozen); i++) {
        el_graph *graph = build(frozen[i]);
        runner ours = runner_of(graph, s->backend, (el_executor_config){.mode = EL_TRAINING});
        runner theirs = runner_of(graph, cpu, (el_executor_config){.mode = EL_TRAINING});
        for (uint64_t seed = 0; seed < 5; seed++) {
            train(&ours, seed, seed == 3 ? BATCH - 1 : BATCH, false);
            train(&theirs, seed, seed == 3 ? BATCH - 1 : BATCH, false);
            assert_agree(&ours, &theirs, s->tolerance);
        }
        runner_deinit(&ours);
        runner_deinit(&theirs);
        el_graph_destroy(graph);
    }
    el_backend_destroy(cpu);
}

static void replays_bytes_and_recomputing_change_no_bit(void **state)
{
    const subject *s = *state;
    el_graph *graph = build(NULL);
    runner plain = runner_of(graph, s->backend, (el_executor_config){.mode = EL_TRAINING});
    runner other = runner_of(graph, s->backend,
                             (el_executor_config){.mode = EL_RECOMPUTING, .takes_bytes = true});
    train(&plain, 2, BATCH, false);
    for (uint64_t seed = 0; seed <= 2; seed++)
        train(&other, seed, BATCH, true);
    assert_memory_equal(other.yields, plain.yields, graph->flat_count * sizeof(float));
    runner_deinit(&plain);
    runner_deinit(&other);
    el_graph_destroy(graph);
}

int run_network_suite(el_backend *backend, double tolerance)
{
    subject s = {backend, tolerance};
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(gradients_and_statistics_are_the_cpus, &s),
        cmocka_unit_test_prestate(replays_bytes_and_recomputing_change_no_bit, &s),
    };
    return cmocka_run_group_tests_name(backend->numerics, tests, NULL, NULL);
}

/* Random small networks, as a job file could describe them. Recomputing and what an
 * executor has done before must change no bit. Fusing, or a GPU, may change only the rounding.
 *
 * Usage: test_random_networks [cuda] [FIRST_SEED COUNT] */
#include <math.h>

#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "gpu.h"
#include "reference.h"
#include "support.h"
#include "trainer/backend/cpu/cpu.h"
#include "trainer/model/builder.h"
#include "trainer/model/executor.h"

enum { BATCH = 12, CLASSES = 3, STEPS = 14 };

typedef struct {
    el_backend *cpu, *gpu, *bf16; /* the last two may be NULL */
    uint64_t first_seed, count;
} subject;

typedef struct {
    el_builder b;
    uint64_t seed, draws;
    bool is_read[EL_LAYERS_LIMIT];
} author;

static size_t below(author *a, size_t limit)
{
    return el_random(a->seed, a->draws++) % limit;
}

static size_t append(author *a, el_layer_spec spec, const size_t *inputs, size_t count)
{
    char name[16];
    el_format(name, sizeof name, "l%zu", a->b.graph->layer_count);
    for (size_t i = 0; i < count; i++)
        a->is_read[inputs[i]] = true;
    size_t layer = spec.junction ? el_build_junction(&a->b, name, spec.junction, inputs, count)
                                 : el_build_layer(&a->b, name, inputs[0], spec);
    if (a->b.status != EL_OK) fail_msg("%s", a->b.err->message);
    return layer;
}

static size_t plain(author *a, el_op_kind kind, size_t x)
{
    return append(a, (el_layer_spec){.kind = kind, .chance = kind == EL_OP_DROPOUT ? 0.2 : 0}, &x,
                  1);
}

/* Any layer that can be joined with `x`, which may be `x` itself. */
static size_t partner(author *a, size_t x, el_junction junction)
{
    const el_graph *graph = a->b.graph;
    for (el_shape own = graph->layers[x].shape;;) {
        size_t other = below(a, graph->layer_count);
        el_shape shape = graph->layers[other].shape;
        if (shape.height == own.height && shape.width == own.width &&
            (junction == EL_CONCATENATE || shape.channels == own.channels))
            return other;
    }
}

static size_t join(author *a, size_t x, el_junction junction)
{
    size_t inputs[] = {partner(a, x, junction), partner(a, x, junction), partner(a, x, junction)};
    inputs[below(a, 2)] = x;
    return append(a, (el_layer_spec){.junction = junction}, inputs, below(a, 5) ? 2 : 3);
}

static size_t slide(author *a, size_t x, el_op_kind kind)
{
    size_t in = el_build_channels(&a->b, x);
    size_t size = 1 + 2 * below(a, 2);
    el_layer_spec spec = {.kind = kind, .window = {size, below(a, 5) ? 1 : 2, size / 2}};
    if (kind == EL_OP_CONVOLUTION) {
        spec.channels = (size_t[]){in, in, 5, 8, 16}[below(a, 5)];
        spec.groups = spec.channels == in && below(a, 3) == 0 ? in : 1;
        if (in % 2 == 0 && spec.channels == 16) spec.groups = 2;
        spec.has_bias = below(a, 2);
    }
    return append(a, spec, &x, 1);
}

static size_t grow(author *a, size_t x)
{
    switch (below(a, 12)) {
    case 0:
    case 1: return slide(a, x, EL_OP_CONVOLUTION);
    case 2: return slide(a, x, below(a, 2) ? EL_OP_MAX_POOL : EL_OP_AVERAGE_POOL);
    case 3: return plain(a, EL_OP_BATCH_NORM, x);
    case 4: return plain(a, below(a, 2) ? EL_OP_RELU : EL_OP_DROPOUT, x);
    case 5: return join(a, x, EL_ADD);
    case 6: return join(a, x, el_build_channels(&a->b, x) < 32 ? EL_CONCATENATE : EL_ADD);
    case 7:
    case 8: return plain(a, EL_OP_RELU, plain(a, EL_OP_BATCH_NORM, x));
    default: return plain(a, EL_OP_RELU, join(a, plain(a, EL_OP_BATCH_NORM, x), EL_ADD));
    }
}

/* The head reads every loose end. */
static el_graph *network_of(uint64_t seed)
{
    el_error err;
    author a = {.b.err = &err, .seed = seed};
    el_shape images = {(size_t[]){1, 3, 8}[below(&a, 3)], 1, 1};
    if (below(&a, 5) > 0) images.height += below(&a, 6), images.width += below(&a, 6);
    assert_ok(el_graph_create(images, &a.b.graph, &err));
    el_graph *graph = a.b.graph;
    for (size_t i = 0, x = EL_GRAPH_INPUT, steps = 1 + below(&a, STEPS); i < steps; i++)
        x = grow(&a, below(&a, 4) ? x : below(&a, graph->layer_count));
    size_t ends[STEPS + 1] = {0};
    size_t count = 0;
    for (size_t i = 0, body = graph->layer_count; i < body; i++)
        if (!a.is_read[i])
            ends[count++] = plain(&a, below(&a, 3) ? EL_OP_FLATTEN : EL_OP_GLOBAL_POOL, i);
    if (count > 1) ends[0] = append(&a, (el_layer_spec){.junction = EL_CONCATENATE}, ends, count);
    el_build_linear(&a.b, "head", ends[0], CLASSES);
    assert_ok(a.b.status);
    for (size_t i = 1, thirds = below(&a, 3); i + 1 < graph->layer_count; i++)
        if (below(&a, 3) < thirds)
            assert_ok(el_graph_freeze(graph, graph->layers[i].spec.name, &err));
    assert_ok(el_graph_finish(graph, &err));
    return graph;
}

typedef struct {
    const el_model *model;
    float *values; /* the yields, as the flat buffer has them, and then the logits in evaluation */
} outcome;

static size_t outcome_floats(const el_graph *graph)
{
    return graph->flat_count + (size_t)BATCH * CLASSES;
}

static void download(const outcome *o, size_t offset, const float *from, size_t count)
{
    el_error err;
    assert_ok(o->model->backend->ops->download(o->model->lane, o->values + offset, from,
                                               count * sizeof *from, &err));
}

static void take(void *user, const el_yield *yields, size_t count)
{
    const outcome *o = user;
    for (const el_yield *y = yields; y < yields + count; y++) {
        const el_tensor *tensor = o->model->graph->yields[y->index];
        download(o, tensor->offset, y->values, tensor->count);
    }
}

static void train_and_evaluate(outcome *o, el_executor *executor, size_t samples, uint64_t seed)
{
    el_error err;
    const el_graph *graph = o->model->graph;
    size_t count = samples * el_shape_count(graph->layers[EL_GRAPH_INPUT].shape);
    float *images = zeros(count, sizeof *images);
    int32_t labels[BATCH];
    for (size_t i = 0; i < count; i++)
        images[i] = (float)(el_random(seed, i) >> 40) / (1 << 23) - 1;
    for (size_t i = 0; i < samples; i++)
        labels[i] = (int32_t)(el_random(seed, i) % CLASSES);
    el_image_batch batch = {samples, images, labels, seed, NULL};
    assert_ok(el_executor_train(executor, &batch, &(el_yield_sink){take, o}, &err));
    assert_ok(el_executor_evaluate(executor, &batch, &err));
    download(o, graph->flat_count, el_executor_logits(executor), samples * CLASSES);
    free(images);
}

/* Of one batch. A seasoned executor has had its plans evicted, and replays its recordings. */
static float *outcome_of(const el_graph *graph, el_backend *backend, el_execution_mode mode,
                         bool is_seasoned)
{
    el_error err;
    el_model *model;
    el_executor *executor;
    assert_ok(el_model_create(graph, backend, 1, &model, &err));
    assert_ok(el_executor_create(model, &(el_executor_config){.batch_limit = BATCH, .mode = mode},
                                 &executor, &err));
    outcome o = {model, zeros(outcome_floats(graph), sizeof(float))};
    static const size_t sizes[] = {BATCH, BATCH, 2, 3, 4, 5, 6, 7, BATCH, BATCH, 7, 7};
    for (size_t i = 0; is_seasoned && i < EL_COUNT(sizes); i++)
        train_and_evaluate(&o, executor, sizes[i], 1 + i);
    train_and_evaluate(&o, executor, BATCH, 0);
    el_executor_destroy(executor);
    el_model_destroy(model);
    return o.values;
}

/* Takes `got`. */
static bool differs(const el_graph *graph, float *got, const float *wanted, double tolerance,
                    const char *what, uint64_t seed)
{
    double error = 0;
    double norm = 0;
    for (size_t i = 0; i < outcome_floats(graph); i++) {
        error = hypot(error, (double)got[i] - wanted[i]);
        norm = hypot(norm, wanted[i]);
    }
    free(got);
    if (error <= tolerance * norm) return false;
    el_log("network %llu: %s is off by %g", (unsigned long long)seed, what, error / norm);
    return true;
}

static int count_differences(const subject *s, el_graph *graph, uint64_t seed)
{
    float *cpu = outcome_of(graph, s->cpu, EL_TRAINING, false);
    int count = 0;
    el_backend *const backends[] = {s->gpu ? s->gpu : s->cpu, s->bf16};
    for (size_t i = 0; i < EL_COUNT(backends) && backends[i]; i++) {
        float *fresh = outcome_of(graph, backends[i], EL_TRAINING, false);
        count += differs(graph, outcome_of(graph, backends[i], EL_RECOMPUTING, true), fresh, 0,
                         "a seasoned executor that recomputes", seed);
        count += differs(graph, fresh, cpu, backends[i] == s->bf16 ? 0.3 : 1e-3,
                         backends[i]->numerics, seed);
    }
    for (size_t i = 0; i < graph->layer_count; i++)
        graph->layers[i].fusion = (el_fusion){0};
    count += differs(graph, outcome_of(graph, s->cpu, EL_TRAINING, false), cpu, 1e-5,
                     "the network without fusion", seed);
    free(cpu);
    return count;
}

static void random_networks_give_the_same_however_they_run(void **state)
{
    const subject *s = *state;
    int differences = 0;
    for (uint64_t seed = s->first_seed; seed < s->first_seed + s->count; seed++) {
        el_graph *graph = network_of(seed);
        differences += count_differences(s, graph, seed);
        el_graph_destroy(graph);
    }
    assert_int_equal(differences, 0);
}

int main(int argc, char **argv)
{
    el_error err;
    bool on_gpu = argc > 1 && el_same(argv[1], "cuda");
    subject s = {.count = on_gpu ? 40 : 600};
    if (argc > 2) {
        s.first_seed = strtoull(argv[argc - 2], NULL, 10);
        s.count = strtoull(argv[argc - 1], NULL, 10);
    }
    if (on_gpu) {
        test_gpu_require();
        if (test_gpu_open_backend(EL_FP32, &s.gpu, &err) != EL_OK ||
            test_gpu_open_backend(EL_BF16, &s.bf16, &err) != EL_OK)
            return el_report_error(&err);
    }
    if (el_cpu_create(EL_FP32, &s.cpu, &err) != EL_OK) return el_report_error(&err);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(random_networks_give_the_same_however_they_run, &s),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    el_backend_destroy(s.cpu);
    el_backend_destroy(s.gpu);
    el_backend_destroy(s.bf16);
    return failures;
}

/* Whole networks on the CPU back end, whose memory a test may read directly. */
#include <math.h>
#include <pthread.h>

#include "conformance.h"
#include "reference.h"
#include "support.h"
#include "trainer/backend/cpu/cpu.h"
#include "trainer/model/executor.h"
#include "trainer/model/networks.h"
#include "trainer/model/optimizer.h"

enum { BATCH_LIMIT = 9, CLASSES = 10, IMAGE_LIMIT = 3 * 32 * 32 };

typedef struct {
    el_backend *backend;
    el_graph *graph;
    el_model *model;
    float images[BATCH_LIMIT * IMAGE_LIMIT];
    int32_t labels[BATCH_LIMIT];
} network;

/* An executor, and what it last gave. */
typedef struct {
    const network *net;
    el_executor *executor;
    float *gradients; /* laid out as the model's flat buffer */
    size_t taken;
    el_status status;
    el_error err;
} runner;

static network *network_named(const char *name, el_shape input, uint64_t seed)
{
    el_error err;
    network *net = zeros(1, sizeof *net);
    assert_ok(el_cpu_create(EL_FP32, &net->backend, &err));
    assert_ok(el_network_build(name, input, CLASSES, &net->graph, &err));
    assert_ok(el_graph_finish(net->graph, &err));
    assert_ok(el_model_create(net->graph, net->backend, seed, &net->model, &err));
    double *pixels = random_values(1, EL_COUNT(net->images));
    for (size_t i = 0; i < EL_COUNT(net->images); i++)
        net->images[i] = (float)pixels[i];
    free(pixels);
    for (int32_t i = 0; i < BATCH_LIMIT; i++)
        net->labels[i] = 7 * i % CLASSES;
    return net;
}

static network *network_create(el_shape input, uint64_t seed)
{
    return network_named("convnet", input, seed);
}

static void network_destroy(network *net)
{
    el_model_destroy(net->model);
    el_graph_destroy(net->graph);
    el_backend_destroy(net->backend);
    free(net);
}

static void runner_init_in(runner *run, const network *net, el_execution_mode mode)
{
    el_error err;
    *run = (runner){.net = net, .gradients = zeros(net->graph->flat_count, sizeof(float))};
    el_executor_config config = {.batch_limit = BATCH_LIMIT, .mode = mode};
    assert_ok(el_executor_create(net->model, &config, &run->executor, &err));
}

static void runner_init(runner *run, const network *net)
{
    runner_init_in(run, net, EL_TRAINING);
}

static void runner_deinit(runner *run)
{
    el_executor_destroy(run->executor);
    free(run->gradients);
}

static void take(void *user, const el_yield *yields, size_t count)
{
    runner *run = user;
    for (const el_yield *y = yields; y < yields + count; y++) {
        const el_tensor *parameter = run->net->graph->yields[y->index];
        memcpy(run->gradients + parameter->offset, y->values, parameter->count * sizeof(float));
    }
    run->taken += count;
}

static el_status try_training(runner *run, size_t samples)
{
    el_image_batch batch = {samples, run->net->images, run->net->labels, 0, NULL};
    run->taken = 0;
    return el_executor_train(run->executor, &batch, &(el_yield_sink){take, run}, &run->err);
}

/* Returns the loss. */
static float train(runner *run, size_t samples)
{
    if (try_training(run, samples) != EL_OK) fail_msg("%s", run->err.message);
    assert_int_equal(run->taken, run->net->graph->yield_count);
    return el_executor_scores(run->executor)[EL_SCORE_LOSS];
}

static void assert_same_gradients(const runner *a, const runner *b)
{
    const void *bytes = a->gradients;
    assert_int_equal(memcmp(bytes, b->gradients, a->net->graph->flat_count * sizeof(float)), 0);
}

static reference_tensors tensors_of(const el_graph *graph, size_t index, double *const *activations,
                                    double *flat)
{
    const el_layer *layer = &graph->layers[index];
    const el_tensor *weight = layer->tensors[EL_WEIGHT];
    const el_tensor *bias = layer->tensors[EL_BIAS];
    return (reference_tensors){.input = activations[layer->spec.inputs[0]],
                               .output = activations[index],
                               .weight = weight ? flat + weight->offset : NULL,
                               .bias = bias ? flat + bias->offset : NULL};
}

static el_op_spec spec_of(const el_graph *graph, size_t index, size_t samples)
{
    const el_layer *layer = &graph->layers[index];
    return whole_op(layer->spec.kind, samples, graph->layers[layer->spec.inputs[0]].shape,
                    layer->shape, layer->spec.window, true);
}

/* The loss in double precision. Unless `flat_gradient` is NULL, adds the gradients to it. */
static double reference_network(const network *net, size_t samples, double *flat,
                                double *flat_gradient)
{
    const el_graph *graph = net->graph;
    size_t last = graph->layer_count - 1;
    double *outputs[EL_LAYERS_LIMIT];
    double *gradient[EL_LAYERS_LIMIT];
    for (size_t i = 0; i <= last; i++) {
        outputs[i] = zeros(samples * el_shape_count(graph->layers[i].shape), sizeof(double));
        gradient[i] = zeros(samples * el_shape_count(graph->layers[i].shape), sizeof(double));
    }
    for (size_t i = 0; i < samples * el_shape_count(graph->layers[EL_GRAPH_INPUT].shape); i++)
        outputs[EL_GRAPH_INPUT][i] = net->images[i];
    for (size_t i = 1; i <= last; i++) {
        el_op_spec spec = spec_of(graph, i, samples);
        reference_tensors values = tensors_of(graph, i, outputs, flat);
        reference_run(&spec, &values, NULL);
    }
    double loss = reference_loss(gradient[last], outputs[last], net->labels, samples, CLASSES, 0);
    for (size_t i = last; flat_gradient && i > 0; i--) {
        el_op_spec spec = spec_of(graph, i, samples);
        reference_tensors values = tensors_of(graph, i, outputs, flat);
        reference_tensors gradients = tensors_of(graph, i, gradient, flat_gradient);
        reference_run(&spec, &values, &gradients);
    }
    for (size_t i = 0; i <= last; i++) {
        free(outputs[i]);
        free(gradient[i]);
    }
    return loss;
}

static double *widened_parameters(const network *net)
{
    double *flat = zeros(net->graph->flat_count, sizeof *flat);
    for (size_t i = 0; i < net->graph->flat_count; i++)
        flat[i] = net->model->flat[i];
    return flat;
}

static void gradients_match_the_reference(void **state)
{
    (void)state;
    const el_shape inputs[] = {{1, 28, 28}, {1, 32, 32}, {3, 32, 32}};
    for (size_t i = 0; i < EL_COUNT(inputs); i++) {
        network *net = network_create(inputs[i], i);
        double *flat = widened_parameters(net);
        double *want = zeros(net->graph->flat_count, sizeof *want);
        double want_loss = reference_network(net, 2, flat, want);
        runner run;
        runner_init(&run, net);
        float loss = train(&run, 2);
        assert_close("loss", &loss, &want_loss, 1, 1e-6);
        for (size_t j = 0; j < net->graph->yield_count; j++) {
            const el_tensor *parameter = &net->graph->tensors[j];
            assert_close(parameter->name, run.gradients + parameter->offset,
                         want + parameter->offset, parameter->count, 5e-6);
        }
        runner_deinit(&run);
        free(want);
        free(flat);
        network_destroy(net);
    }
}

/* This leans on the reference's forward pass only. Each tensor moves along a random direction. */
static void gradients_match_finite_differences(void **state)
{
    (void)state;
    const double step = 1e-8;
    network *net = network_create((el_shape){2, 17, 20}, 0);
    runner run;
    runner_init(&run, net);
    train(&run, 2);
    double *flat = widened_parameters(net);
    double loss = reference_network(net, 2, flat, NULL);
    free(flat);
    for (size_t i = 0; i < net->graph->yield_count; i++) {
        const el_tensor *parameter = &net->graph->tensors[i];
        double *direction = random_values(i, parameter->count);
        double *moved = widened_parameters(net);
        double slope = 0;
        for (size_t j = 0; j < parameter->count; j++) {
            moved[parameter->offset + j] += step * direction[j];
            slope += run.gradients[parameter->offset + j] * direction[j];
        }
        double difference = (reference_network(net, 2, moved, NULL) - loss) / step;
        assert_close(parameter->name, &(float){(float)slope}, &difference, 1, 1e-4);
        free(moved);
        free(direction);
    }
    runner_deinit(&run);
    network_destroy(net);
}

static void *train_repeatedly(void *user)
{
    runner *run = user;
    for (int i = 0; i < 10 && run->status == EL_OK; i++)
        run->status = try_training(run, BATCH_LIMIT);
    return NULL;
}

static void two_lanes_at_once_give_the_bits_of_one_alone(void **state)
{
    (void)state;
    network *net = network_create((el_shape){1, 32, 32}, 0);
    runner runs[3];
    for (size_t i = 0; i < EL_COUNT(runs); i++)
        runner_init(&runs[i], net);
    train(&runs[2], BATCH_LIMIT);
    pthread_t threads[2];
    for (size_t i = 0; i < EL_COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, train_repeatedly, &runs[i]), 0);
    for (size_t i = 0; i < EL_COUNT(threads); i++) {
        assert_int_equal(pthread_join(threads[i], NULL), 0);
        assert_int_equal(runs[i].status, EL_OK);
        assert_same_gradients(&runs[i], &runs[2]);
    }
    for (size_t i = 0; i < EL_COUNT(runs); i++)
        runner_deinit(&runs[i]);
    network_destroy(net);
}

static void nans_other_sizes_and_old_weights_leave_no_trace(void **state)
{
    (void)state;
    el_error err;
    network *net = network_create((el_shape){3, 28, 28}, 0);
    runner used;
    runner_init(&used, net);
    net->images[0] = NAN;
    _Static_assert((int)BATCH_LIMIT > (int)EL_EXECUTOR_PLANS, "some plans must make way");
    for (size_t samples = 1; samples <= BATCH_LIMIT; samples++)
        assert_true(isnan(train(&used, samples)));
    net->images[0] = 0;
    for (size_t i = 0; i < net->graph->flat_count; i++)
        net->model->flat[i] *= 2;
    el_model_changed(net->model, true);

    for (size_t samples = BATCH_LIMIT; samples > 0; samples--) {
        runner fresh;
        runner_init(&fresh, net);
        assert_ok(el_executor_prepare(fresh.executor, samples, samples % 2, &err));
        assert_true(train(&used, samples) == train(&fresh, samples));
        assert_same_gradients(&used, &fresh);
        runner_deinit(&fresh);
    }
    runner_deinit(&used);
    network_destroy(net);
}

static void sgd_learns_a_batch_by_heart(void **state)
{
    (void)state;
    el_error err;
    network *net = network_create((el_shape){1, 16, 16}, 0);
    runner run;
    runner_init(&run, net);
    el_optimizer *sgd;
    assert_ok(el_optimizer_create(
        net->model, &(el_optimizer_config){.name = "sgd", .momentum = 0.9}, &sgd, &err));
    float *yields = zeros(net->graph->flat_count, sizeof *yields);
    for (int step = 0; step < 60; step++) {
        train(&run, BATCH_LIMIT);
        for (size_t i = 0; i < net->graph->yield_count; i++) {
            const el_tensor *tensor = net->graph->yields[i];
            memcpy(yields + el_graph_yield_values(net->graph, i), run.gradients + tensor->offset,
                   tensor->count * sizeof *yields);
        }
        assert_ok(el_optimizer_step(sgd, yields, 0.05, &err));
    }
    el_image_batch batch = {BATCH_LIMIT, net->images, net->labels, 0, NULL};
    assert_ok(el_executor_evaluate(run.executor, &batch, &err));
    const float *scores = el_executor_scores(run.executor);
    float loss = scores[EL_SCORE_LOSS];
    assert_true(loss < 0.01F);
    assert_true(scores[EL_SCORE_TOP1] == BATCH_LIMIT);
    assert_true(train(&run, BATCH_LIMIT) == loss);
    free(yields);
    el_optimizer_destroy(sgd);
    runner_deinit(&run);
    network_destroy(net);
}

static void recomputing_gives_the_same_bits(void **state)
{
    (void)state;
    network *net = network_named("densenet121", (el_shape){3, 32, 32}, 0);
    runner keeping;
    runner recomputing;
    runner_init(&keeping, net);
    runner_init_in(&recomputing, net, EL_RECOMPUTING);
    assert_true(train(&keeping, 3) == train(&recomputing, 3));
    assert_same_gradients(&keeping, &recomputing);
    runner_deinit(&keeping);
    runner_deinit(&recomputing);
    network_destroy(net);
}

static void a_label_outside_the_classes_is_refused(void **state)
{
    (void)state;
    network *net = network_create((el_shape){1, 16, 16}, 0);
    runner run;
    runner_init(&run, net);
    net->labels[1] = CLASSES;
    assert_int_equal(try_training(&run, 2), EL_INVALID);
    assert_contains(run.err.message, "the label 10, but the classes are 0 to 9");
    net->labels[1] = -1;
    assert_int_equal(try_training(&run, 2), EL_INVALID);
    runner_deinit(&run);
    network_destroy(net);
}

static void initial_values_are_uniform_and_follow_the_seed_and_name(void **state)
{
    (void)state;
    enum { CONV2_WEIGHT = 2, COUNT = 100 * 50 * 5 * 5 };
    network *net = network_create((el_shape){1, 28, 28}, 5);
    network *other_input = network_create((el_shape){3, 32, 32}, 5);
    network *other_seed = network_create((el_shape){1, 28, 28}, 6);
    const float *values = el_model_values(net->model, &net->graph->tensors[CONV2_WEIGHT]);
    assert_memory_equal(
        values, el_model_values(other_input->model, &other_input->graph->tensors[CONV2_WEIGHT]),
        COUNT * sizeof *values);
    assert_true(values[0] !=
                el_model_values(other_seed->model, &other_seed->graph->tensors[CONV2_WEIGHT])[0]);

    double sum = 0;
    double squares = 0;
    for (size_t i = 0; i < COUNT; i++) {
        double scaled = values[i] * sqrt(50 * 5 * 5);
        assert_true(fabs(scaled) < 1 + 1e-6);
        sum += scaled;
        squares += scaled * scaled;
    }
    assert_true(fabs(sum / COUNT) < 0.01);
    assert_true(fabs(squares / COUNT - 1.0 / 3) < 0.01);
    network_destroy(net);
    network_destroy(other_input);
    network_destroy(other_seed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gradients_match_the_reference),
        cmocka_unit_test(gradients_match_finite_differences),
        cmocka_unit_test(two_lanes_at_once_give_the_bits_of_one_alone),
        cmocka_unit_test(nans_other_sizes_and_old_weights_leave_no_trace),
        cmocka_unit_test(sgd_learns_a_batch_by_heart),
        cmocka_unit_test(recomputing_gives_the_same_bits),
        cmocka_unit_test(a_label_outside_the_classes_is_refused),
        cmocka_unit_test(initial_values_are_uniform_and_follow_the_seed_and_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

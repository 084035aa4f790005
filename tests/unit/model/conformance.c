/* The part of the suite for the layers' operations and the memory that they use. */
#include "conformance.h"

#include <math.h>

#include "bench.h"
#include "common/base/random.h"
#include "reference.h"
#include "support.h"

/* How many values each of an operation's tensors has. */
typedef struct {
    size_t in, out, weights, biases, statistics, addends;
} sizes;

static sizes sizes_of(const el_op_spec *spec)
{
    sizes n = {.in = spec->batch * el_shape_count(spec->input),
               .out = spec->batch * el_shape_count(spec->output)};
    size_t channels = spec->output.channels;
    n.addends = spec->adds ? n.out : 0;
    size_t cells = spec->kind == EL_OP_CONVOLUTION ? spec->window.size * spec->window.size : 1;
    if (spec->kind == EL_OP_BATCH_NORM) n.weights = n.biases = n.statistics = channels;
    if (spec->kind == EL_OP_CONVOLUTION || spec->kind == EL_OP_LINEAR) {
        n.biases = spec->has_bias ? channels : 0;
        n.weights = channels * spec->input.channels / spec->groups * cells;
    }
    return n;
}

/* An operation's tensors and their gradients: random where it reads, and zero where it writes. */
typedef struct {
    reference_tensors values, gradient;
} problem;

static problem pose(bench *b, sizes n, uint64_t key)
{
    return (problem){{.input = random_activations(b, el_random(key, 0), n.in),
                      .addend = random_activations(b, el_random(key, 4), n.addends),
                      .output = keep(b, zeros(n.out, sizeof(double))),
                      .weight = keep(b, random_values(el_random(key, 1), n.weights)),
                      .bias = keep(b, random_values(el_random(key, 2), n.biases)),
                      .mean = keep(b, zeros(n.statistics, sizeof(double))),
                      .variance = keep(b, zeros(n.statistics, sizeof(double)))},
                     {.input = keep(b, zeros(n.in, sizeof(double))),
                      .output = random_activations(b, el_random(key, 3), n.out),
                      .addend = keep(b, zeros(n.addends, sizeof(double))),
                      .more_output = n.addends > 0 && key % 2
                                         ? random_activations(b, el_random(key, 5), n.out)
                                         : NULL,
                      .weight = keep(b, zeros(n.weights, sizeof(double))),
                      .bias = keep(b, zeros(n.biases, sizeof(double)))}};
}

/* What both passes gave, on the host and in plain order. */
typedef struct {
    float *output, *mean, *variance, *to_input, *to_weight, *to_bias, *to_addend;
} answer;

static float *put_input(bench *b, const el_op_spec *spec, const double *values)
{
    if (spec->kind == EL_OP_UNFLATTEN) return put(b, values, sizes_of(spec).in);
    return put_images(b, values, spec->batch, spec->input);
}

static float *get_input(bench *b, const el_op_spec *spec, const float *memory)
{
    if (!memory) return NULL;
    if (spec->kind == EL_OP_UNFLATTEN) return get(b, memory, sizes_of(spec).in);
    return get_images(b, memory, spec->batch, spec->input);
}

static answer solve(bench *b, el_op *op, const el_op_spec *spec, const problem *p, uint64_t version)
{
    el_error err;
    sizes n = sizes_of(spec);
    bool frozen = spec->kind == EL_OP_BATCH_NORM && !spec->needs_weight_gradient;
    el_op_values values = {.input = put_input(b, spec, p->values.input),
                           .addend = spec->adds ? put_input(b, spec, p->values.addend) : NULL,
                           .output = put(b, NULL, n.out),
                           .weight = put(b, p->values.weight, n.weights),
                           .bias = n.biases > 0 ? put(b, p->values.bias, n.biases) : NULL,
                           .key =
                               put_bytes(b, &(uint64_t){REFERENCE_DROPOUT_KEY}, sizeof(uint64_t)),
                           .weights_version = version,
                           .training = !frozen,
                           .mean = put(b, frozen ? p->values.mean : NULL, n.statistics),
                           .variance = put(b, frozen ? p->values.variance : NULL, n.statistics)};
    el_op_gradients gradients = {
        put_images(b, p->gradient.output, spec->batch, spec->output),
        spec->needs_input_gradient ? put(b, NULL, n.in) : NULL,
        put(b, NULL, n.weights),
        put(b, NULL, n.biases),
        p->gradient.more_output ? put_input(b, spec, p->gradient.more_output) : NULL,
        spec->adds ? put(b, NULL, n.out) : NULL};
    assert_ok(b->ops->forward(op, &values, &err));
    float *output = get_images(b, values.output, spec->batch, spec->output);
    el_reads reads = el_backward_reads(spec);
    values.addend = NULL;
    if (!reads.input) values.input = NULL;
    if (!reads.output) values.output = NULL;
    assert_ok(b->ops->backward(op, &values, &gradients, &err));
    return (answer){.output = output,
                    .mean = get(b, values.mean, n.statistics),
                    .variance = get(b, values.variance, n.statistics),
                    .to_input = get_input(b, spec, gradients.input),
                    .to_addend = get_input(b, spec, gradients.addend),
                    .to_weight = get(b, gradients.weight, n.weights),
                    .to_bias = get(b, gradients.bias, n.biases)};
}

/* Runs both passes on fresh random tensors. With `coarse`, the input is full of ties and zeros. */
static void compare_once(bench *b, el_op *op, const el_op_spec *spec, uint64_t version, bool coarse)
{
    sizes n = sizes_of(spec);
    problem want = pose(b, n, version);
    for (size_t i = 0; coarse && i < n.in; i++)
        want.values.input[i] = round(2 * want.values.input[i]);
    for (size_t c = 0; c < n.statistics; c++) {
        want.values.mean[c] = (double)c / 8;
        want.values.variance[c] = (double)(c + 1) / 4;
    }
    reference_run(spec, &want.values, &want.gradient);
    answer got = solve(b, op, spec, &want, version);

    bool multiplies = spec->kind == EL_OP_CONVOLUTION || spec->kind == EL_OP_LINEAR;
    double tolerance = multiplies ? b->subject->product_tolerance : b->subject->tolerance;
    assert_close("output", got.output, want.values.output, n.out, with_rounding(b, tolerance));
    assert_close("mean", got.mean, want.values.mean, n.statistics, tolerance);
    assert_close("variance", got.variance, want.values.variance, n.statistics, tolerance);
    if (spec->adds)
        assert_close("addend gradient", got.to_addend, want.gradient.addend, n.out,
                     with_rounding(b, tolerance));
    if (spec->needs_weight_gradient) {
        assert_close("weight gradient", got.to_weight, want.gradient.weight, n.weights, tolerance);
        assert_close("bias gradient", got.to_bias, want.gradient.bias, n.biases, tolerance);
    } else if (n.weights > 0) {
        assert_true(isnan(got.to_weight[0]));
    }
    if (!spec->needs_input_gradient) return;
    /* It follows from the addend's, which has been rounded already. */
    if (spec->adds) tolerance = with_rounding(b, tolerance);
    assert_close("input gradient", got.to_input, want.gradient.input, n.in,
                 with_rounding(b, tolerance));
}

/* Each operation runs twice, so that it must notice new weights and forget its last batch. */
static void compare(bench *b, const el_op_spec *specs, size_t count)
{
    el_error err;
    for (size_t i = 0; i < count; i++) {
        el_op *op;
        assert_ok(b->ops->op_create(b->lane, &specs[i], &op, &err));
        compare_once(b, op, &specs[i], 1, false);
        compare_once(b, op, &specs[i], 2, true);
        b->ops->op_destroy(op);
    }
}

static void convolution_matches_the_reference(void **state)
{
    const el_op_spec specs[] = {
        whole_op(EL_OP_CONVOLUTION, 3, SHAPE(1, 12, 12), SHAPE(50, 8, 8), WINDOW(5, 1, 0), false),
        whole_op(EL_OP_CONVOLUTION, 2, SHAPE(3, 9, 11), SHAPE(7, 9, 11), WINDOW(3, 1, 1), true),
        whole_op(EL_OP_CONVOLUTION, 2, SHAPE(50, 7, 7), SHAPE(100, 3, 3), WINDOW(5, 1, 0), true),
        whole_op(EL_OP_CONVOLUTION, 5, SHAPE(17, 10, 7), SHAPE(19, 5, 4), WINDOW(3, 2, 1), true),
        whole_op(EL_OP_CONVOLUTION, 1, SHAPE(3, 15, 14), SHAPE(33, 8, 7), WINDOW(7, 2, 3), true),
        whole_op(EL_OP_CONVOLUTION, 3, SHAPE(20, 6, 5), SHAPE(9, 3, 3), WINDOW(1, 2, 0), true),
        whole_op(EL_OP_CONVOLUTION, 2, SHAPE(3, 32, 32), SHAPE(8, 16, 16), WINDOW(1, 2, 0), false),
        whole_op(EL_OP_CONVOLUTION, 1, SHAPE(1, 4, 4), SHAPE(1, 1, 1), WINDOW(4, 3, 0), true),
    };
    compare(*state, specs, EL_COUNT(specs));
}

/* Shapes that a back end may treat in ways of their own: whole and broken tiles and groups of
 * channels, single pixels, windows mostly on padding, batches that go in several parts, and rows
 * of exactly 1 KiB. */
static void special_convolutions_match_the_reference(void **state)
{
    el_op_spec specs[] = {
        whole_op(EL_OP_CONVOLUTION, 2, SHAPE(16, 6, 4), SHAPE(8, 6, 4), WINDOW(3, 1, 1), true),
        whole_op(EL_OP_CONVOLUTION, 13, SHAPE(8, 7, 9), SHAPE(24, 5, 7), WINDOW(3, 1, 0), true),
        whole_op(EL_OP_CONVOLUTION, 1, SHAPE(8, 5, 4), SHAPE(8, 7, 6), WINDOW(3, 1, 2), false),
        whole_op(EL_OP_CONVOLUTION, 3, SHAPE(8, 2, 2), SHAPE(16, 2, 2), WINDOW(3, 1, 1), true),
        whole_op(EL_OP_CONVOLUTION, 3, SHAPE(9, 2, 2), SHAPE(5, 1, 1), WINDOW(3, 2, 1), true),
        whole_op(EL_OP_CONVOLUTION, 2, SHAPE(4, 1, 6), SHAPE(3, 1, 6), WINDOW(5, 1, 2), true),
        whole_op(EL_OP_CONVOLUTION, 3, SHAPE(11, 4, 3), SHAPE(6, 4, 3), WINDOW(1, 1, 0), true),
        whole_op(EL_OP_CONVOLUTION, 7, SHAPE(4, 18, 20), SHAPE(3, 9, 10), WINDOW(3, 2, 1), true),
        whole_op(EL_OP_CONVOLUTION, 2, SHAPE(9, 5, 6), SHAPE(13, 5, 6), WINDOW(3, 1, 1), true),
        whole_op(EL_OP_CONVOLUTION, 7, SHAPE(11, 9, 7), SHAPE(9, 9, 7), WINDOW(5, 1, 2), true),
        whole_op(EL_OP_CONVOLUTION, 2, SHAPE(256, 4, 4), SHAPE(260, 4, 4), WINDOW(1, 1, 0), true),
        whole_op(EL_OP_CONVOLUTION, 3, SHAPE(32, 9, 10), SHAPE(256, 9, 10), WINDOW(1, 1, 0), true),
        whole_op(EL_OP_CONVOLUTION, 3, SHAPE(64, 18, 20), SHAPE(32, 9, 10), WINDOW(2, 2, 0), true),
    };
    specs[3].needs_weight_gradient = specs[3].has_bias = false;
    compare(*state, specs, EL_COUNT(specs));
}

static void groups_and_missing_biases_match_the_reference(void **state)
{
    el_op_spec specs[] = {
        whole_op(EL_OP_CONVOLUTION, 2, SHAPE(6, 7, 5), SHAPE(10, 7, 5), WINDOW(3, 1, 1), true),
        whole_op(EL_OP_CONVOLUTION, 3, SHAPE(19, 8, 8), SHAPE(19, 4, 4), WINDOW(3, 2, 1), true),
        whole_op(EL_OP_CONVOLUTION, 2, SHAPE(64, 3, 3), SHAPE(32, 3, 3), WINDOW(1, 1, 0), true),
        whole_op(EL_OP_CONVOLUTION, 2, SHAPE(32, 1, 1), SHAPE(48, 1, 1), WINDOW(3, 1, 1), true),
        whole_op(EL_OP_LINEAR, 7, SHAPE(37, 1, 1), SHAPE(11, 1, 1), WINDOW(0), true),
    };
    specs[0].groups = specs[2].groups = 2;
    specs[1].groups = 19;
    for (size_t i = 1; i < EL_COUNT(specs); i++)
        specs[i].has_bias = false;
    compare(*state, specs, EL_COUNT(specs));
}

static void frozen_layers_pass_the_gradient_on_and_make_none_of_their_own(void **state)
{
    el_op_spec specs[] = {
        whole_op(EL_OP_CONVOLUTION, 2, SHAPE(3, 9, 11), SHAPE(7, 9, 11), WINDOW(3, 1, 1), true),
        whole_op(EL_OP_LINEAR, 7, SHAPE(37, 1, 1), SHAPE(11, 1, 1), WINDOW(0), true),
        whole_op(EL_OP_BATCH_NORM, 4, SHAPE(19, 5, 3), SHAPE(19, 5, 3), WINDOW(0), true),
    };
    for (size_t i = 0; i < EL_COUNT(specs); i++)
        specs[i].needs_weight_gradient = false;
    compare(*state, specs, EL_COUNT(specs));
}

static void averages_and_dropout_match_the_reference(void **state)
{
    const el_op_spec specs[] = {
        whole_op(EL_OP_AVERAGE_POOL, 2, SHAPE(3, 7, 9), SHAPE(3, 3, 4), WINDOW(2, 2, 0), true),
        whole_op(EL_OP_AVERAGE_POOL, 2, SHAPE(19, 7, 6), SHAPE(19, 4, 3), WINDOW(3, 2, 1), true),
        whole_op(EL_OP_AVERAGE_POOL, 1, SHAPE(2, 8, 8), SHAPE(2, 3, 3), WINDOW(2, 3, 0), true),
        whole_op(EL_OP_GLOBAL_POOL, 3, SHAPE(21, 5, 2), SHAPE(21, 1, 1), WINDOW(0), true),
        whole_op(EL_OP_GLOBAL_POOL, 3, SHAPE(24, 3, 2), SHAPE(24, 1, 1), WINDOW(0), true),
        whole_op(EL_OP_DROPOUT, 2, SHAPE(16, 2, 3), SHAPE(16, 2, 3), WINDOW(0), true),
        whole_op(EL_OP_DROPOUT, 3, SHAPE(5, 7, 3), SHAPE(5, 7, 3), WINDOW(0), true),
    };
    compare(*state, specs, EL_COUNT(specs));
}

static void channels_are_placed_sliced_and_added(void **state)
{
    enum { BATCH = 2, PIXELS = 6, WHOLE = 7 * PIXELS, PART = 3 * PIXELS, START = 2 * PIXELS };
    bench *b = *state;
    el_error err;
    const el_channel_range range = {BATCH, {7, 2, 3}, 2, 3};
    const el_shape part_shape = {3, 2, 3};
    double *whole = random_activations(b, 1, BATCH * WHOLE);
    double *part = random_activations(b, 2, BATCH * PART);
    float *memory = put_images(b, whole, BATCH, range.whole);
    float *slice = put(b, NULL, BATCH * PART);
    float *sum = put(b, NULL, BATCH * PART);
    assert_ok(b->ops->copy_channels(b->lane, slice, memory, &range, false, &err));
    assert_ok(b->ops->add(b->lane, sum, slice, put_images(b, part, BATCH, part_shape), BATCH * PART,
                          &err));
    assert_ok(b->ops->copy_channels(b->lane, memory, sum, &range, true, &err));
    for (size_t i = 0; i < BATCH * PART; i++)
        whole[i / PART * WHOLE + START + i % PART] += part[i];
    assert_close("whole", get_images(b, memory, BATCH, range.whole), whole, BATCH * WHOLE,
                 with_rounding(b, 1e-7));
}

static void max_pool_matches_the_reference(void **state)
{
    const el_op_spec specs[] = {
        whole_op(EL_OP_MAX_POOL, 3, SHAPE(50, 8, 8), SHAPE(50, 4, 4), WINDOW(2, 2, 0), true),
        whole_op(EL_OP_MAX_POOL, 2, SHAPE(3, 7, 9), SHAPE(3, 3, 4), WINDOW(2, 2, 0), true),
        whole_op(EL_OP_MAX_POOL, 2, SHAPE(19, 7, 6), SHAPE(19, 4, 3), WINDOW(3, 2, 1), true),
        whole_op(EL_OP_MAX_POOL, 2, SHAPE(16, 9, 8), SHAPE(16, 5, 4), WINDOW(3, 2, 1), true),
        whole_op(EL_OP_MAX_POOL, 1, SHAPE(1, 5, 5), SHAPE(1, 3, 3), WINDOW(3, 1, 0), false),
    };
    compare(*state, specs, EL_COUNT(specs));
}

static void linear_matches_the_reference(void **state)
{
    const el_op_spec specs[] = {
        whole_op(EL_OP_LINEAR, 32, SHAPE(700, 1, 1), SHAPE(300, 1, 1), WINDOW(0), true),
        whole_op(EL_OP_LINEAR, 7, SHAPE(37, 1, 1), SHAPE(11, 1, 1), WINDOW(0), true),
        whole_op(EL_OP_LINEAR, 1, SHAPE(300, 1, 1), SHAPE(10, 1, 1), WINDOW(0), true),
        whole_op(EL_OP_LINEAR, 3, SHAPE(1, 1, 1), SHAPE(1, 1, 1), WINDOW(0), false),
    };
    compare(*state, specs, EL_COUNT(specs));
}

static void relu_and_flattening_match_the_reference(void **state)
{
    const el_op_spec specs[] = {
        whole_op(EL_OP_RELU, 3, SHAPE(5, 7, 3), SHAPE(5, 7, 3), WINDOW(0), true),
        whole_op(EL_OP_RELU, 1, SHAPE(1, 1, 1), SHAPE(1, 1, 1), WINDOW(0), false),
        whole_op(EL_OP_FLATTEN, 3, SHAPE(5, 7, 3), SHAPE(105, 1, 1), WINDOW(0), true),
        whole_op(EL_OP_FLATTEN, 2, SHAPE(1, 4, 3), SHAPE(12, 1, 1), WINDOW(0), false),
        whole_op(EL_OP_UNFLATTEN, 3, SHAPE(105, 1, 1), SHAPE(5, 7, 3), WINDOW(0), true),
    };
    compare(*state, specs, EL_COUNT(specs));
}

static void batch_norm_matches_the_reference(void **state)
{
    const el_op_spec specs[] = {
        whole_op(EL_OP_BATCH_NORM, 4, SHAPE(19, 5, 3), SHAPE(19, 5, 3), WINDOW(0), true),
        whole_op(EL_OP_BATCH_NORM, 1, SHAPE(3, 7, 7), SHAPE(3, 7, 7), WINDOW(0), false),
        whole_op(EL_OP_BATCH_NORM, 9, SHAPE(64, 1, 1), SHAPE(64, 1, 1), WINDOW(0), true),
    };
    compare(*state, specs, EL_COUNT(specs));
}

/* Every combination, with channels that fill vectors and with some that do not. */
static void batch_norm_with_its_addition_and_relu_matches_the_reference(void **state)
{
    for (size_t bits = 0; bits < 16; bits++) {
        el_shape shape = {bits & 1 ? 16 : 11, 5, 3};
        el_op_spec spec = whole_op(EL_OP_BATCH_NORM, 4, shape, shape, WINDOW(0), bits & 2);
        spec.rectifies = true;
        spec.adds = bits & 4;
        spec.needs_weight_gradient = bits & 8;
        compare(*state, &spec, 1);
    }
}

/* With so many pixels a GPU sums in several stages. The reference's backward pass would be too slow
 * for them, but these sums are simple. */
static void batch_norm_sums_many_pixels_around_a_large_mean(void **state)
{
    enum { CHANNELS = 8, PIXELS = 100 * 90, COUNT = CHANNELS * PIXELS };
    bench *b = *state;
    el_error err;
    el_shape shape = {CHANNELS, 100, 90};
    const el_op_spec spec = whole_op(EL_OP_BATCH_NORM, 1, shape, shape, WINDOW(0), false);
    problem p = pose(b, sizes_of(&spec), 1);
    for (size_t i = 0; i < COUNT; i++) {
        p.values.input[i] = 200 + round(3 * p.values.input[i]);
        p.values.mean[i / PIXELS] += p.values.input[i] / PIXELS;
        p.gradient.bias[i / PIXELS] += p.gradient.output[i];
    }
    for (size_t i = 0; i < COUNT; i++)
        p.values.variance[i / PIXELS] +=
            pow(p.values.input[i] - p.values.mean[i / PIXELS], 2) / (PIXELS - 1);
    el_op *op;
    assert_ok(b->ops->op_create(b->lane, &spec, &op, &err));
    answer got = solve(b, op, &spec, &p, 1);
    b->ops->op_destroy(op);
    assert_close("mean", got.mean, p.values.mean, CHANNELS, b->subject->tolerance);
    assert_close("variance", got.variance, p.values.variance, CHANNELS, b->subject->tolerance);
    assert_close("bias gradient", got.to_bias, p.gradient.bias, CHANNELS, b->subject->tolerance);
}

static void batch_norm_evaluates_but_cannot_train_on_one_value(void **state)
{
    enum { CHANNELS = 5 };
    bench *b = *state;
    el_error err;
    const el_op_spec spec = whole_op(EL_OP_BATCH_NORM, 1, SHAPE(CHANNELS, 1, 1),
                                     SHAPE(CHANNELS, 1, 1), WINDOW(0), false);
    reference_tensors want = pose(b, sizes_of(&spec), 1).values;
    for (size_t c = 0; c < CHANNELS; c++) {
        want.mean[c] = (double)c - 2;
        want.variance[c] = (double)c / 1024;
    }
    reference_run(&spec, &want, NULL);
    el_op_values values = {.input = put_input(b, &spec, want.input),
                           .output = put(b, NULL, CHANNELS),
                           .weight = put(b, want.weight, CHANNELS),
                           .bias = put(b, want.bias, CHANNELS),
                           .weights_version = 1,
                           .mean = put(b, want.mean, CHANNELS),
                           .variance = put(b, want.variance, CHANNELS)};
    el_op *op;
    assert_ok(b->ops->op_create(b->lane, &spec, &op, &err));
    assert_ok(b->ops->forward(op, &values, &err));
    assert_close("output", get_input(b, &spec, values.output), want.output, CHANNELS,
                 with_rounding(b, b->subject->tolerance));
    values.training = true;
    assert_int_equal(b->ops->forward(op, &values, &err), EL_INVALID);
    assert_close("mean", get(b, values.mean, CHANNELS), want.mean, CHANNELS, 0);
    assert_close("variance", get(b, values.variance, CHANNELS), want.variance, CHANNELS, 0);
    b->ops->op_destroy(op);
}

/* At the sizes of real training, where a GPU splits its sums among many blocks. */
static void a_new_operation_repeats_the_bits(void **state)
{
    bench *b = *state;
    el_error err;
    const el_op_spec specs[] = {
        whole_op(EL_OP_CONVOLUTION, 32, SHAPE(1, 32, 32), SHAPE(50, 28, 28), WINDOW(5, 1, 0), true),
        whole_op(EL_OP_CONVOLUTION, 32, SHAPE(32, 14, 14), SHAPE(32, 14, 14), WINDOW(3, 1, 1),
                 true),
        whole_op(EL_OP_MAX_POOL, 32, SHAPE(16, 28, 28), SHAPE(16, 14, 14), WINDOW(3, 2, 1), true),
        whole_op(EL_OP_BATCH_NORM, 32, SHAPE(16, 28, 28), SHAPE(16, 28, 28), WINDOW(0), true),
        whole_op(EL_OP_LINEAR, 32, SHAPE(2500, 1, 1), SHAPE(300, 1, 1), WINDOW(0), true),
    };
    for (const el_op_spec *spec = specs; spec < specs + EL_COUNT(specs); spec++) {
        sizes n = sizes_of(spec);
        problem p = pose(b, n, 1);
        answer runs[3];
        for (answer *run = runs; run < runs + EL_COUNT(runs); run++) {
            el_op *op;
            assert_ok(b->ops->op_create(b->lane, spec, &op, &err));
            *run = solve(b, op, spec, &p, 1);
            b->ops->op_destroy(op);
            assert_memory_equal(run->output, runs->output, n.out * sizeof(float));
            assert_memory_equal(run->variance, runs->variance, n.statistics * sizeof(float));
            assert_memory_equal(run->to_input, runs->to_input, n.in * sizeof(float));
            assert_memory_equal(run->to_weight, runs->to_weight, n.weights * sizeof(float));
            assert_memory_equal(run->to_bias, runs->to_bias, n.biases * sizeof(float));
        }
    }
}

/* The same host and back-end buffers are used again at once, with more than any queue holds. */
static void uploads_and_copies_keep_their_order(void **state)
{
    enum { COUNT = 700001, ROUNDS = 6 };
    bench *b = *state;
    el_error err;
    float *host = keep(b, zeros(COUNT, sizeof *host));
    float *landing = put(b, NULL, COUNT);
    float *copies = put(b, NULL, (size_t)ROUNDS * COUNT);
    for (size_t round = 0; round < ROUNDS; round++) {
        for (size_t i = 0; i < COUNT; i++)
            host[i] = (float)(round * COUNT + i);
        assert_ok(b->ops->upload(b->lane, landing, host, COUNT * sizeof *host, &err));
        assert_ok(
            b->ops->copy(b->lane, copies + round * COUNT, landing, COUNT * sizeof *host, &err));
    }
    const float *all = get(b, copies, (size_t)ROUNDS * COUNT);
    for (size_t i = 0; i < (size_t)ROUNDS * COUNT; i++)
        if (all[i] != (float)i) fail_msg("value %zu is %g", i, all[i]);
}

static void new_memory_is_zero(void **state)
{
    bench *b = *state;
    el_error err;
    float *memory;
    assert_ok(el_backend_allocate_floats(b->backend, 1001, &memory, &err));
    assert_close("memory", get(b, memory, 1001), keep(b, zeros(1001, sizeof(double))), 1001, 0);
    b->ops->release(b->backend, memory);
}

static void a_nan_passes_through_relu_and_pooling(void **state)
{
    enum { CHANNELS = 37, COUNT = 4 * CHANNELS };
    bench *b = *state;
    el_error err;
    const el_op_spec specs[] = {
        whole_op(EL_OP_RELU, 1, SHAPE(CHANNELS, 2, 2), SHAPE(CHANNELS, 2, 2), WINDOW(0), false),
        whole_op(EL_OP_MAX_POOL, 1, SHAPE(CHANNELS, 2, 2), SHAPE(CHANNELS, 1, 1), WINDOW(2, 2, 0),
                 false),
    };
    double *input = keep(b, random_values(1, COUNT));
    for (size_t channel = 0; channel < CHANNELS; channel++)
        input[4 * channel + channel % 4] = NAN;
    for (size_t i = 0; i < EL_COUNT(specs); i++) {
        size_t count = el_shape_count(specs[i].output);
        el_op_values values = {.input = put_images(b, input, 1, specs[i].input),
                               .output = put(b, keep(b, random_values(2, count)), count),
                               .weights_version = 1};
        el_op *op;
        assert_ok(b->ops->op_create(b->lane, &specs[i], &op, &err));
        assert_ok(b->ops->forward(op, &values, &err));
        const float *output = get_images(b, values.output, 1, specs[i].output);
        size_t nans = 0;
        for (size_t j = 0; j < count; j++)
            nans += isnan(output[j]) != 0;
        assert_int_equal(nans, CHANNELS);
        b->ops->op_destroy(op);
    }
}

/* Rounded as if it were a number, a NaN whose fraction is all ones would become a zero. */
static void a_nan_survives_the_rounding_of_operands(void **state)
{
    bench *b = *state;
    el_error err;
    const el_op_spec spec =
        whole_op(EL_OP_LINEAR, 1, SHAPE(1, 1, 1), SHAPE(1, 1, 1), WINDOW(0), false);
    el_op_values values = {.input = put_input(b, &spec, &(double){1}),
                           .output = put(b, &(double){0}, 1),
                           .weight = put_bytes(b, &(uint32_t){0x7fffffff}, sizeof(float)),
                           .bias = put(b, &(double){0}, 1),
                           .weights_version = 1};
    el_op *op;
    assert_ok(b->ops->op_create(b->lane, &spec, &op, &err));
    assert_ok(b->ops->forward(op, &values, &err));
    assert_true(isnan(*get_input(b, &spec, values.output)));
    b->ops->op_destroy(op);
}

int run_conformance_suite(conformance_subject subject)
{
    const struct CMUnitTest tests[] = {
        bench_test(convolution_matches_the_reference),
        bench_test(special_convolutions_match_the_reference),
        bench_test(groups_and_missing_biases_match_the_reference),
        bench_test(frozen_layers_pass_the_gradient_on_and_make_none_of_their_own),
        bench_test(averages_and_dropout_match_the_reference),
        bench_test(channels_are_placed_sliced_and_added),
        bench_test(max_pool_matches_the_reference),
        bench_test(linear_matches_the_reference),
        bench_test(relu_and_flattening_match_the_reference),
        bench_test(batch_norm_matches_the_reference),
        bench_test(batch_norm_with_its_addition_and_relu_matches_the_reference),
        bench_test(batch_norm_sums_many_pixels_around_a_large_mean),
        bench_test(batch_norm_evaluates_but_cannot_train_on_one_value),
        bench_test(a_new_operation_repeats_the_bits),
        bench_test(uploads_and_copies_keep_their_order),
        bench_test(new_memory_is_zero),
        bench_test(a_nan_passes_through_relu_and_pooling),
        bench_test(a_nan_survives_the_rounding_of_operands),
    };
    int failures = cmocka_run_group_tests_name(subject.backend->numerics, tests, NULL, NULL);
    return failures + run_loss_and_update_tests(subject);
}

#include <float.h>

#include "common/base/log.h"
#include "common/base/text.h"
#include "conformance.h"
#include "support.h"
#include "trainer/backend/cpu/cpu.h"

/* The conformance suite has shapes for each of these ways. */
static void each_convolution_gets_the_way_that_suits_it(void **state)
{
    const struct {
        size_t in, side;
        el_window window;
        size_t groups;
        const char *kernels;
    } cases[] = {{16, 8, {3, 1, 1}, 1, "Winograd"}, {16, 1, {3, 1, 1}, 1, "patches"},
                 {4, 8, {3, 1, 1}, 1, "patches"},   {3, 8, {3, 1, 1}, 1, "oneDNN"},
                 {9, 8, {5, 1, 2}, 1, "Winograd"},  {16, 8, {3, 2, 1}, 1, "patches"},
                 {16, 8, {1, 1, 0}, 1, "sgemm"},    {16, 8, {3, 1, 1}, 2, "oneDNN"},
                 {3, 8, {1, 2, 0}, 1, "patches"}};
    el_backend *backend = *state;
    el_error err;
    el_lane *lane;
    assert_ok(backend->ops->lane_create(backend, 0, &lane, &err));
    for (size_t i = 0; i < EL_COUNT(cases); i++) {
        size_t side = cases[i].side;
        size_t out = side / cases[i].window.stride;
        el_op_spec spec = whole_op(EL_OP_CONVOLUTION, 32, SHAPE(cases[i].in, side, side),
                                   SHAPE(32, out, out), cases[i].window, true);
        spec.groups = cases[i].groups;
        el_op *op;
        assert_ok(backend->ops->op_create(lane, &spec, &op, &err));
        const char *kernels = backend->ops->op_kernels(op);
        if (!el_starts_with(kernels, cases[i].kernels) || strstr(kernels, "ref"))
            fail_msg("the kernels of case %zu are %s", i, kernels);
        backend->ops->op_destroy(op);
    }
    backend->ops->lane_destroy(lane);
}

static void bf16_uses_its_instructions_where_there_are_any(void **state)
{
    el_backend *backend = *state;
    el_error err;
    el_lane *lane;
    assert_ok(backend->ops->lane_create(backend, 0, &lane, &err));
    const size_t channels[] = {1, 3, 50, 64};
    for (size_t i = 0; i < EL_COUNT(channels); i++) {
        el_op_spec spec = whole_op(EL_OP_CONVOLUTION, 32, SHAPE(channels[i], 8, 8), SHAPE(32, 8, 8),
                                   WINDOW(3, 1, 1), true);
        el_op *op;
        assert_ok(backend->ops->op_create(lane, &spec, &op, &err));
        const char *kernels = backend->ops->op_kernels(op);
        if (el_starts_with(kernels, "oneDNN in bf16") != el_cpu_has_bf16() ||
            strstr(kernels, "ref"))
            fail_msg("the kernels for %zu channels are %s", channels[i], kernels);
        backend->ops->op_destroy(op);
    }
    backend->ops->lane_destroy(lane);
}

static void denormals_are_flushed_within_a_call_only(void **state)
{
#ifndef __x86_64__
    skip();
#endif
    el_backend *backend = *state;
    el_error err;
    el_lane *lane;
    assert_ok(backend->ops->lane_create(backend, 0, &lane, &err));
    const el_op_spec spec =
        whole_op(EL_OP_LINEAR, 1, SHAPE(1, 1, 1), SHAPE(1, 1, 1), WINDOW(0), false);
    float output = 1;
    const el_op_values values = {.input = &(float){FLT_MIN},
                                 .output = &output,
                                 .weight = &(float){0.5F},
                                 .bias = &(float){0},
                                 .weights_version = 1};
    el_op *op;
    assert_ok(backend->ops->op_create(lane, &spec, &op, &err));
    assert_ok(backend->ops->forward(op, &values, &err));
    backend->ops->op_destroy(op);
    backend->ops->lane_destroy(lane);
    assert_true(output == 0);
    volatile float smallest_normal = FLT_MIN;
    assert_true(smallest_normal / 2 > 0);
}

static void numerics_name_the_library_and_the_instruction_set(void **state)
{
    const el_backend *backend = *state;
    assert_contains(backend->numerics, "oneDNN ");
    assert_contains(backend->numerics, ", ");
    assert_null(strstr(backend->numerics, "unknown"));
}

int main(void)
{
    el_error err;
    el_backend *backend;
    if (el_cpu_create(EL_FP32, &backend, &err) != EL_OK) return el_report_error(&err);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(each_convolution_gets_the_way_that_suits_it, backend),
        cmocka_unit_test_prestate(denormals_are_flushed_within_a_call_only, backend),
        cmocka_unit_test_prestate(numerics_name_the_library_and_the_instruction_set, backend),
    };
    int failures = run_conformance_suite((conformance_subject){backend, 3e-6, 3e-6});
    failures += cmocka_run_group_tests(tests, NULL, NULL);
    el_backend_destroy(backend);

    /* Without the instructions, bf16 is fp32. */
    if (el_cpu_create(EL_BF16, &backend, &err) != EL_OK) return el_report_error(&err);
    double product_tolerance = el_cpu_has_bf16() ? 1.5e-2 : 3e-6;
    failures += run_conformance_suite((conformance_subject){backend, 3e-6, product_tolerance});
    const struct CMUnitTest bf16_tests[] = {
        cmocka_unit_test_prestate(bf16_uses_its_instructions_where_there_are_any, backend),
    };
    failures += cmocka_run_group_tests(bf16_tests, NULL, NULL);
    el_backend_destroy(backend);
    return failures;
}

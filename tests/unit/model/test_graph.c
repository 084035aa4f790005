#include "support.h"
#include "trainer/model/compiled_graph.h"
#include "trainer/model/networks.h"

static void a_network_that_cannot_be_built_says_why(void **state)
{
    (void)state;
    const struct {
        const char *name;
        el_shape input;
        size_t classes;
        const char *message;
    } cases[] = {
        {"lenet", {1, 28, 28}, 10, "no network named \"lenet\"; the choices are: convnet"},
        {"convnet", {1, 12, 12}, 10, "layer conv2: its 5x5 window does not fit its input of 4x4"},
        {"simple_dla", {3, 16, 16}, 10, "layer pool: its 4x4 window does not fit"},
        {"densenet121", {3, 8, 8}, 10, "layer features.transition2.pool"},
        {"convnet", {1, 28, 28}, 0, "layer fc2: its output of 0x1x1"},
        {"convnet", {0, 28, 28}, 10, "an input of 0x28x28"},
        {"convnet", {SIZE_MAX, SIZE_MAX, 1}, 10, "must hold between 1 and"},
        {"convnet", {3, 2000, 2000}, 10, "layer fc1: its weight"},
    };
    for (size_t i = 0; i < EL_COUNT(cases); i++) {
        el_error err;
        el_graph *graph;
        assert_int_equal(
            el_network_build(cases[i].name, cases[i].input, cases[i].classes, &graph, &err),
            EL_INVALID);
        assert_contains(err.message, cases[i].message);
    }
}

static el_graph *build(const char *name, const char *const *patterns)
{
    el_error err;
    el_graph *graph;
    assert_ok(el_network_build(name, (el_shape){3, 224, 224}, 10, &graph, &err));
    for (; patterns && *patterns; patterns++)
        assert_ok(el_graph_freeze(graph, *patterns, &err));
    assert_ok(el_graph_finish(graph, &err));
    return graph;
}

/* Also checks that no two buffers that are alive together overlap, and that little room is wasted.
 */
static size_t planned_floats(const el_graph *graph, el_execution_mode mode)
{
    el_error err;
    el_compiled_graph compiled;
    assert_ok(el_compiled_graph_init(&compiled, graph, mode, 8, sizeof(float), &err));
    const el_activation_buffer *end = compiled.buffers + compiled.buffer_count;
    size_t peak = 0;
    for (const el_activation_buffer *a = compiled.buffers + 1; a < end; a++) {
        size_t alive = 0;
        for (const el_activation_buffer *b = compiled.buffers + 1; b < end; b++) {
            if (b->first > a->first || b->last < a->first) continue;
            alive += b->count;
            assert_true(a == b || a->offset + a->count <= b->offset ||
                        b->offset + b->count <= a->offset);
        }
        peak = EL_MAX(peak, alive);
    }
    size_t floats = compiled.floats;
    assert_in_range(floats, peak, peak + peak / 3);
    el_compiled_graph_deinit(&compiled);
    return floats;
}

static void activations_share_their_memory(void **state)
{
    (void)state;
    for (size_t i = 1; el_network_name(i); i++) {
        el_graph *graph = build(el_network_name(i), NULL);
        size_t all_outputs = 0;
        for (size_t j = 0; j < graph->layer_count; j++)
            all_outputs += 8 * el_shape_count(graph->layers[j].shape);
        size_t training = planned_floats(graph, EL_TRAINING);
        assert_true(training < all_outputs);
        assert_true(planned_floats(graph, EL_EVALUATING) < training / 2);
        assert_true(planned_floats(graph, EL_RECOMPUTING) < training);
        el_graph_destroy(graph);
    }
}

static void a_frozen_backbone_has_no_backward_pass_and_yields_nothing(void **state)
{
    (void)state;
    el_error err;
    el_graph *graph = build("resnet50", (const char *[]){"*", "!fc", NULL});
    assert_int_equal(graph->yield_count, 2);
    assert_string_equal(graph->yields[0]->name, "fc.weight");
    assert_int_equal(planned_floats(graph, EL_TRAINING), planned_floats(graph, EL_EVALUATING));
    el_compiled_graph compiled;
    assert_ok(el_compiled_graph_init(&compiled, graph, EL_TRAINING, 1, sizeof(float), &err));
    size_t backward = 0;
    for (size_t i = 0; i < compiled.instruction_count; i++)
        backward += compiled.instructions[i].kind == EL_DO_BACKWARD;
    assert_int_equal(backward, 1);
    el_compiled_graph_deinit(&compiled);
    el_graph_destroy(graph);
}

static void a_pattern_names_a_module_but_not_its_namesakes(void **state)
{
    (void)state;
    el_error err;
    el_graph *graph =
        build("resnet101", (const char *[]){"*", "!layer3.1", "layer3.1.bn[12]", NULL});
    assert_int_equal(graph->gradient_count, 5);
    assert_int_equal(graph->yield_count, 7);
    assert_string_equal(graph->yields[6]->name, "layer3.1.bn3.running_var");
    assert_int_equal(el_graph_freeze(graph, "!fc.weight", &err), EL_INVALID);
    assert_contains(err.message, "\"!fc.weight\" names no layer");
    el_graph_destroy(graph);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_network_that_cannot_be_built_says_why),
        cmocka_unit_test(activations_share_their_memory),
        cmocka_unit_test(a_frozen_backbone_has_no_backward_pass_and_yields_nothing),
        cmocka_unit_test(a_pattern_names_a_module_but_not_its_namesakes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

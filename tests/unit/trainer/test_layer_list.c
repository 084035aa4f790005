#include "support.h"

#include "trainer/job/network.h"

enum { CLASSES = 5 };

/* `text` has single quotes for double ones. */
static el_status build(const char *text, el_graph **out, el_error *err)
{
    char *json = strdup(text);
    assert_non_null(json);
    for (char *quote; (quote = strchr(json, '\''));)
        *quote = '"';
    el_job_file job = {.model.layers = json_loads(json, 0, NULL)};
    assert_non_null(job.model.layers);
    el_status status = el_job_file_network(&job, (el_shape){4, 8, 6}, CLASSES, out, err);
    json_decref(job.model.layers);
    free(json);
    return status;
}

static void unnamed_layers_are_numbered_as_in_a_sequential(void **state)
{
    (void)state;
    el_error err;
    el_graph *graph;
    assert_ok(build("[{'op': 'max_pool', 'size': 2}, {'op': 'flatten'}, {'op': 'linear'}]", &graph,
                    &err));
    assert_string_equal(graph->tensors[0].name, "2.weight");
    assert_int_equal(graph->tensors[0].count, CLASSES * 4 * 4 * 3);
    assert_string_equal(graph->tensors[1].name, "2.bias");
    el_graph_destroy(graph);
}

static void a_mistake_names_its_layer(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"[]", "it is empty"},
        {"['relu']", "item 1: layer 0: expected an object with \"op\""},
        {"[{'op': 'batchnorm'}]", "did you mean \"batch_norm\"?"},
        {"[{'op': 'conv', 'name': 'c', 'size': 3}]", "layer c: conv needs \"channels\""},
        {"[{'op': 'avg_pool'}]", "avg_pool needs \"size\""},
        {"[{'op': 'max_pool', 'kernel_size': 2}]",
         "max_pool has name, input, size, stride, padding"},
        {"[{'op': 'dropout', 'p': 1}]", "p: expected a number from 0 to 0.999"},
        {"[{'op': 'relu', 'name': 'a/b'}]", "expected a name of letters"},
        {"[{'op': 'relu', 'name': 'input'}]", "an earlier layer has the same name"},
        {"[{'op': 'relu', 'input': 'inptu'}]", "did you mean \"input\"?"},
        {"[{'op': 'relu', 'name': 'a', 'input': 'a'}]", "no earlier layer is named \"a\""},
        {"[{'op': 'add', 'inputs': ['input']}]", "a list of 2 to 64 names"},
        {"[{'op': 'max_pool', 'size': 2, 'padding': 2}]", "a padding of 2"},
        {"[{'op': 'conv', 'channels': 6, 'size': 1, 'groups': 3}]",
         "3 groups must divide both its input's 4"},
        {"[{'op': 'conv', 'channels': 3, 'size': 1}, {'op': 'add', 'name': 'sum', 'inputs': ['0', "
         "'input']}]",
         "item 2: layer sum: its inputs must have the same shape, but the first is 3x8x6 and "
         "number 2 is 4x8x6"},
        {"[{'op': 'max_pool', 'size': 2}, {'op': 'concat', 'inputs': ['0', 'input']}]",
         "the same height and width"},
        {"[{'op': 'linear', 'name': 'fc'}]",
         "layer fc: its input of 4x8x6 must be flattened first"},
        {"[{'op': 'relu'}]", "layer 0: the last layer must give one value a class, not 4x8x6"},
        {"[{'op': 'global_avg_pool'}]", "each of the 5 classes, not 4"},
        {"[{'op': 'relu'}, {'op': 'flatten', 'input': 'input'}]",
         "layer 0: no later layer reads it"},
    };
    for (size_t i = 0; i < EL_COUNT(cases); i++) {
        el_error err;
        el_graph *graph;
        assert_int_equal(build(cases[i][0], &graph, &err), EL_INVALID);
        assert_contains(err.message, "model.layers: ");
        assert_contains(err.message, cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unnamed_layers_are_numbered_as_in_a_sequential),
        cmocka_unit_test(a_mistake_names_its_layer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "trainer/job/network.h"

#include "common/base/text.h"
#include "trainer/job/field.h"
#include "trainer/job/layer_list.h"
#include "trainer/model/networks.h"

static el_status under_key(const char *key, el_status status, el_error *err)
{
    if (status != EL_OK) el_error_prefix(err, "%s", key);
    return status;
}

static el_status build_own(const el_job_file *job, el_shape input, size_t classes, el_graph **graph,
                           el_error *err)
{
    for (size_t i = 0; el_network_name(i); i++)
        if (el_same(el_network_name(i), job->model.name))
            return el_fail(err, EL_INVALID,
                           "model.name chooses the built-in %s, so give only one of the two",
                           job->model.name);
    EL_TRY(el_graph_create(input, graph, err));
    EL_TRY(el_layer_list_read(job->model.layers, classes, *graph, err));
    EL_TRY(el_graph_finish(*graph, err));
    if (el_graph_classes(*graph) == classes) return EL_OK;
    return el_fail(
        err, EL_INVALID,
        "layer %s: as the last layer it must give a value for each of the %zu classes, not %zu",
        (*graph)->layers[(*graph)->layer_count - 1].spec.name, classes, el_graph_classes(*graph));
}

static el_status freeze(el_graph *graph, const json_t *patterns, el_error *err)
{
    for (size_t i = 0; i < json_array_size(patterns); i++) {
        const json_t *pattern = json_array_get(patterns, i);
        if (!json_is_string(pattern))
            return el_field_expected("a layer's name or a pattern, in quotes", pattern, err);
        EL_TRY(el_graph_freeze(graph, json_string_value(pattern), err));
    }
    return EL_OK;
}

/* May leave a graph even if it fails. */
static el_status build(const el_job_file *job, el_shape input, size_t classes, el_graph **graph,
                       el_error *err)
{
    if (job->model.layers)
        EL_TRY(under_key("model.layers", build_own(job, input, classes, graph, err), err));
    else
        EL_TRY(under_key("model.name",
                         el_network_build(job->model.name, input, classes, graph, err), err));
    EL_TRY(under_key("model.freeze", freeze(*graph, job->model.freeze, err), err));
    if (job->model.head_std > 0) el_graph_start_head(*graph, job->model.head_std);
    return el_graph_finish(*graph, err);
}

el_status el_job_file_network(const el_job_file *job, el_shape input, size_t classes,
                              el_graph **out, el_error *err)
{
    el_graph *graph = NULL;
    el_status status = build(job, input, classes, &graph, err);
    if (status == EL_OK)
        *out = graph;
    else
        el_graph_destroy(graph);
    return status;
}

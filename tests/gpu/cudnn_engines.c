/* Usage: cudnn_engines [--describe | CARD.json [--all]]
 *
 * Lists, as CSV, the first engines that suit each convolution of ResNet-50 at 224, and times them
 * on GPU 0. Given a card's description, as --describe prints it, it plans for that card, times
 * nothing, and needs no driver. With --all it lists the one engine that we take, for every built-in
 * network and some odd shapes, at each precision. It fails if a convolution has none. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "trainer/backend/cuda/engines.h"
#include "trainer/model/networks.h"

enum { BATCH = 256, ENGINES_LISTED = 4, REPEATS = 10, DESCRIPTION_BYTES = 1 << 16 };

typedef struct {
    el_dnn_target target;
    cudaStream_t stream;
    void *tensors[EL_DNN_TENSORS];
    el_op_spec specs[EL_LAYERS_LIMIT];
    size_t count;
} survey;

/* The runtime, unlike the driver's library, loads on a machine without a GPU. */
static el_status check(cudaError_t result, const char *doing, el_error *err)
{
    if (result == cudaSuccess) return EL_OK;
    return el_fail(err, EL_DEVICE_LOST, "the GPU failed while %s: %s", doing,
                   cudaGetErrorString(result));
}

static el_status run(const survey *s, const el_dnn_plan *plan, void *workspace, int times,
                     el_error *err)
{
    for (int i = 0; i < times; i++)
        EL_TRY(el_dnn_plan_run(plan, s->target.handle, (const void *const *)s->tensors, workspace,
                               err));
    return check(cudaStreamSynchronize(s->stream), "computing", err);
}

static el_status time_plan(const survey *s, const el_dnn_plan *plan, char out[32], el_error *err)
{
    void *workspace;
    EL_TRY(check(cudaMalloc(&workspace, plan->workspace_bytes + 1), "allocating", err));
    EL_TRY(run(s, plan, workspace, 1, err));
    double began = el_now_seconds();
    EL_TRY(run(s, plan, workspace, REPEATS, err));
    el_format(out, 32, "%.1f", (el_now_seconds() - began) / REPEATS * 1e6);
    return check(cudaFree(workspace), "freeing", err);
}

static el_status list_engines(survey *s, const el_op_spec *c, el_dnn_pass pass, size_t most,
                              el_error *err)
{
    char problem[128];
    el_format(problem, sizeof problem, "%s,%s,%zu,%zu,%zu,%zu,%zu,%zu,%zu",
              el_precision_names[s->target.precision], el_dnn_pass_names[pass], c->batch,
              c->input.channels, c->output.channels, c->input.height, c->window.size,
              c->window.stride, c->groups);
    for (s->target.passed_over = 0; s->target.passed_over < most; s->target.passed_over++) {
        el_dnn_plan plan;
        char time[32] = "";
        el_status status = el_dnn_plan_init(&plan, &s->target, c, pass, err);
        if (status == EL_OK && s->target.handle) status = time_plan(s, &plan, time, err);
        el_dnn_plan_deinit(&plan);
        if (status == EL_INVALID && s->target.passed_over > 0) break;
        if (status != EL_OK) el_error_prefix(err, "%s", problem);
        EL_TRY(status);
        if (printf("%s,%zu,%d,%d,%zu,%s\n", problem, s->target.passed_over, (int)plan.engine,
                   plan.on_tensor_cores, plan.workspace_bytes, time) < 0)
            return el_fail_errno(err, EL_IO, "cannot write");
    }
    return EL_OK;
}

static void add_convolution(survey *s, el_op_spec spec)
{
    for (const el_op_spec *old = s->specs; old < s->specs + s->count; old++)
        if (old->batch == spec.batch && old->groups == spec.groups &&
            old->output.channels == spec.output.channels &&
            memcmp(&old->input, &spec.input, sizeof spec.input) == 0 &&
            memcmp(&old->window, &spec.window, sizeof spec.window) == 0)
            return;
    EL_ASSERT(s->count < EL_COUNT(s->specs));
    s->specs[s->count++] = spec;
}

static el_status add_network(survey *s, const char *name, el_shape images, size_t batch,
                             el_error *err)
{
    el_graph *graph;
    EL_TRY(el_network_build(name, images, 1000, &graph, err));
    el_status status = el_graph_finish(graph, err);
    for (size_t i = 0; status == EL_OK && i < graph->layer_count; i++)
        if (el_layer_is(&graph->layers[i].spec, EL_OP_CONVOLUTION))
            add_convolution(s, el_graph_op_spec(graph, &graph->layers[i], batch, true));
    el_graph_destroy(graph);
    return status;
}

/* Each at the size that it was designed for. A job file can describe the rest: a single sample,
 * channels that fill no vector, groups, and a filter for each channel. */
static el_status add_all(survey *s, el_error *err)
{
    for (size_t i = 0; el_network_name(i); i++) {
        const char *name = el_network_name(i);
        bool is_small =
            strstr(name, "cifar") || el_same(name, "convnet") || el_same(name, "simple_dla");
        size_t side = is_small ? 32 : 224;
        EL_TRY(add_network(s, name, (el_shape){3, side, side}, BATCH, err));
    }
    EL_TRY(add_network(s, "convnet", (el_shape){1, 28, 28}, 1, err));
    const size_t channels[][3] = {
        {17, 19, 1}, {6, 10, 2}, {19, 19, 19}, {32, 32, 32}, {128, 128, 32}};
    for (size_t i = 0; i < 2 * EL_COUNT(channels); i++) {
        const size_t *c = channels[i / 2];
        size_t stride = 1 + i % 2;
        add_convolution(s, (el_op_spec){.batch = 3,
                                        .input = {c[0], 14, 14},
                                        .output = {c[1], 14 / stride, 14 / stride},
                                        .window = {3, stride, 1},
                                        .groups = c[2]});
    }
    return EL_OK;
}

/* Not of zeros, on which a GPU draws less power and runs faster. No filter is as large as the
 * largest activations. */
static el_status allocate_tensors(survey *s, el_error *err)
{
    size_t values = 0;
    for (const el_op_spec *c = s->specs; c < s->specs + s->count; c++)
        values =
            EL_MAX(values, c->batch * EL_MAX(el_shape_count(c->input), el_shape_count(c->output)));
    for (size_t i = 0; i < EL_DNN_TENSORS; i++) {
        EL_TRY(check(cudaMalloc(&s->tensors[i], values * sizeof(float)), "allocating", err));
        EL_TRY(check(cudaMemsetAsync(s->tensors[i], 0x3c, values * sizeof(float), s->stream),
                     "filling", err));
    }
    return EL_OK;
}

static el_status list_all(survey *s, bool is_all, el_error *err)
{
    EL_TRY(is_all ? add_all(s, err)
                  : add_network(s, "resnet50", (el_shape){3, 224, 224}, BATCH, err));
    if (s->target.handle) EL_TRY(allocate_tensors(s, err));
    if (puts("precision,pass,batch,in,out,side,size,stride,groups,place,engine,tensor_cores,"
             "workspace,us") < 0)
        return el_fail_errno(err, EL_IO, "cannot write");
    const el_precision precisions[] = {EL_BF16, EL_TF32, EL_FP32};
    for (size_t p = 0; p < EL_COUNT(precisions) - !is_all; p++) {
        s->target.precision = precisions[p];
        for (size_t i = 0; i < s->count * EL_PASSES; i++)
            EL_TRY(list_engines(s, &s->specs[i / EL_PASSES], (el_dnn_pass)(i % EL_PASSES),
                                is_all ? 1 : ENGINES_LISTED, err));
    }
    return EL_OK;
}

static el_status open_gpu(survey *s, el_error *err)
{
    EL_TRY(check(cudaStreamCreate(&s->stream), "starting", err));
    EL_DNN_TRY(cudnnCreate(&s->target.handle), "starting");
    EL_DNN_TRY(cudnnSetStream(s->target.handle, s->stream), "starting");
    return el_dnn_check(cudnnBackendSetAttribute(s->target.card, CUDNN_ATTR_DEVICEPROP_DEVICE_ID,
                                                 CUDNN_TYPE_INT32, 1, &(int32_t){0}),
                        "naming the card", err);
}

static el_status read_card(const survey *s, const char *path, el_error *err)
{
    char *text;
    size_t bytes;
    EL_TRY(el_read_file(path, DESCRIPTION_BYTES, EL_INVALID, &text, &bytes, err));
    cudnnStatus_t result =
        cudnnBackendSetAttribute(s->target.card, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                 CUDNN_TYPE_CHAR, (int64_t)bytes, text);
    free(text);
    return el_dnn_check(result, "reading the card", err);
}

static el_status print_card(const survey *s, el_error *err)
{
    static char text[DESCRIPTION_BYTES];
    EL_DNN_TRY(cudnnBackendGetAttribute(s->target.card, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                        CUDNN_TYPE_CHAR, sizeof text - 1, &(int64_t){0}, text),
               "describing the card");
    return puts(text) >= 0 ? EL_OK : el_fail_errno(err, EL_IO, "cannot write");
}

static el_status answer(survey *s, int argc, char **argv, el_error *err)
{
    bool describes = argc == 2 && el_same(argv[1], "--describe");
    bool is_all = argc == 3 && el_same(argv[2], "--all");
    if (argc > 2 && !is_all)
        return el_fail(err, EL_INVALID, "usage: cudnn_engines [--describe | CARD.json [--all]]");
    EL_DNN_TRY(cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &s->target.card),
               "starting");
    EL_TRY(argc > 1 && !describes ? read_card(s, argv[1], err) : open_gpu(s, err));
    EL_DNN_TRY(cudnnBackendFinalize(s->target.card), "reading the card's properties");
    return describes ? print_card(s, err) : list_all(s, is_all, err);
}

/* The GPU's memory and handles go with the process. */
int main(int argc, char **argv)
{
    static survey s;
    el_error err;
    return answer(&s, argc, argv, &err) == EL_OK ? EXIT_SUCCESS : el_report_error(&err);
}

/* Usage: cudnn_engines [--describe | CARD.json]
 *
 * Lists, as CSV, the first deterministic engines that cuDNN offers for each convolution of
 * ResNet-50 at 224, with channels last, and times them on GPU 0. Given a card's description, as
 * --describe prints it, it plans for that card, times nothing, and needs no driver. */
#include <cudnn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "trainer/model/networks.h"

enum { BATCH = 256, ENGINES_LISTED = 4, ENGINES_ASKED = 16, REPEATS = 10 };
/* Tensor cores want a multiple of this many channels, so the first layer's are padded. */
enum { CHANNEL_MULTIPLE = 8 };
enum { DESCRIPTION_BYTES = 1 << 16, MOST_DESCRIPTORS = 128 };
enum { X, W, Y, TENSORS }; /* also their ids */

typedef cudnnBackendDescriptor_t descriptor;

typedef struct {
    const char *name;
    cudnnBackendDescriptorType_t kind;
    cudnnBackendAttributeName_t alpha, beta, convolution, tensors[TENSORS];
} pass;

#define OPERATION(name) CUDNN_ATTR_OPERATION_CONVOLUTION_##name
/* clang-format off */
static const pass passes[] = {
    {"forward", CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     OPERATION(FORWARD_ALPHA), OPERATION(FORWARD_BETA), OPERATION(FORWARD_CONV_DESC),
     {OPERATION(FORWARD_X), OPERATION(FORWARD_W), OPERATION(FORWARD_Y)}},
    {"input gradient", CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     OPERATION(BWD_DATA_ALPHA), OPERATION(BWD_DATA_BETA), OPERATION(BWD_DATA_CONV_DESC),
     {OPERATION(BWD_DATA_DX), OPERATION(BWD_DATA_W), OPERATION(BWD_DATA_DY)}},
    {"weight gradient", CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     OPERATION(BWD_FILTER_ALPHA), OPERATION(BWD_FILTER_BETA), OPERATION(BWD_FILTER_CONV_DESC),
     {OPERATION(BWD_FILTER_X), OPERATION(BWD_FILTER_DW), OPERATION(BWD_FILTER_DY)}},
};
/* clang-format on */

typedef struct {
    int64_t dims[TENSORS][4]; /* n, c, h, w */
    int64_t stride, padding;
} convolution;

/* A failed call leaves its status here and makes the later ones do nothing, so a series of them
 * needs one check. */
typedef struct {
    cudnnStatus_t status;
    descriptor made[MOST_DESCRIPTORS];
    size_t count;
} builder;

typedef struct {
    descriptor card;
    cudnnHandle_t handle; /* NULL for a card that is only described */
    cudaStream_t stream;
    void *tensors[TENSORS];
} target;

static descriptor create(builder *b, cudnnBackendDescriptorType_t kind)
{
    descriptor made = NULL;
    EL_ASSERT(b->count < MOST_DESCRIPTORS);
    if (!b->status) b->status = cudnnBackendCreateDescriptor(kind, &made);
    if (made) b->made[b->count++] = made;
    return made;
}

static void set(builder *b, descriptor on, cudnnBackendAttributeName_t name,
                cudnnBackendAttributeType_t type, int64_t count, const void *values)
{
    if (!b->status) b->status = cudnnBackendSetAttribute(on, name, type, count, values);
}

static void attach(builder *b, descriptor on, cudnnBackendAttributeName_t name, descriptor other)
{
    set(b, on, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, (const void *)&other);
}

/* A plan that is to run is made with the handle, as PyTorch makes its own. */
static void attach_handle(builder *b, descriptor on, cudnnBackendAttributeName_t name,
                          const target *t)
{
    set(b, on, name, CUDNN_TYPE_HANDLE, 1, (const void *)&t->handle);
}

static int64_t get(builder *b, descriptor from, cudnnBackendAttributeName_t name,
                   cudnnBackendAttributeType_t type, int64_t room, void *out)
{
    int64_t count = 0;
    if (!b->status) b->status = cudnnBackendGetAttribute(from, name, type, room, &count, out);
    return b->status ? 0 : EL_MIN(count, room);
}

static descriptor finalize(builder *b, descriptor which)
{
    if (!b->status) b->status = cudnnBackendFinalize(which);
    return which;
}

/* Destroying a descriptor only frees host memory, and cannot fail. */
static void forget(builder *b)
{
    while (b->count > 0)
        (void)cudnnBackendDestroyDescriptor(b->made[--b->count]);
}

static el_status check(cudnnStatus_t status, const char *doing, el_error *err)
{
    if (status == CUDNN_STATUS_SUCCESS) return EL_OK;
    char why[256];
    cudnnGetLastErrorString(why, sizeof why);
    return el_fail(err, EL_IO, "cuDNN failed while %s: %s %s", doing, cudnnGetErrorString(status),
                   why);
}

static descriptor describe_tensor(builder *b, const int64_t dims[4], int64_t id,
                                  cudnnDataType_t type)
{
    const int64_t strides[] = {dims[1] * dims[2] * dims[3], 1, dims[3] * dims[1], dims[1]};
    descriptor t = create(b, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    set(b, t, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type);
    set(b, t, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, 4, dims);
    set(b, t, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, 4, strides);
    set(b, t, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &id);
    set(b, t, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1, &(int64_t){16});
    return finalize(b, t);
}

static descriptor describe_window(builder *b, const convolution *c)
{
    const int64_t paddings[] = {c->padding, c->padding};
    const int64_t strides[] = {c->stride, c->stride};
    descriptor d = create(b, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    set(b, d, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1,
        &(cudnnDataType_t){CUDNN_DATA_FLOAT});
    set(b, d, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1,
        &(cudnnConvolutionMode_t){CUDNN_CROSS_CORRELATION});
    set(b, d, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, 1, &(int64_t){2});
    set(b, d, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, 2, paddings);
    set(b, d, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, 2, paddings);
    set(b, d, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, 2, strides);
    set(b, d, CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, 2, (int64_t[]){1, 1});
    return finalize(b, d);
}

/* Fills `out` with engine configs, best first, and returns how many. */
static size_t ask_heuristics(builder *b, const target *t, const convolution *c, const pass *p,
                             cudnnDataType_t type, descriptor out[ENGINES_ASKED])
{
    descriptor operation = create(b, p->kind);
    for (int64_t id = 0; id < TENSORS; id++)
        attach(b, operation, p->tensors[id], describe_tensor(b, c->dims[id], id, type));
    attach(b, operation, p->convolution, describe_window(b, c));
    set(b, operation, p->alpha, CUDNN_TYPE_FLOAT, 1, &(float){1});
    set(b, operation, p->beta, CUDNN_TYPE_FLOAT, 1, &(float){0});
    descriptor graph = create(b, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    if (t->handle) attach_handle(b, graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, t);
    attach(b, graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, finalize(b, operation));
    descriptor heuristics = create(b, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    attach(b, heuristics, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, finalize(b, graph));
    if (!t->handle) attach(b, heuristics, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, t->card);
    set(b, heuristics, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1,
        &(cudnnBackendHeurMode_t){CUDNN_HEUR_MODE_A});
    for (size_t i = 0; i < ENGINES_ASKED; i++)
        out[i] = create(b, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    return (size_t)get(b, finalize(b, heuristics), CUDNN_ATTR_ENGINEHEUR_RESULTS,
                       CUDNN_TYPE_BACKEND_DESCRIPTOR, ENGINES_ASKED, (void *)out);
}

typedef struct {
    int64_t index, workspace_bytes;
    bool is_usable, on_tensor_cores;
    descriptor plan;
} engine;

/* One that is compiled at run time is left out, as every joiner would have to wait for it. */
static engine inspect(builder *b, descriptor config)
{
    engine e = {.is_usable = true};
    descriptor chosen = create(b, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    (void)get(b, config, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
              (void *)&chosen);
    (void)get(b, chosen, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &e.index);
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    int64_t count = get(b, chosen, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                        EL_COUNT(notes), notes);
    for (int64_t i = 0; i < count; i++) {
        e.on_tensor_cores |= notes[i] == CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
        e.is_usable &= notes[i] != CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC &&
                       notes[i] != CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS &&
                       notes[i] != CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION;
    }
    cudnnBackendBehaviorNote_t habits[CUDNN_BEHAVIOR_NOTE_TYPE_COUNT];
    count = get(b, chosen, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                EL_COUNT(habits), habits);
    for (int64_t i = 0; i < count; i++)
        e.is_usable &= habits[i] != CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION;
    return e;
}

/* The heuristics may name an engine that then refuses the problem. */
static void make_plan(builder *b, const target *t, descriptor config, engine *e)
{
    if (b->status || !e->is_usable) return;
    e->plan = create(b, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    attach(b, e->plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config);
    if (t->handle)
        attach_handle(b, e->plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, t);
    else
        attach(b, e->plan, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, t->card);
    e->is_usable = !b->status && cudnnBackendFinalize(e->plan) == CUDNN_STATUS_SUCCESS;
    if (e->is_usable)
        (void)get(b, e->plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
                  &e->workspace_bytes);
}

/* The runtime, unlike the driver's library, loads on a machine without a GPU. */
static el_status check_runtime(cudaError_t result, const char *doing, el_error *err)
{
    if (result == cudaSuccess) return EL_OK;
    return el_fail(err, EL_DEVICE_LOST, "the GPU failed while %s: %s", doing,
                   cudaGetErrorString(result));
}

static el_status run(const target *t, descriptor plan, descriptor pack, int times, el_error *err)
{
    for (int i = 0; i < times; i++)
        EL_TRY(check(cudnnBackendExecute(t->handle, plan, pack), "running an engine", err));
    return check_runtime(cudaStreamSynchronize(t->stream), "computing", err);
}

static el_status time_engine(builder *b, const target *t, const engine *e, double *out_us,
                             el_error *err)
{
    void *workspace;
    EL_TRY(
        check_runtime(cudaMalloc(&workspace, (size_t)e->workspace_bytes + 1), "allocating", err));
    descriptor pack = create(b, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    set(b, pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, TENSORS,
        (int64_t[]){X, W, Y});
    set(b, pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, TENSORS,
        (const void *)t->tensors);
    set(b, pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1,
        (const void *)&workspace);
    (void)finalize(b, pack);
    el_status status = check(b->status, "listing the tensors", err);
    if (status == EL_OK) status = run(t, e->plan, pack, 1, err);
    double began = el_now_seconds();
    if (status == EL_OK) status = run(t, e->plan, pack, REPEATS, err);
    *out_us = (el_now_seconds() - began) / REPEATS * 1e6;
    return status == EL_OK ? check_runtime(cudaFree(workspace), "freeing", err) : status;
}

static el_status list_engines(builder *b, const target *t, const convolution *c, const pass *p,
                              el_precision precision, el_error *err)
{
    char problem[128];
    el_format(problem, sizeof problem, "%s,%s,%d,%d,%d,%d,%d", el_precision_names[precision],
              p->name, (int)c->dims[X][1], (int)c->dims[Y][1], (int)c->dims[X][2],
              (int)c->dims[W][2], (int)c->stride);
    descriptor configs[ENGINES_ASKED];
    cudnnDataType_t type = precision == EL_BF16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
    size_t offered = ask_heuristics(b, t, c, p, type, configs);
    size_t listed = 0;
    for (size_t place = 0; place < offered && listed < ENGINES_LISTED; place++) {
        engine e = inspect(b, configs[place]);
        make_plan(b, t, configs[place], &e);
        if (b->status || !e.is_usable) continue;
        char time[32] = "";
        double us;
        if (t->handle) EL_TRY(time_engine(b, t, &e, &us, err));
        if (t->handle) el_format(time, sizeof time, "%.1f", us);
        if (printf("%s,%zu,%d,%d,%zu,%s\n", problem, place, (int)e.index, e.on_tensor_cores,
                   (size_t)e.workspace_bytes, time) < 0)
            return el_fail_errno(err, EL_IO, "cannot write");
        listed++;
    }
    EL_TRY(check(b->status, "planning", err));
    return listed > 0 ? EL_OK : el_fail(err, EL_IO, "no deterministic engine for %s", problem);
}

static convolution convolution_of(el_op_spec s)
{
    int64_t in =
        (int64_t)(s.input.channels + CHANNEL_MULTIPLE - 1) / CHANNEL_MULTIPLE * CHANNEL_MULTIPLE;
    int64_t out = (int64_t)s.output.channels;
    return (convolution){{[X] = {BATCH, in, (int64_t)s.input.height, (int64_t)s.input.width},
                          [W] = {out, in, (int64_t)s.window.size, (int64_t)s.window.size},
                          [Y] = {BATCH, out, (int64_t)s.output.height, (int64_t)s.output.width}},
                         (int64_t)s.window.stride,
                         (int64_t)s.window.padding};
}

/* `out` has room for every layer. */
static el_status list_convolutions(convolution *out, size_t *count, el_error *err)
{
    el_graph *graph;
    EL_TRY(el_network_build("resnet50", (el_shape){3, 224, 224}, 1000, &graph, err));
    el_status status = el_graph_finish(graph, err);
    for (size_t i = EL_GRAPH_INPUT + 1; status == EL_OK && i < graph->layer_count; i++) {
        if (!el_layer_is(&graph->layers[i].spec, EL_OP_CONVOLUTION)) continue;
        out[*count] = convolution_of(el_graph_op_spec(graph, &graph->layers[i], BATCH, true));
        size_t first = 0;
        while (memcmp(&out[first], &out[*count], sizeof *out) != 0)
            first++;
        *count += first == *count;
    }
    el_graph_destroy(graph);
    return status;
}

/* Not of zeros, on which a GPU draws less power and runs faster. */
static el_status allocate_tensors(target *t, const convolution *all, size_t count, el_error *err)
{
    for (size_t id = 0; id < TENSORS; id++) {
        size_t bytes = 0;
        for (size_t i = 0; i < count; i++) {
            const int64_t *d = all[i].dims[id];
            bytes = EL_MAX(bytes, (size_t)(d[0] * d[1] * d[2] * d[3]) * sizeof(float));
        }
        EL_TRY(check_runtime(cudaMalloc(&t->tensors[id], bytes), "allocating", err));
        EL_TRY(
            check_runtime(cudaMemsetAsync(t->tensors[id], 0x3c, bytes, t->stream), "filling", err));
    }
    return EL_OK;
}

static el_status list_all(target *t, el_error *err)
{
    static convolution all[EL_LAYERS_LIMIT];
    size_t count = 0;
    EL_TRY(list_convolutions(all, &count, err));
    if (t->handle) EL_TRY(allocate_tensors(t, all, count, err));
    if (puts("precision,pass,in,out,side,size,stride,place,engine,tensor_cores,workspace,us") < 0)
        return el_fail_errno(err, EL_IO, "cannot write");
    for (el_precision precision = EL_BF16; precision >= EL_TF32; precision--)
        for (size_t i = 0; i < count * EL_COUNT(passes); i++) {
            builder b = {0};
            el_status status = list_engines(&b, t, &all[i / EL_COUNT(passes)],
                                            &passes[i % EL_COUNT(passes)], precision, err);
            forget(&b);
            EL_TRY(status);
        }
    return EL_OK;
}

static el_status open_gpu(builder *b, target *t, el_error *err)
{
    EL_TRY(check_runtime(cudaStreamCreate(&t->stream), "starting", err));
    EL_TRY(check(cudnnCreate(&t->handle), "starting", err));
    EL_TRY(check(cudnnSetStream(t->handle, t->stream), "starting", err));
    set(b, t->card, CUDNN_ATTR_DEVICEPROP_DEVICE_ID, CUDNN_TYPE_INT32, 1, &(int32_t){0});
    return EL_OK;
}

static el_status read_card(builder *b, const target *t, const char *path, el_error *err)
{
    char *text;
    size_t bytes;
    EL_TRY(el_read_file(path, DESCRIPTION_BYTES, EL_INVALID, &text, &bytes, err));
    set(b, t->card, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, (int64_t)bytes,
        text);
    free(text);
    return EL_OK;
}

static el_status print_card(builder *b, const target *t, el_error *err)
{
    static char text[DESCRIPTION_BYTES];
    (void)get(b, t->card, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
              sizeof text - 1, text);
    EL_TRY(check(b->status, "describing the card", err));
    return puts(text) >= 0 ? EL_OK : el_fail_errno(err, EL_IO, "cannot write");
}

static el_status answer(builder *b, target *t, const char *argument, el_error *err)
{
    bool describes = argument && el_same(argument, "--describe");
    t->card = create(b, CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
    EL_TRY(argument && !describes ? read_card(b, t, argument, err) : open_gpu(b, t, err));
    (void)finalize(b, t->card);
    EL_TRY(check(b->status, "reading the card's properties", err));
    return describes ? print_card(b, t, err) : list_all(t, err);
}

/* The GPU's memory and handles go with the process. */
int main(int argc, char **argv)
{
    el_error err;
    builder b = {0};
    target t = {0};
    el_status status =
        argc <= 2 ? answer(&b, &t, argv[1], &err)
                  : el_fail(&err, EL_INVALID, "usage: cudnn_engines [--describe | CARD.json]");
    forget(&b);
    return status == EL_OK ? EXIT_SUCCESS : el_report_error(&err);
}

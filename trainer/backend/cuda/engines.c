#include "trainer/backend/cuda/engines.h"

enum { ALIGNMENT = 16, CONFIGS_LIMIT = 64, DESCRIPTORS_LIMIT = 8 + 3 * CONFIGS_LIMIT };

typedef cudnnBackendDescriptor_t descriptor;

const char *const el_dnn_pass_names[EL_PASSES] = {"forward", "input gradient", "weight gradient"};

typedef struct {
    cudnnBackendDescriptorType_t kind;
    cudnnBackendAttributeName_t alpha, beta, window, tensors[EL_DNN_TENSORS];
} operation_names;

#define OPERATION(name) CUDNN_ATTR_OPERATION_CONVOLUTION_##name
/* clang-format off */
static const operation_names operations[EL_PASSES] = {
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     OPERATION(FORWARD_ALPHA), OPERATION(FORWARD_BETA), OPERATION(FORWARD_CONV_DESC),
     {OPERATION(FORWARD_X), OPERATION(FORWARD_W), OPERATION(FORWARD_Y)}},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     OPERATION(BWD_DATA_ALPHA), OPERATION(BWD_DATA_BETA), OPERATION(BWD_DATA_CONV_DESC),
     {OPERATION(BWD_DATA_DX), OPERATION(BWD_DATA_W), OPERATION(BWD_DATA_DY)}},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     OPERATION(BWD_FILTER_ALPHA), OPERATION(BWD_FILTER_BETA), OPERATION(BWD_FILTER_CONV_DESC),
     {OPERATION(BWD_FILTER_X), OPERATION(BWD_FILTER_DW), OPERATION(BWD_FILTER_DY)}},
};
/* clang-format on */

el_status el_dnn_check(cudnnStatus_t result, const char *doing, el_error *err)
{
    if (result == CUDNN_STATUS_SUCCESS) return EL_OK;
    if (result == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED)
        return el_fail(err, EL_NOMEM, "out of GPU memory while %s", doing);
    if (result == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED)
        return el_fail_nomem(err, doing);
    char detail[512] = "";
    cudnnGetLastErrorString(detail, sizeof detail);
    return el_fail(err, EL_DEVICE_LOST, "cuDNN failed while %s: %s%s%s", doing,
                   cudnnGetErrorString(result), *detail ? "; " : "", detail);
}

/* A failed call leaves its status here and makes the later ones do nothing, so a series of them
 * needs one check. */
typedef struct {
    cudnnStatus_t status;
    descriptor made[DESCRIPTORS_LIMIT];
    size_t count;
} builder;

static descriptor create(builder *b, cudnnBackendDescriptorType_t kind)
{
    descriptor made = NULL;
    EL_ASSERT(b->count < DESCRIPTORS_LIMIT);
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

static size_t get(builder *b, descriptor from, cudnnBackendAttributeName_t name,
                  cudnnBackendAttributeType_t type, int64_t room, void *out)
{
    int64_t count = 0;
    if (!b->status) b->status = cudnnBackendGetAttribute(from, name, type, room, &count, out);
    return b->status ? 0 : (size_t)EL_MIN(count, room);
}

static descriptor finalize(builder *b, descriptor which)
{
    if (!b->status) b->status = cudnnBackendFinalize(which);
    return which;
}

/* It only frees host memory, and cannot fail. */
static void destroy(descriptor which)
{
    if (which) (void)cudnnBackendDestroyDescriptor(which);
}

/* Destroys all that it has made but for the plan's own. */
static el_status finish(builder *b, const el_dnn_plan *kept, const char *doing, el_error *err)
{
    el_status status = el_dnn_check(b->status, doing, err);
    while (b->count > 0) {
        descriptor last = b->made[--b->count];
        if (last != kept->plan && last != kept->config) destroy(last);
    }
    return status;
}

static descriptor describe_tensor(builder *b, size_t count, el_shape shape, int64_t id,
                                  el_precision precision)
{
    const int64_t dims[] = {(int64_t)count, (int64_t)shape.channels, (int64_t)shape.height,
                            (int64_t)shape.width};
    const int64_t strides[] = {dims[1] * dims[2] * dims[3], 1, dims[3] * dims[1], dims[1]};
    cudnnDataType_t type = precision == EL_BF16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
    descriptor t = create(b, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    set(b, t, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type);
    set(b, t, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, 4, dims);
    set(b, t, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, 4, strides);
    set(b, t, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &id);
    set(b, t, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1, &(int64_t){ALIGNMENT});
    return finalize(b, t);
}

static descriptor describe_window(builder *b, el_window window)
{
    const int64_t paddings[] = {(int64_t)window.padding, (int64_t)window.padding};
    const int64_t strides[] = {(int64_t)window.stride, (int64_t)window.stride};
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

/* cuDNN finds the number of groups from the filter's channels. */
static descriptor describe_graph(builder *b, const el_dnn_target *target, const el_op_spec *spec,
                                 el_dnn_pass pass)
{
    const operation_names *names = &operations[pass];
    const size_t counts[] = {spec->batch, spec->output.channels, spec->batch};
    const el_shape filter = {spec->input.channels / spec->groups, spec->window.size,
                             spec->window.size};
    const el_shape shapes[] = {spec->input, filter, spec->output};
    descriptor operation = create(b, names->kind);
    for (int64_t id = 0; id < EL_DNN_TENSORS; id++)
        attach(b, operation, names->tensors[id],
               describe_tensor(b, counts[id], shapes[id], id, target->precision));
    attach(b, operation, names->window, describe_window(b, spec->window));
    set(b, operation, names->alpha, CUDNN_TYPE_FLOAT, 1, &(float){1});
    set(b, operation, names->beta, CUDNN_TYPE_FLOAT, 1, &(float){0});
    descriptor graph = create(b, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    if (target->handle)
        set(b, graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1,
            (const void *)&target->handle);
    attach(b, graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, finalize(b, operation));
    return finalize(b, graph);
}

/* Fills `out` with engine configs, best first, and returns how many. */
static size_t ask_heuristics(builder *b, const el_dnn_target *target, descriptor graph,
                             cudnnBackendHeurMode_t mode, descriptor out[CONFIGS_LIMIT])
{
    descriptor heuristics = create(b, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    attach(b, heuristics, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
    if (!target->handle) attach(b, heuristics, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, target->card);
    set(b, heuristics, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode);
    for (size_t i = 0; i < CONFIGS_LIMIT; i++)
        out[i] = create(b, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    return get(b, finalize(b, heuristics), CUDNN_ATTR_ENGINEHEUR_RESULTS,
               CUDNN_TYPE_BACKEND_DESCRIPTOR, CONFIGS_LIMIT, (void *)out);
}

/* Tensor cores round floats to TF32. Transforms round more than the precision allows, or need
 * gigabytes. */
static bool forbids(cudnnBackendNumericalNote_t note, el_precision precision)
{
    if (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE) return precision == EL_FP32;
    return note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
           note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
           note == CUDNN_NUMERICAL_NOTE_FFT;
}

/* An engine that is compiled at run time is left out too, as every joiner would wait for it. */
static bool suits(builder *b, descriptor config, el_precision precision, el_dnn_plan *out)
{
    descriptor engine = create(b, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    (void)get(b, config, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
              (void *)&engine);
    (void)get(b, engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &out->engine);
    cudnnBackendNumericalNote_t notes[2 * CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    size_t count = get(b, engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                       EL_COUNT(notes), notes);
    for (size_t i = 0; i < count; i++) {
        if (forbids(notes[i], precision)) return false;
        out->on_tensor_cores |= notes[i] == CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    }
    cudnnBackendBehaviorNote_t habits[2 * CUDNN_BEHAVIOR_NOTE_TYPE_COUNT];
    count = get(b, engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                EL_COUNT(habits), habits);
    for (size_t i = 0; i < count; i++)
        if (habits[i] == CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) return false;
    return !b->status;
}

/* The rest of the category says that the installation is broken, which must not pick an engine. */
static bool refuses_the_problem(cudnnStatus_t result)
{
    return CUDNN_STATUS_CATEGORY(result) == CUDNN_STATUS_NOT_SUPPORTED &&
           (result < CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER ||
            result > CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE ||
            result == CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH);
}

/* The heuristics may name an engine that then refuses. */
static bool make_plan(builder *b, const el_dnn_target *target, el_dnn_plan *out)
{
    out->plan = create(b, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    attach(b, out->plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, out->config);
    if (target->handle)
        set(b, out->plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1,
            (const void *)&target->handle);
    else
        attach(b, out->plan, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, target->card);
    if (b->status) return false;
    cudnnStatus_t result = cudnnBackendFinalize(out->plan);
    if (refuses_the_problem(result)) return false;
    b->status = result;
    int64_t bytes = 0;
    (void)get(b, out->plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &bytes);
    out->workspace_bytes = (size_t)bytes;
    return !b->status;
}

static el_status try_mode(el_dnn_plan *plan, el_dnn_target *target, const el_op_spec *spec,
                          el_dnn_pass pass, cudnnBackendHeurMode_t mode, el_error *err)
{
    builder b = {0};
    descriptor configs[CONFIGS_LIMIT];
    size_t count =
        ask_heuristics(&b, target, describe_graph(&b, target, spec, pass), mode, configs);
    for (size_t i = 0; i < count && !plan->plan && !b.status; i++) {
        el_dnn_plan next = {.config = configs[i]};
        if (!suits(&b, configs[i], target->precision, &next) || !make_plan(&b, target, &next))
            continue;
        if (target->passed_over == 0)
            *plan = next;
        else
            target->passed_over--;
    }
    return finish(&b, plan, "planning a convolution", err);
}

el_status el_dnn_plan_init(el_dnn_plan *plan, const el_dnn_target *target, const el_op_spec *spec,
                           el_dnn_pass pass, el_error *err)
{
    el_dnn_target rest = *target;
    *plan = (el_dnn_plan){0};
    EL_TRY(try_mode(plan, &rest, spec, pass, CUDNN_HEUR_MODE_A, err));
    if (!plan->plan) EL_TRY(try_mode(plan, &rest, spec, pass, CUDNN_HEUR_MODE_FALLBACK, err));
    if (plan->plan) return EL_OK;
    return el_fail(err, EL_INVALID,
                   "cuDNN has no deterministic engine for this convolution's %s pass in %s; try "
                   "another precision",
                   el_dnn_pass_names[pass], el_precision_names[target->precision]);
}

void el_dnn_plan_deinit(el_dnn_plan *plan)
{
    destroy(plan->plan);
    destroy(plan->config);
}

el_status el_dnn_plan_run(const el_dnn_plan *plan, cudnnHandle_t handle,
                          const void *const tensors[EL_DNN_TENSORS], void *workspace, el_error *err)
{
    builder b = {0};
    descriptor pack = create(&b, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    set(&b, pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, EL_DNN_TENSORS,
        (int64_t[]){EL_DNN_INPUT, EL_DNN_FILTER, EL_DNN_OUTPUT});
    set(&b, pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, EL_DNN_TENSORS,
        (const void *)tensors);
    set(&b, pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1,
        (const void *)&workspace);
    (void)finalize(&b, pack);
    if (!b.status) b.status = cudnnBackendExecute(handle, plan->plan, pack);
    return finish(&b, plan, "convolving", err);
}

/* cuDNN's handle and its backend API, for single convolutions. */
#include <stdlib.h>
#include <string.h>

#include "descriptors.h"

struct cudnnContext {
    cudaStream_t stream;
};

typedef struct {
    cudnnBackendAttributeName_t name;
    int64_t count;
    int64_t values[4];
} attribute;

/* Finalizing one gathers what it refers to into `convolution`, so those may go afterwards. */
typedef struct {
    cudnnBackendDescriptorType_t kind;
    bool is_final;
    attribute attributes[12];
    size_t attribute_count;
    double_convolution convolution;
    int64_t engine;
} description;

typedef struct {
    cudnnBackendNumericalNote_t note; /* or the count, for none */
    bool is_compiled_late, refuses;
} engine;

/* As the heuristics list them: the worst come first. The last is offered only as a fallback. */
static const engine engines[] = {
    {CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, false, false},
    {CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION, false, false},
    {CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS, false, false},
    {CUDNN_NUMERICAL_NOTE_TYPE_COUNT, true, false},
    {CUDNN_NUMERICAL_NOTE_TYPE_COUNT, false, true},
    {CUDNN_NUMERICAL_NOTE_TENSOR_CORE, false, false},
    {CUDNN_NUMERICAL_NOTE_TYPE_COUNT, false, false},
    {CUDNN_NUMERICAL_NOTE_TYPE_COUNT, false, false},
};
enum { FALLBACK_ENGINE = sizeof engines / sizeof *engines - 1 };

static cudnnStatus_t finish(cudaError_t status)
{
    double_leave();
    if (status == cudaSuccess) return CUDNN_STATUS_SUCCESS;
    return status == cudaErrorUnknown ? CUDNN_STATUS_INTERNAL_ERROR
                                      : CUDNN_STATUS_EXECUTION_FAILED_CUDART;
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle)
{
    cudaError_t status = double_start(__func__, NULL);
    double_check_may_block(__func__);
    if (status == cudaSuccess)
        *handle = double_handle_create(__func__, DOUBLE_CUDNN, sizeof **handle);
    double_leave();
    return status == cudaSuccess ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_INITIALIZED;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle)
{
    cudaError_t status = double_start(__func__, NULL);
    double_await_collectives(__func__);
    double_handle_destroy(__func__, handle, DOUBLE_CUDNN);
    return finish(status);
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId)
{
    cudaError_t status = double_start(__func__, streamId);
    double_handle_check(__func__, handle, DOUBLE_CUDNN);
    double_check_stream(__func__, streamId);
    if (status == cudaSuccess) handle->stream = streamId;
    return finish(status);
}

/* Descriptors are host memory: these calls are neither traced nor failed. */
cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t *descriptor)
{
    description *made = double_allocate(1, sizeof *made);
    made->kind = descriptorType;
    *descriptor = made;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor)
{
    free(descriptor);
    return CUDNN_STATUS_SUCCESS;
}

static size_t bytes_of(cudnnBackendAttributeType_t type)
{
    bool is_wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR ||
                   type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    return is_wide ? sizeof(int64_t) : sizeof(int32_t);
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t elementCount, const void *arrayOfElements)
{
    description *d = descriptor;
    if (d->is_final) double_violation("argument", "%s: after it was finalized", __func__);
    if (elementCount < 1 || elementCount > 4 ||
        d->attribute_count == sizeof d->attributes / sizeof(attribute))
        double_violation("not-modelled", "%s: attribute %d", __func__, (int)attributeName);
    attribute *a = &d->attributes[d->attribute_count++];
    *a = (attribute){.name = attributeName, .count = elementCount};
    for (size_t i = 0; i < (size_t)elementCount; i++)
        memcpy(&a->values[i], (const char *)arrayOfElements + i * bytes_of(attributeType),
               bytes_of(attributeType));
    return CUDNN_STATUS_SUCCESS;
}

static const int64_t *values_of(const description *d, cudnnBackendAttributeName_t name,
                                int64_t count)
{
    for (const attribute *a = d->attributes; a < d->attributes + d->attribute_count; a++)
        if (a->name == name && a->count == count) return a->values;
    double_violation("argument", "a descriptor lacks %d values of attribute %d", (int)count,
                     (int)name);
}

static void *pointer_of(const description *d, cudnnBackendAttributeName_t name)
{
    void *pointer;
    memcpy((void *)&pointer, values_of(d, name, 1), sizeof pointer);
    return pointer;
}

static const description *part_of(const description *d, cudnnBackendAttributeName_t name)
{
    const description *part = pointer_of(d, name);
    if (!part->is_final) double_violation("argument", "attribute %d is not finalized", (int)name);
    return part;
}

static void read_tensor(double_convolution *c, double_role role, const description *t)
{
    const int64_t *dims = values_of(t, CUDNN_ATTR_TENSOR_DIMENSIONS, 4);
    const int64_t *strides = values_of(t, CUDNN_ATTR_TENSOR_STRIDES, 4);
    const int64_t packed[] = {dims[1] * dims[2] * dims[3], 1, dims[3] * dims[1], dims[1]};
    if (memcmp(strides, packed, sizeof packed) != 0)
        double_violation("not-modelled", "a tensor that is not packed with its channels last");
    int64_t type = *values_of(t, CUDNN_ATTR_TENSOR_DATA_TYPE, 1);
    if (role == DOUBLE_X) c->bf16 = type == CUDNN_DATA_BFLOAT16;
    if (type != (c->bf16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT))
        double_violation("data-type", "a convolution's tensors must all be floats, or all bf16");
    if (c->bf16) double_check_bf16("a convolution");
    c->shapes[role] =
        (double_shape){(size_t)dims[0], (size_t)dims[1], (size_t)dims[2], (size_t)dims[3]};
    c->ids[role] = *values_of(t, CUDNN_ATTR_TENSOR_UNIQUE_ID, 1);
    c->alignments[role] = (size_t)*values_of(t, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, 1);
}

static void read_window(double_convolution *c, const description *w)
{
    if (*values_of(w, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, 1) != CUDNN_DATA_FLOAT)
        double_violation("data-type", "a convolution that does not sum in floats");
    c->flipped = *values_of(w, CUDNN_ATTR_CONVOLUTION_CONV_MODE, 1) == CUDNN_CONVOLUTION;
    for (size_t axis = 0; axis < 2; axis++) {
        c->paddings[axis] = (int)values_of(w, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, 2)[axis];
        c->strides[axis] = (int)values_of(w, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, 2)[axis];
        if (values_of(w, CUDNN_ATTR_CONVOLUTION_DILATIONS, 2)[axis] != 1 ||
            values_of(w, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, 2)[axis] != c->paddings[axis])
            double_violation("not-modelled", "a dilation, or uneven padding");
    }
}

static size_t places(const double_convolution *c, size_t axis, size_t size, size_t taps)
{
    size_t padded = size + 2 * (size_t)c->paddings[axis];
    return taps > padded ? 0 : 1 + (padded - taps) / (size_t)c->strides[axis];
}

static void check_shapes(const double_convolution *c)
{
    double_shape x = c->shapes[DOUBLE_X];
    double_shape w = c->shapes[DOUBLE_W];
    double_shape y = c->shapes[DOUBLE_Y];
    if (x.c % w.c != 0 || w.n % (x.c / w.c) != 0 || y.n != x.n || y.c != w.n ||
        y.h != places(c, 0, x.h, w.h) || y.w != places(c, 1, x.w, w.w))
        double_violation("shape", "a convolution's tensors do not fit each other");
}

#define OPERATION(name) CUDNN_ATTR_OPERATION_CONVOLUTION_##name
static void read_operation(description *d, double_role written)
{
    /* The three tensors, the window, alpha and beta. */
    static const cudnnBackendAttributeName_t names[DOUBLE_ROLES][6] = {
        [DOUBLE_X] = {OPERATION(BWD_DATA_DX), OPERATION(BWD_DATA_W), OPERATION(BWD_DATA_DY),
                      OPERATION(BWD_DATA_CONV_DESC), OPERATION(BWD_DATA_ALPHA),
                      OPERATION(BWD_DATA_BETA)},
        [DOUBLE_W] = {OPERATION(BWD_FILTER_X), OPERATION(BWD_FILTER_DW), OPERATION(BWD_FILTER_DY),
                      OPERATION(BWD_FILTER_CONV_DESC), OPERATION(BWD_FILTER_ALPHA),
                      OPERATION(BWD_FILTER_BETA)},
        [DOUBLE_Y] = {OPERATION(FORWARD_X), OPERATION(FORWARD_W), OPERATION(FORWARD_Y),
                      OPERATION(FORWARD_CONV_DESC), OPERATION(FORWARD_ALPHA),
                      OPERATION(FORWARD_BETA)}};
    const int64_t one_as_float = 0x3f800000;
    d->convolution.written = written;
    for (double_role role = DOUBLE_X; role < DOUBLE_ROLES; role++)
        read_tensor(&d->convolution, role, part_of(d, names[written][role]));
    read_window(&d->convolution, part_of(d, names[written][3]));
    if (*values_of(d, names[written][4], 1) != one_as_float ||
        *values_of(d, names[written][5], 1) != 0)
        double_violation("not-modelled", "a convolution that scales or blends its result");
    check_shapes(&d->convolution);
}

static void check_handle(const description *d, cudnnBackendAttributeName_t name)
{
    double_lock();
    double_handle_check("cudnnBackendFinalize", pointer_of(d, name), DOUBLE_CUDNN);
    double_leave();
}

/* The one call here that a fault can fail: as an engine that refuses the problem. */
static cudnnStatus_t finalize_plan(description *plan)
{
    check_handle(plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE);
    const description *config = part_of(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
    const engine *e = &engines[config->engine];
    cudaError_t status = double_start("cudnnBackendFinalize", NULL);
    cudnnStatus_t result = finish(status);
    if (e->refuses || status == cudaErrorUnknown) return CUDNN_STATUS_NOT_SUPPORTED;
    double_convolution *c = &plan->convolution;
    *c = config->convolution;
    plan->engine = config->engine;
    c->on_tensor_cores = e->note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    /* It depends on all that the real one may, so that another plan's is often too small. */
    c->workspace_bytes =
        1024 + double_shape_count(c->shapes[c->written]) % 1000003 + 512 * (size_t)plan->engine;
    plan->is_final = result == CUDNN_STATUS_SUCCESS;
    return result;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor)
{
    description *d = descriptor;
    if (d->kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) return finalize_plan(d);
    if (d->kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
        read_operation(d, DOUBLE_Y);
    if (d->kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR)
        read_operation(d, DOUBLE_X);
    if (d->kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR)
        read_operation(d, DOUBLE_W);
    if (d->kind == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) {
        check_handle(d, CUDNN_ATTR_OPERATIONGRAPH_HANDLE);
        d->convolution = part_of(d, CUDNN_ATTR_OPERATIONGRAPH_OPS)->convolution;
    }
    if (d->kind == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
        d->convolution = part_of(d, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH)->convolution;
    d->is_final = true;
    return CUDNN_STATUS_SUCCESS;
}

static void fill_in(description *out, const description *from, int64_t number)
{
    out->convolution = from->convolution;
    out->engine = number;
    out->is_final = true;
}

static int64_t list_configs(const description *heuristics, int64_t room, description **out)
{
    bool is_fallback =
        *values_of(heuristics, CUDNN_ATTR_ENGINEHEUR_MODE, 1) == CUDNN_HEUR_MODE_FALLBACK;
    int64_t count = is_fallback ? 1 : FALLBACK_ENGINE;
    for (int64_t i = 0; i < count && i < room; i++)
        fill_in(out[i], heuristics, is_fallback ? FALLBACK_ENGINE : i);
    return count;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t requestedElementCount, int64_t *elementCount,
                                       void *arrayOfElements)
{
    const description *d = descriptor;
    const engine *e = &engines[d->engine];
    if (!d->is_final || requestedElementCount < 1)
        double_violation("argument", "%s: not finalized, or no room for type %d", __func__,
                         (int)attributeType);
    *elementCount = 1;
    if (attributeName == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
        *elementCount = list_configs(d, requestedElementCount, (description **)arrayOfElements);
    } else if (attributeName == CUDNN_ATTR_ENGINECFG_ENGINE) {
        fill_in(*(description **)arrayOfElements, d, d->engine);
    } else if (attributeName == CUDNN_ATTR_ENGINE_GLOBAL_INDEX) {
        *(int64_t *)arrayOfElements = d->engine;
    } else if (attributeName == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
        *(cudnnBackendNumericalNote_t *)arrayOfElements = e->note;
        *elementCount = e->note != CUDNN_NUMERICAL_NOTE_TYPE_COUNT;
    } else if (attributeName == CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE) {
        *(cudnnBackendBehaviorNote_t *)arrayOfElements = CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION;
        *elementCount = e->is_compiled_late;
    } else if (attributeName == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) {
        *(int64_t *)arrayOfElements = (int64_t)d->convolution.workspace_bytes;
    } else {
        double_violation("not-modelled", "%s: attribute %d", __func__, (int)attributeName);
    }
    return CUDNN_STATUS_SUCCESS;
}

static void check_engine(const engine *e)
{
    if (e->note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC)
        double_violation("determinism", "cudnnBackendExecute: this engine adds in any order");
    if (e->note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
        e->note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS)
        double_violation("math-type", "cudnnBackendExecute: this engine rounds more than it may");
    if (e->is_compiled_late)
        double_violation("not-modelled", "cudnnBackendExecute: an engine compiled at run time");
}

static void *tensor_with_id(const description *pack, int64_t id)
{
    const int64_t *ids = values_of(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, DOUBLE_ROLES);
    const int64_t *pointers = values_of(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, DOUBLE_ROLES);
    void *pointer = NULL;
    for (size_t i = 0; i < DOUBLE_ROLES; i++)
        if (ids[i] == id) memcpy((void *)&pointer, &pointers[i], sizeof pointer);
    return pointer;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack)
{
    const description *plan = executionPlan;
    const description *pack = variantPack;
    double_lock();
    double_handle_check(__func__, handle, DOUBLE_CUDNN);
    cudaError_t status = double_start_work(__func__, handle->stream);
    double_leave();
    if (status != cudaSuccess) return finish(status);
    if (!plan->is_final || !pack->is_final)
        double_violation("argument", "%s: not finalized", __func__);
    check_engine(&engines[plan->engine]);
    void *tensors[DOUBLE_ROLES];
    for (double_role role = DOUBLE_X; role < DOUBLE_ROLES; role++)
        tensors[role] = tensor_with_id(pack, plan->convolution.ids[role]);
    double_convolve(handle->stream, &plan->convolution, tensors,
                    pointer_of(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE));
    return finish(cudaSuccess);
}

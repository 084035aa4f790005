/* The back-end table for an NVIDIA GPU. All work goes to one stream, which libelastic shares, so
 * nothing within a step has to wait for anything else on the host. */
#include <stdlib.h>

#include "common/base/module.h"
#include "common/base/text.h"
#include "trainer/backend/cuda.h"
#include "trainer/backend/cuda/kernels.h"
#include "trainer/backend/cuda/ops.h"

typedef struct {
    el_backend base;
    el_cuda_gpu gpu;
    el_precision precision;
} cuda_backend;

static el_cuda_queue queue_of(const el_backend *backend)
{
    return (el_cuda_queue){&((const cuda_backend *)backend)->gpu, backend->stream};
}

static void destroy(el_backend *backend)
{
    el_error ignored;
    el_cuda_queue queue = queue_of(backend);
    if (queue.stream) (void)el_cuda_enter(&queue, &ignored);
    el_cuda_stream_destroy(queue.stream);
    el_cuda_gpu_deinit(&((cuda_backend *)backend)->gpu);
    free(backend);
}

static el_status allocate(el_backend *backend, size_t bytes, void **out, el_error *err)
{
    el_cuda_queue queue = queue_of(backend);
    return el_cuda_allocate(&queue, bytes, out, err);
}

static void release(el_backend *backend, void *memory)
{
    el_cuda_queue queue = queue_of(backend);
    el_cuda_release(&queue, memory);
}

static el_status lane_create(el_backend *backend, size_t batch_bytes, el_lane **out, el_error *err)
{
    el_precision precision = ((cuda_backend *)backend)->precision;
    return el_cuda_lane_create(queue_of(backend), precision, batch_bytes, out, err);
}

static el_status lane_wait(el_lane *lane, el_error *err)
{
    return el_cuda_wait(&lane->queue, err);
}

static el_status upload(el_lane *lane, void *to, const void *host, size_t bytes, el_error *err)
{
    EL_TRY(el_cuda_enter(&lane->queue, err));
    return el_upload_ring_upload(&lane->ring, to, host, bytes, err);
}

static el_status download(el_lane *lane, void *host, const void *from, size_t bytes, el_error *err)
{
    EL_TRY(el_cuda_enter(&lane->queue, err));
    EL_CUDA_TRY(el_cuda_copy(lane->queue.stream, host, from, bytes), "downloading");
    return el_cuda_wait(&lane->queue, err);
}

static const el_cuda_op_class *class_of(el_op_kind kind)
{
    switch (kind) {
    case EL_OP_UNFLATTEN:
    case EL_OP_FLATTEN: return &el_cuda_flatten;
    case EL_OP_CONVOLUTION: return &el_cuda_convolution;
    case EL_OP_MAX_POOL: return &el_cuda_max_pool;
    case EL_OP_AVERAGE_POOL:
    case EL_OP_GLOBAL_POOL: return &el_cuda_average_pool;
    case EL_OP_DROPOUT: return &el_cuda_dropout;
    case EL_OP_RELU: return &el_cuda_relu;
    case EL_OP_LINEAR: return &el_cuda_linear;
    case EL_OP_BATCH_NORM: return &el_cuda_batch_norm;
    }
    el_panic(__FILE__, __LINE__, "a known kind of operation");
}

/* Queued work does not need the descriptors that it was queued with. */
static void op_destroy(el_op *op)
{
    if (!op) return;
    if (op->state) op->class->deinit(op);
    el_rounding_detach(op);
    el_dnn_forget(op);
    free(op->state);
    free(op);
}

static el_status op_init(el_op *op, el_error *err)
{
    EL_TRY(el_cuda_enter(&op->lane->queue, err));
    EL_TRY(el_dnn_describe(op, err));
    if (op->class->state_bytes > 0) {
        op->state = calloc(1, op->class->state_bytes);
        if (!op->state) return el_fail_nomem(err, "creating an operation");
    }
    return op->class->init ? op->class->init(op, err) : EL_OK;
}

static el_status op_create(el_lane *lane, const el_op_spec *spec, el_op **out, el_error *err)
{
    el_op *op = malloc(sizeof *op);
    if (!op) return el_fail_nomem(err, "creating an operation");
    *op = (el_op){.class = class_of(spec->kind), .spec = *spec, .lane = lane};
    el_copy(op->kernels, sizeof op->kernels, op->class->kernels);
    el_status status = op_init(op, err);
    if (status != EL_OK) {
        op_destroy(op);
        return status;
    }
    *out = op;
    return EL_OK;
}

static const char *op_kernels(const el_op *op)
{
    return op->kernels;
}

static el_status forward(el_op *op, const el_op_values *values, el_error *err)
{
    EL_TRY(el_cuda_enter(&op->lane->queue, err));
    return op->class->forward(op, values, err);
}

static el_status backward(el_op *op, const el_op_values *values, const el_op_gradients *gradients,
                          el_error *err)
{
    EL_TRY(el_cuda_enter(&op->lane->queue, err));
    return op->class->backward(op, values, gradients, err);
}

static el_status add(el_lane *lane, float *sum, const float *a, const float *b, size_t count,
                     el_error *err)
{
    el_add_args args = {sum, a, b};
    EL_TRY(el_cuda_enter(&lane->queue, err));
    return el_cuda_check(el_launch_add(&lane->queue, &args, count), "adding", err);
}

static el_status copy_channels(el_lane *lane, float *to, const float *from,
                               const el_channel_range *range, bool into_whole, el_error *err)
{
    size_t pixels = range->whole.height * range->whole.width;
    size_t start = range->first * pixels;
    size_t length = range->count * pixels;
    size_t whole = el_shape_count(range->whole);
    el_copy_runs_args args = into_whole
                                 ? (el_copy_runs_args){to + start, from, length, whole, length}
                                 : (el_copy_runs_args){to, from + start, length, length, whole};
    EL_TRY(el_cuda_enter(&lane->queue, err));
    return el_cuda_check(el_launch_copy_runs(&lane->queue, &args, range->batch * length),
                         "copying channels", err);
}

static el_status score(el_lane *lane, const el_loss *loss, el_error *err)
{
    const char *doing = "computing the loss";
    el_sample_loss_args each = {loss->samples, loss->logits, loss->labels, loss->classes,
                                loss->smoothing};
    el_total_loss_args total = {loss->scores, loss->samples, loss->batch};
    el_loss_gradient_args gradient = {loss->gradient, loss->samples, loss->logits,   loss->labels,
                                      loss->batch,    loss->classes, loss->smoothing};
    EL_TRY(el_cuda_enter(&lane->queue, err));
    EL_CUDA_TRY(el_launch_sample_loss(&lane->queue, &each, loss->batch), doing);
    EL_CUDA_TRY(el_launch_total_loss(&lane->queue, &total, 1), doing);
    if (!loss->gradient) return EL_OK;
    return el_cuda_check(
        el_launch_loss_gradient(&lane->queue, &gradient, loss->batch * loss->classes), doing, err);
}

static el_status descend(el_lane *lane, const el_sgd *sgd, const el_update *update, el_error *err)
{
    el_descend_args args = {*update, *sgd};
    EL_TRY(el_cuda_enter(&lane->queue, err));
    return el_cuda_check(el_launch_descend(&lane->queue, &args, update->count),
                         "updating the weights", err);
}

static el_status adapt(el_lane *lane, const el_adamw *adamw, const el_update *update, el_error *err)
{
    el_adapt_args args = {*update, *adamw};
    EL_TRY(el_cuda_enter(&lane->queue, err));
    return el_cuda_check(el_launch_adapt(&lane->queue, &args, update->count),
                         "updating the weights", err);
}

static el_status track(el_lane *lane, float *running, const float *measured, size_t count,
                       el_error *err)
{
    el_track_args args = {running, measured};
    EL_TRY(el_cuda_enter(&lane->queue, err));
    return el_cuda_check(el_launch_track(&lane->queue, &args, count),
                         "updating a batch norm's statistics", err);
}

static el_status sum_squares(el_lane *lane, double *parts, const float *values, size_t count,
                             el_error *err)
{
    el_sum_squares_args args = {parts, values, count};
    EL_TRY(el_cuda_enter(&lane->queue, err));
    return el_cuda_check(el_launch_sum_squares(&lane->queue, &args, EL_SQUARE_PARTS),
                         "measuring the gradient", err);
}

static const el_backend_ops cuda_ops = {
    .destroy = destroy,
    .allocate = allocate,
    .release = release,
    .lane_create = lane_create,
    .lane_destroy = el_cuda_lane_destroy,
    .wait = lane_wait,
    .upload = upload,
    .download = download,
    .copy = el_cuda_lane_copy,
    .op_create = op_create,
    .op_destroy = op_destroy,
    .op_kernels = op_kernels,
    .forward = forward,
    .backward = backward,
    .add = add,
    .copy_channels = copy_channels,
    .loss = score,
    .sgd = descend,
    .adamw = adapt,
    .track = track,
    .sum_squares = sum_squares,
};

static el_status check_runtime(cudaError_t result, const char *doing, el_error *err)
{
    if (result == cudaSuccess) return EL_OK;
    return el_fail(err, EL_DEVICE_LOST, "the GPU failed while %s: %s (%s)", doing,
                   cudaGetErrorString(result), cudaGetErrorName(result));
}

/* cuBLAS repeats its bits only on the same architecture with the same number of multiprocessors. */
static el_status describe_numerics(cuda_backend *self, const struct cudaDeviceProp *gpu,
                                   el_error *err)
{
    const char *doing = "giving its version";
    int runtime;
    int blas[3];
    size_t dnn = cudnnGetVersion();
    EL_TRY(check_runtime(cudaRuntimeGetVersion(&runtime), doing, err));
    EL_BLAS_TRY(cublasGetProperty(MAJOR_VERSION, &blas[0]), doing);
    EL_BLAS_TRY(cublasGetProperty(MINOR_VERSION, &blas[1]), doing);
    EL_BLAS_TRY(cublasGetProperty(PATCH_LEVEL, &blas[2]), doing);
    el_format(self->base.numerics, sizeof self->base.numerics,
              "%.64s (sm_%d%d, %d multiprocessors), CUDA %d.%d, cuDNN %zu.%zu.%zu, cuBLAS "
              "%d.%d.%d, %s",
              gpu->name, gpu->major, gpu->minor, gpu->multiProcessorCount, runtime / 1000,
              runtime % 1000 / 10, dnn / 10000, dnn / 100 % 100, dnn % 100, blas[0], blas[1],
              blas[2], el_precision_names[self->precision]);
    static const char *const overrides[] = {
        "NVIDIA_TF32_OVERRIDE", "CUBLAS_EMULATE_SINGLE_PRECISION", "CUBLAS_EMULATION_STRATEGY"};
    for (size_t i = 0; i < EL_COUNT(overrides); i++) {
        const char *value = getenv(overrides[i]);
        if (value)
            el_append(self->base.numerics, sizeof self->base.numerics, ", %s=%s", overrides[i],
                      value);
    }
    return EL_OK;
}

static el_status init(cuda_backend *self, el_error *err)
{
    el_cuda_queue queue = queue_of(&self->base);
    EL_TRY(el_cuda_gpu_init(&self->gpu, self->base.gpu, &el_layer_program, err));
    struct cudaDeviceProp gpu;
    EL_TRY(check_runtime(cudaGetDeviceProperties(&gpu, self->base.gpu), "being described", err));
    if (self->precision == EL_BF16 && gpu.major < 8)
        return el_fail(err, EL_INVALID,
                       "precision is bf16, which needs compute capability 8.0, but GPU %d (%s) has "
                       "%d.%d; set precision=fp32",
                       self->base.gpu, gpu.name, gpu.major, gpu.minor);
    EL_TRY(el_cuda_stream_create(&queue.stream, err));
    self->base.stream = queue.stream;
    return describe_numerics(self, &gpu, err);
}

static el_status create(int gpu, el_precision precision, el_backend **out, el_error *err)
{
    cuda_backend *self = malloc(sizeof *self);
    if (!self) return el_fail_nomem(err, "opening the CUDA back end");
    *self = (cuda_backend){.base = {.ops = &cuda_ops,
                                    .memory = EL_CUDA_MEMORY,
                                    .gpu = gpu,
                                    .busy_lanes = 1,
                                    .warms_up = true},
                           .precision = precision};
    el_status status = init(self, err);
    if (status != EL_OK) {
        destroy(&self->base);
        return status;
    }
    *out = &self->base;
    return EL_OK;
}

static const el_cuda_ops_module module = {create};
EL_EXPORT_MODULE(module, el_dnn_check_installation);

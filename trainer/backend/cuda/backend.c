/* The back-end table for an NVIDIA GPU. All work goes to one stream, which libelastic shares, so
 * nothing within a step has to wait for anything else on the host. */
#include <stdlib.h>

#include "common/base/module.h"
#include "common/base/text.h"
#include "trainer/backend/cuda.h"
#include "trainer/backend/cuda/installation.h"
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

static el_status allocate_host(el_backend *backend, size_t bytes, void **out, el_error *err)
{
    el_cuda_queue queue = queue_of(backend);
    return el_cuda_allocate_pinned(&queue, bytes, out, err);
}

static void release_host(el_backend *backend, void *memory)
{
    el_cuda_queue queue = queue_of(backend);
    el_cuda_release_pinned(&queue, memory);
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

static el_status feed(el_lane *lane, float *to, const el_images *images, el_error *err)
{
    EL_TRY(el_cuda_enter(&lane->queue, err));
    return el_image_feed_send(&lane->feed, to, images, err);
}

static el_status copy(el_lane *lane, void *to, const void *from, size_t bytes, el_error *err)
{
    EL_TRY(el_cuda_enter(&lane->queue, err));
    return el_cuda_check(el_cuda_copy(lane->queue.stream, to, from, bytes), "copying", err);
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
    el_add_args args = {el_cuda_matrix(lane, 1, (el_shape){count, 1, 1}), sum, a, b};
    EL_TRY(el_cuda_enter(&lane->queue, err));
    return el_cuda_check(el_launch_add(&lane->queue, &args, el_matrix_indices(args.m)), "adding",
                         err);
}

static el_status copy_channels(el_lane *lane, float *to, const float *from,
                               const el_channel_range *range, bool into_whole, el_error *err)
{
    el_shape part = {range->count, range->whole.height, range->whole.width};
    el_copy_channels_args args = {.m = el_cuda_matrix(lane, range->batch, part),
                                  .whole = into_whole ? to : (float *)from,
                                  .part = into_whole ? (float *)from : to,
                                  .whole_columns = (uint32_t)range->whole.channels,
                                  .first_column = (uint32_t)range->first,
                                  .into_whole = into_whole};
    EL_TRY(el_cuda_check_size(range->batch, range->whole, err));
    EL_TRY(el_cuda_enter(&lane->queue, err));
    return el_cuda_check(el_launch_copy_channels(&lane->queue, &args, el_matrix_indices(args.m)),
                         "copying channels", err);
}

static el_status convert(el_lane *lane, float *to, const float *from, size_t count, bool to_floats,
                         el_error *err)
{
    el_reorder_args args = {.plain = to_floats ? to : (float *)from,
                            .channels_last = to_floats ? (float *)from : to,
                            .count = 1,
                            .channels = (uint32_t)count,
                            .pixels = 1,
                            .last_bf16 = el_is_bf16(lane),
                            .to_plain = to_floats};
    EL_TRY(el_cuda_enter(&lane->queue, err));
    return el_cuda_check(el_launch_reorder(&lane->queue, &args, el_reorder_indices(&args)),
                         "converting", err);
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

static el_status update(el_lane *lane, const el_update *updates, size_t count, el_error *err)
{
    EL_TRY(el_cuda_enter(&lane->queue, err));
    return el_cuda_check(el_launch_update_rows(&lane->queue, updates, count),
                         "updating the weights", err);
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
    .allocate_host = allocate_host,
    .release_host = release_host,
    .lane_create = lane_create,
    .lane_destroy = el_cuda_lane_destroy,
    .wait = lane_wait,
    .feed = feed,
    .upload = upload,
    .download = download,
    .copy = copy,
    .op_create = el_cuda_op_create,
    .op_destroy = el_cuda_op_destroy,
    .op_kernels = op_kernels,
    .forward = forward,
    .backward = backward,
    .add = add,
    .copy_channels = copy_channels,
    .convert = convert,
    .loss = score,
    .update = update,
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
                                    .recorder = &el_cuda_recorder,
                                    .traits = el_traits_of(EL_CUDA_MEMORY, precision)},
                           .precision = precision};
    el_status status = init(self, err);
    if (status != EL_OK) {
        destroy(&self->base);
        return status;
    }
    *out = &self->base;
    return EL_OK;
}

static el_status add_needs(el_lane *lane, const el_op_spec *spec, el_gpu_needs *needs,
                           el_error *err)
{
    el_op *op;
    EL_TRY(el_cuda_op_plan(lane, spec, &op, err));
    needs->workspace = EL_MAX(needs->workspace, op->needs.scratch + EL_BLAS_WORKSPACE_BYTES);
    needs->weights += op->needs.weights;
    needs->kept += op->needs.own;
    el_cuda_op_destroy(op);
    return EL_OK;
}

static el_status measure(el_backend *backend, const el_op_spec *specs, size_t count,
                         size_t batch_bytes, el_gpu_needs *out, el_error *err)
{
    el_lane *lane;
    EL_TRY(lane_create(backend, 0, &lane, err));
    *out = (el_gpu_needs){.images = EL_FEED_BUFFERS * batch_bytes};
    el_status status = EL_OK;
    for (size_t i = 0; status == EL_OK && i < count; i++)
        status = add_needs(lane, &specs[i], out, err);
    el_cuda_lane_destroy(lane);
    return status;
}

static const el_cuda_ops_module module = {create, measure};
EL_EXPORT_MODULE(module, el_dnn_check_installation);

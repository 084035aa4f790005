/* cuDNN's handle, the reading of its descriptors, and the calls that broadcast or sum a bias. */
#include "tensors.h"

#include "arithmetic.h"

struct cudnnContext {
    cudaStream_t stream;
};

cudaError_t double_cudnn_start(const char *call, cudnnHandle_t handle)
{
    cudaError_t status = double_start(call, NULL);
    double_handle_check(call, handle, DOUBLE_CUDNN);
    return status;
}

cudaError_t double_cudnn_start_work(const char *call, cudnnHandle_t handle)
{
    double_lock();
    double_handle_check(call, handle, DOUBLE_CUDNN);
    cudaError_t status = double_start_work(call, handle->stream);
    double_leave();
    return status;
}

cudnnStatus_t double_cudnn_finish(cudaError_t status)
{
    double_leave();
    if (status == cudaSuccess) return CUDNN_STATUS_SUCCESS;
    return status == cudaErrorUnknown ? CUDNN_STATUS_INTERNAL_ERROR
                                      : CUDNN_STATUS_EXECUTION_FAILED_CUDART;
}

cudnnStatus_t double_cudnn_queue(const char *call, cudnnHandle_t handle, bool (*run)(void *data),
                                 const void *data, size_t data_bytes)
{
    double_enqueue(handle->stream, &(double_work){call, run, data, data_bytes, false});
    return double_cudnn_finish(cudaSuccess);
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
    return double_cudnn_finish(status);
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId)
{
    cudaError_t status = double_start(__func__, streamId);
    double_handle_check(__func__, handle, DOUBLE_CUDNN);
    double_check_stream(__func__, streamId);
    if (status == cudaSuccess) handle->stream = streamId;
    return double_cudnn_finish(status);
}

void double_check_descriptor(const char *call, cudnnStatus_t status)
{
    if (status != CUDNN_STATUS_SUCCESS)
        double_violation("argument", "%s: a descriptor cannot be read: %s", call,
                         cudnnGetErrorString(status));
}

double_shape double_typed_shape_of(const char *call, cudnnTensorDescriptor_t descriptor,
                                   cudnnDataType_t wanted)
{
    cudnnDataType_t type;
    int rank;
    int sizes[CUDNN_DIM_MAX];
    int strides[CUDNN_DIM_MAX];
    double_check_descriptor(
        call, cudnnGetTensorNdDescriptor(descriptor, CUDNN_DIM_MAX, &type, &rank, sizes, strides));
    if (rank != 4) double_violation("not-modelled", "%s: a tensor of %d dimensions", call, rank);
    if (type != wanted)
        double_violation("data-type", "%s: a tensor of type %d, not %d", call, (int)type,
                         (int)wanted);
    bool floats = type == CUDNN_DATA_FLOAT;
    const int *fastest_first = floats ? (const int[]){3, 2, 1, 0} : (const int[]){1, 3, 2, 0};
    int64_t packed = 1;
    for (const int *i = fastest_first; i < fastest_first + 4; packed *= sizes[*i++])
        if (sizes[*i] > 1 && strides[*i] != packed)
            double_violation("not-modelled", "%s: a tensor that is not packed as %s", call,
                             floats ? "NCHW" : "NHWC");
    return (double_shape){(size_t)sizes[0], (size_t)sizes[1], (size_t)sizes[2], (size_t)sizes[3]};
}

double_shape double_shape_of(const char *call, cudnnTensorDescriptor_t descriptor)
{
    return double_typed_shape_of(call, descriptor, CUDNN_DATA_FLOAT);
}

size_t double_shape_count(double_shape shape)
{
    return shape.n * shape.c * shape.h * shape.w;
}

void double_check_shape(const char *call, const char *name, double_shape got, double_shape wanted)
{
    if (got.n != wanted.n || got.c != wanted.c || got.h != wanted.h || got.w != wanted.w)
        double_violation("shape", "%s: %s is %zux%zux%zux%zu, and must be %zux%zux%zux%zu", call,
                         name, got.n, got.c, got.h, got.w, wanted.n, wanted.c, wanted.h, wanted.w);
}

size_t double_window_places(const char *call, size_t size, int window, int padding, int stride)
{
    size_t padded = size + 2 * (size_t)padding;
    if (window < 1 || stride < 1 || (size_t)window > padded)
        double_violation("shape", "%s: a window of %d with stride %d over %zu", call, window,
                         stride, padded);
    return 1 + (padded - (size_t)window) / (size_t)stride;
}

/* `small` has a size of 1 on some of the axes of `large`. */
typedef struct {
    const char *call;
    double_shape small_shape, large_shape;
    const void *small, *large;
    float alpha, beta;
} broadcast;

typedef struct {
    float *small, *large;
} broadcast_memory;

static broadcast_memory reach(const broadcast *b)
{
    return (broadcast_memory){
        double_resolve_floats(b->call, b->small, double_shape_count(b->small_shape)),
        double_resolve_floats(b->call, b->large, double_shape_count(b->large_shape))};
}

/* The start of the row of `small` that goes with a row of `large`. */
static size_t small_row(const broadcast *b, size_t row)
{
    double_shape s = b->small_shape;
    double_shape l = b->large_shape;
    return ((row / l.h / l.c % s.n * s.c + row / l.h % l.c % s.c) * s.h + row % l.h % s.h) * s.w;
}

static bool run_addition(void *data)
{
    const broadcast *b = data;
    broadcast_memory m = reach(b);
    size_t width = b->large_shape.w;
    size_t step = b->small_shape.w > 1;
    for (size_t row = 0; row < double_shape_count(b->large_shape) / width; row++) {
        const float *addends = m.small + small_row(b, row);
        for (size_t i = 0; i < width; i++)
            double_blend(&m.large[row * width + i], &addends[i * step], 1, b->alpha, b->beta);
    }
    return true;
}

static bool run_bias_gradient(void *data)
{
    const broadcast *b = data;
    broadcast_memory m = reach(b);
    double_shape s = b->large_shape;
    for (size_t c = 0; c < s.c; c++) {
        double sum = 0;
        for (size_t n = 0; n < s.n; n++)
            for (size_t i = 0; i < s.h * s.w; i++)
                sum += m.large[(n * s.c + c) * s.h * s.w + i];
        double_blend(&m.small[c], &(float){(float)sum}, 1, b->alpha, b->beta);
    }
    return true;
}

cudnnStatus_t cudnnAddTensor(cudnnHandle_t handle, const void *alpha, cudnnTensorDescriptor_t aDesc,
                             const void *A, const void *beta, cudnnTensorDescriptor_t cDesc,
                             void *C)
{
    cudaError_t status = double_cudnn_start_work(__func__, handle);
    if (status != cudaSuccess) return double_cudnn_finish(status);
    double_shape a = double_shape_of(__func__, aDesc);
    double_shape c = double_shape_of(__func__, cDesc);
    double_check_shape(__func__, "A", a,
                       (double_shape){a.n == 1 ? 1 : c.n, a.c == 1 ? 1 : c.c, a.h == 1 ? 1 : c.h,
                                      a.w == 1 ? 1 : c.w});
    broadcast b = {__func__, a, c, A, C, *(const float *)alpha, *(const float *)beta};
    (void)reach(&b);
    return double_cudnn_queue(__func__, handle, run_addition, &b, sizeof b);
}

cudnnStatus_t cudnnConvolutionBackwardBias(cudnnHandle_t handle, const void *alpha,
                                           cudnnTensorDescriptor_t dyDesc, const void *dy,
                                           const void *beta, cudnnTensorDescriptor_t dbDesc,
                                           void *db)
{
    cudaError_t status = double_cudnn_start_work(__func__, handle);
    if (status != cudaSuccess) return double_cudnn_finish(status);
    double_shape bias = double_shape_of(__func__, dbDesc);
    double_shape y = double_shape_of(__func__, dyDesc);
    double_check_shape(__func__, "db", bias, (double_shape){1, y.c, 1, 1});
    broadcast b = {__func__, bias, y, db, dy, *(const float *)alpha, *(const float *)beta};
    (void)reach(&b);
    return double_cudnn_queue(__func__, handle, run_bias_gradient, &b, sizeof b);
}

/* libelastic's device table for an NVIDIA GPU. It needs the driver and NCCL, and no more. */
#include <stdatomic.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/module.h"
#include "trainer/comm/cuda/communicator.h"
#include "trainer/core/sum/cuda/kernels.h"
#include "trainer/core/sum/pending.h"

_Static_assert((int)EL_PENDING_ROWS == (int)EL_TABLE_ROWS, "each flush is one launch");

typedef struct cuda_gpu cuda_gpu;

typedef struct {
    el_device base;
    el_cuda_queue queue;
    cuda_gpu *gpu;
} cuda_device;

/* What the two queues share. */
struct cuda_gpu {
    el_cuda_gpu cuda;
    cuda_device main, side; /* the first has the caller's stream */
    el_cu_stream fetches;
    el_cu_event fetchable;
    _Atomic(el_cu_result) failure; /* of a call that could not say so */
    el_nccl nccl;
};

static cuda_device *cuda_of(const el_device *device)
{
    return (cuda_device *)device;
}

static bool remember(cuda_device *self, el_cu_result result)
{
    if (result != EL_CU_SUCCESS) self->gpu->failure = result;
    return result == EL_CU_SUCCESS;
}

static bool enter_quietly(cuda_device *self)
{
    return remember(self, cuCtxSetCurrent(self->queue.gpu->context));
}

static el_status enter(cuda_device *self, el_error *err)
{
    EL_CUDA_TRY(self->gpu->failure, "queueing work");
    return el_cuda_enter(&self->queue, err);
}

static el_status allocate(const el_device *device, size_t bytes, void **out, el_error *err)
{
    return el_cuda_allocate(&cuda_of(device)->queue, bytes, out, err);
}

static void release(const el_device *device, void *memory)
{
    el_cuda_release(&cuda_of(device)->queue, memory);
}

static el_status allocate_pinned(const el_device *device, size_t bytes, void **out, el_error *err)
{
    return el_cuda_allocate_pinned(&cuda_of(device)->queue, bytes, out, err);
}

/* Fetches are the last to touch pinned memory, as copies are over when they return. */
static void release_pinned(const el_device *device, void *memory)
{
    cuda_device *self = cuda_of(device);
    el_cuda_release_pinned(&(el_cuda_queue){self->queue.gpu, self->gpu->fetches}, memory);
}

static void zero(const el_device *device, void *memory, size_t bytes)
{
    cuda_device *self = cuda_of(device);
    if (bytes > 0 && enter_quietly(self))
        remember(self, el_cuda_fill(self->queue.stream, memory, 0, bytes));
}

static el_status copy(const el_device *device, void *to, const void *from, size_t bytes,
                      el_error *err)
{
    cuda_device *self = cuda_of(device);
    EL_TRY(enter(self, err));
    EL_CUDA_TRY(el_cuda_copy(self->queue.stream, to, from, bytes), "copying");
    return el_cuda_wait(&self->queue, err);
}

static void fetch(const el_device *device, void *pinned, const void *from, size_t bytes)
{
    cuda_device *self = cuda_of(device);
    if (bytes > 0 && enter_quietly(self) &&
        remember(self, el_cuda_order(self->queue.stream, self->gpu->fetches, self->gpu->fetchable)))
        remember(self, el_cuda_copy(self->gpu->fetches, pinned, from, bytes));
}

/* Polls, because another thread may have a collective pending, and then no call may block. */
static el_status await_fetches(const el_device *device, el_error *err)
{
    cuda_device *self = cuda_of(device);
    EL_TRY(enter(self, err));
    for (;;) {
        bool idle;
        EL_TRY(el_cuda_is_idle(self->gpu->fetches, &idle, err));
        if (idle) return EL_OK;
        el_sleep_seconds(1e-4);
    }
}

static el_status create_fence(const el_device *device, void **out, el_error *err)
{
    el_cu_event event;
    EL_TRY(enter(cuda_of(device), err));
    EL_TRY(el_cuda_event_create(&event, err));
    *out = event;
    return EL_OK;
}

static void destroy_fence(const el_device *device, void *fence)
{
    (void)enter_quietly(cuda_of(device));
    el_cuda_event_destroy(fence);
}

static void signal_fence(const el_device *device, void *fence)
{
    cuda_device *self = cuda_of(device);
    if (enter_quietly(self)) remember(self, cuEventRecord(fence, self->queue.stream));
}

static void await_fence(const el_device *device, void *fence)
{
    cuda_device *self = cuda_of(device);
    if (enter_quietly(self)) remember(self, cuStreamWaitEvent(self->queue.stream, fence, 0));
}

static void find_peak(const el_device *device, uint32_t *peak, const float *values, size_t count)
{
    cuda_device *self = cuda_of(device);
    size_t threads = (count + EL_VALUES_PER_INDEX - 1) / EL_VALUES_PER_INDEX;
    el_find_peak_args args = {peak, values, count, threads};
    if (enter_quietly(self)) remember(self, el_launch_find_peak(&self->queue, &args, threads));
}

static void accumulate(const el_device *device, const el_addition *rows, size_t count)
{
    cuda_device *self = cuda_of(device);
    if (enter_quietly(self)) remember(self, el_launch_accumulate_rows(&self->queue, rows, count));
}

static void convert(const el_device *device, const el_conversion *rows, size_t count)
{
    cuda_device *self = cuda_of(device);
    if (enter_quietly(self)) remember(self, el_launch_convert_rows(&self->queue, rows, count));
}

static void count_values(const el_device *device, const el_counting *rows, size_t count)
{
    cuda_device *self = cuda_of(device);
    if (enter_quietly(self)) remember(self, el_launch_count_values_rows(&self->queue, rows, count));
}

static void checksum(const el_device *device, const el_hashing *rows, size_t count)
{
    cuda_device *self = cuda_of(device);
    if (enter_quietly(self)) remember(self, el_launch_checksum_rows(&self->queue, rows, count));
}

static el_status create_comm(const el_device *device, el_links *links, size_t max_chunk_bytes,
                             el_wait *wait, el_comm **out, el_error *err)
{
    (void)max_chunk_bytes;
    EL_TRY(enter(cuda_of(device), err));
    return el_nccl_connect(&cuda_of(device)->gpu->nccl, links, wait, out, err);
}

static void reserve_for_comm(const el_device *device)
{
    if (!device->comm_is_outdated) el_nccl_reserve(&cuda_of(device)->gpu->nccl);
}

static el_status check_wear(const el_device *device, el_error *err)
{
    const el_error *wear = &cuda_of(device)->gpu->nccl.wear;
    if (wear->status != EL_OK) *err = *wear;
    return wear->status;
}

static void destroy(const el_device *device)
{
    cuda_gpu *gpu = cuda_of(device)->gpu;
    if (gpu->cuda.context) (void)enter_quietly(&gpu->main);
    el_nccl_deinit(&gpu->nccl);
    el_cuda_stream_destroy(gpu->side.queue.stream);
    el_cuda_stream_destroy(gpu->fetches);
    el_cuda_event_destroy(gpu->fetchable);
    el_cuda_gpu_deinit(&gpu->cuda);
    free(gpu);
}

static const el_device table = {.memory = ELASTIC_CUDA,
                                .destroy = destroy,
                                .allocate = allocate,
                                .reserve = allocate,
                                .release = release,
                                .allocate_pinned = allocate_pinned,
                                .release_pinned = release_pinned,
                                .zero = zero,
                                .discard = zero,
                                .copy = copy,
                                .fetch = fetch,
                                .await_fetches = await_fetches,
                                .create_fence = create_fence,
                                .destroy_fence = destroy_fence,
                                .signal_fence = signal_fence,
                                .await_fence = await_fence,
                                .accumulate = accumulate,
                                .find_peak = find_peak,
                                .convert = convert,
                                .count_values = count_values,
                                .checksum = checksum,
                                .create_comm = create_comm,
                                .reserve_for_comm = reserve_for_comm,
                                .check_wear = check_wear};

static el_status init(cuda_gpu *gpu, int index, const char *host, el_error *err)
{
    EL_TRY(el_cuda_gpu_init(&gpu->cuda, index, &el_sum_program, err));
    /* A bucket is a chain of short kernels, and all ranks wait while one of them queues behind a
     * backward pass. */
    EL_TRY(el_cuda_urgent_stream_create(&gpu->side.queue.stream, err));
    EL_TRY(el_cuda_stream_create(&gpu->fetches, err));
    EL_TRY(el_cuda_event_create(&gpu->fetchable, err));
    EL_TRY(el_nccl_init(&gpu->nccl, gpu->side.queue, host, err));
    el_device *base = &gpu->main.base;
    base->side = &gpu->side.base;
    base->comm_family = gpu->nccl.environment.family;
    base->comm_is_outdated = gpu->nccl.environment.is_outdated;
    base->comm_timeout_ms = gpu->nccl.environment.timeout_ms;
    base->comm_place = gpu->nccl.environment.place;
    gpu->side.base = *base;
    return EL_OK;
}

static el_status open_device(int index, void *stream, const char *host, const el_device **out,
                             el_error *err)
{
    /* The library is called from several threads, and for each that handle names another stream. */
    if ((uintptr_t)stream == EL_CU_STREAM_PER_THREAD)
        return el_fail(err, EL_INVALID, "elastic_config.cuda_stream cannot be cudaStreamPerThread");
    cuda_gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu) return el_fail_nomem(err, "opening the GPU");
    gpu->main = (cuda_device){table, {&gpu->cuda, stream}, gpu};
    gpu->side = (cuda_device){table, {&gpu->cuda, NULL}, gpu};
    el_status status = init(gpu, index, host, err);
    if (status != EL_OK) {
        destroy(&gpu->main.base);
        return status;
    }
    *out = &gpu->main.base;
    return EL_OK;
}

static el_status check(el_error *err)
{
    el_nccl_environment environment;
    EL_TRY(el_cuda_check_driver(err));
    return el_nccl_environment_read(&environment, err);
}

static const el_cuda_sums_module module = {open_device};
EL_EXPORT_MODULE(module, check);

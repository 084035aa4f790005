/* libelastic's device table for an NVIDIA GPU. It needs the CUDA runtime and NCCL, and no more. */
#include <stdatomic.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/module.h"
#include "trainer/comm/cuda/communicator.h"
#include "trainer/core/sum/cuda/kernels.h"
#include "trainer/core/sum/device.h"

enum { VALUES_PER_THREAD = 8, CHECKSUM_BYTES_PER_THREAD = 256 };

typedef struct {
    el_device base;
    el_cuda_queue queue; /* the caller's stream */
    cudaStream_t fetches;
    cudaEvent_t fetchable;
    _Atomic(cudaError_t) failure; /* of a call that could not say so */
    el_nccl nccl;
} cuda_device;

static cuda_device *cuda_of(const el_device *device)
{
    return (cuda_device *)device;
}

static bool remember(cuda_device *self, cudaError_t result)
{
    if (result != cudaSuccess) self->failure = result;
    return result == cudaSuccess;
}

static bool enter_quietly(cuda_device *self)
{
    return remember(self, cudaSetDevice(self->queue.gpu));
}

static el_status enter(cuda_device *self, el_error *err)
{
    EL_CUDA_TRY(self->failure, "queueing work");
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
    el_cuda_release_pinned(&(el_cuda_queue){self->queue.gpu, self->fetches}, memory);
}

static void zero(const el_device *device, void *memory, size_t bytes)
{
    cuda_device *self = cuda_of(device);
    if (bytes > 0 && enter_quietly(self))
        remember(self, cudaMemsetAsync(memory, 0, bytes, self->queue.stream));
}

static el_status copy(const el_device *device, void *to, const void *from, size_t bytes,
                      el_error *err)
{
    cuda_device *self = cuda_of(device);
    EL_TRY(enter(self, err));
    if (bytes > 0)
        EL_CUDA_TRY(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, self->queue.stream),
                    "copying");
    return el_cuda_wait(&self->queue, err);
}

static void fetch(const el_device *device, void *pinned, const void *from, size_t bytes)
{
    cuda_device *self = cuda_of(device);
    if (bytes > 0 && enter_quietly(self) &&
        remember(self, el_cuda_order(self->queue.stream, self->fetches, self->fetchable)))
        remember(self, cudaMemcpyAsync(pinned, from, bytes, cudaMemcpyDeviceToHost, self->fetches));
}

/* Polls, because another thread may have a collective pending, and then no call may block. */
static el_status await_fetches(const el_device *device, el_error *err)
{
    cuda_device *self = cuda_of(device);
    EL_TRY(enter(self, err));
    for (;;) {
        bool idle;
        EL_TRY(el_cuda_is_idle(self->fetches, &idle, err));
        if (idle) return EL_OK;
        el_sleep_seconds(1e-4);
    }
}

static void accumulate(const el_device *device, int64_t *sums, const float *values, size_t count,
                       double factor, uint32_t *peak)
{
    cuda_device *self = cuda_of(device);
    size_t threads = (count + VALUES_PER_THREAD - 1) / VALUES_PER_THREAD;
    el_accumulate_args args = {sums, values, peak, count, threads, factor};
    if (enter_quietly(self))
        remember(self, el_launch_accumulate(self->queue.stream, &args, threads));
}

static void find_peak(const el_device *device, uint32_t *peak, const float *values, size_t count)
{
    cuda_device *self = cuda_of(device);
    size_t threads = (count + VALUES_PER_THREAD - 1) / VALUES_PER_THREAD;
    el_find_peak_args args = {peak, values, count, threads};
    if (enter_quietly(self))
        remember(self, el_launch_find_peak(self->queue.stream, &args, threads));
}

static void to_float(const el_device *device, float *out, const int64_t *sums, size_t count,
                     double factor)
{
    cuda_device *self = cuda_of(device);
    el_to_float_args args = {out, sums, factor};
    if (enter_quietly(self)) remember(self, el_launch_to_float(self->queue.stream, &args, count));
}

static void checksum(const el_device *device, uint64_t *total, const void *memory, size_t bytes,
                     uint32_t key)
{
    cuda_device *self = cuda_of(device);
    size_t threads = (bytes + CHECKSUM_BYTES_PER_THREAD - 1) / CHECKSUM_BYTES_PER_THREAD;
    el_checksum_args args = {total, memory, bytes, threads, key};
    if (enter_quietly(self)) remember(self, el_launch_checksum(self->queue.stream, &args, threads));
}

static el_status create_comm(const el_device *device, el_links *links, size_t max_chunk,
                             el_wait *wait, el_comm **out, el_error *err)
{
    (void)max_chunk;
    EL_TRY(enter(cuda_of(device), err));
    return el_nccl_connect(&cuda_of(device)->nccl, links, wait, out, err);
}

static el_status check_wear(const el_device *device, el_error *err)
{
    const el_error *wear = &cuda_of(device)->nccl.wear;
    if (wear->status != EL_OK) *err = *wear;
    return wear->status;
}

static void destroy(const el_device *device)
{
    cuda_device *self = cuda_of(device);
    (void)enter_quietly(self);
    el_nccl_deinit(&self->nccl);
    el_cuda_stream_destroy(self->fetches);
    el_cuda_event_destroy(self->fetchable);
    free(self);
}

static el_status init(cuda_device *self, const char *host, el_error *err)
{
    EL_TRY(enter(self, err));
    EL_TRY(el_cuda_stream_create(&self->fetches, err));
    EL_TRY(el_cuda_event_create(&self->fetchable, err));
    EL_TRY(el_nccl_init(&self->nccl, self->queue, host, err));
    self->base.comm_family = self->nccl.environment.family;
    self->base.comm_timeout_ms = self->nccl.environment.timeout_ms;
    self->base.comm_place = self->nccl.environment.place;
    return EL_OK;
}

static el_status open_device(int gpu, void *stream, const char *host, const el_device **out,
                             el_error *err)
{
    /* NCCL queues from a thread of its own, for which that handle would name another stream. */
    if (stream == cudaStreamPerThread)
        return el_fail(err, EL_INVALID, "elastic_config.cuda_stream cannot be cudaStreamPerThread");
    cuda_device *self = calloc(1, sizeof *self);
    if (!self) return el_fail_nomem(err, "opening the GPU");
    self->base = (el_device){.memory = ELASTIC_CUDA,
                             .destroy = destroy,
                             .allocate = allocate,
                             .release = release,
                             .allocate_pinned = allocate_pinned,
                             .release_pinned = release_pinned,
                             .zero = zero,
                             .copy = copy,
                             .fetch = fetch,
                             .await_fetches = await_fetches,
                             .accumulate = accumulate,
                             .find_peak = find_peak,
                             .to_float = to_float,
                             .checksum = checksum,
                             .create_comm = create_comm,
                             .check_wear = check_wear};
    self->queue = (el_cuda_queue){gpu, stream};
    el_status status = init(self, host, err);
    if (status != EL_OK) {
        destroy(&self->base);
        return status;
    }
    *out = &self->base;
    return EL_OK;
}

static el_status check(el_error *err)
{
    el_nccl_environment environment;
    return el_nccl_environment_read(&environment, err);
}

static const el_cuda_sums_module module = {open_device};
EL_EXPORT_MODULE(module, check);

#include "trainer/cuda/runtime.h"

#include <string.h>

/* The runtime keeps a thread's last error, and a framework in this process would take ours for its
 * own. */
static void forget_error(void)
{
    (void)cudaGetLastError();
}

el_status el_cuda_check(cudaError_t result, const char *doing, el_error *err)
{
    if (result == cudaSuccess) return EL_OK;
    forget_error();
    if (result == cudaErrorMemoryAllocation)
        return el_fail(err, EL_NOMEM, "out of GPU memory while %s", doing);
    return el_fail(err, EL_DEVICE_LOST, "the GPU failed while %s: %s (%s)", doing,
                   cudaGetErrorString(result), cudaGetErrorName(result));
}

el_status el_cuda_enter(const el_cuda_queue *queue, el_error *err)
{
    return el_cuda_check(cudaSetDevice(queue->gpu), "being selected", err);
}

el_status el_cuda_wait(const el_cuda_queue *queue, el_error *err)
{
    EL_TRY(el_cuda_enter(queue, err));
    return el_cuda_check(cudaStreamSynchronize(queue->stream), "computing", err);
}

el_status el_cuda_is_idle(cudaStream_t stream, bool *idle, el_error *err)
{
    cudaError_t result = cudaStreamQuery(stream);
    *idle = result == cudaSuccess;
    if (result != cudaErrorNotReady) return el_cuda_check(result, "computing", err);
    forget_error();
    return EL_OK;
}

static el_status report_shortage(const el_cuda_queue *queue, size_t bytes, el_error *err)
{
    const double mib = 1 << 20;
    size_t free_bytes;
    size_t total_bytes;
    forget_error();
    EL_CUDA_TRY(cudaMemGetInfo(&free_bytes, &total_bytes), "allocating");
    return el_fail(err, EL_NOMEM,
                   "out of GPU memory: %.1f MiB more are needed, and GPU %d has %.1f of %.1f MiB "
                   "free",
                   (double)bytes / mib, queue->gpu, (double)free_bytes / mib,
                   (double)total_bytes / mib);
}

el_status el_cuda_allocate(const el_cuda_queue *queue, size_t bytes, void **out, el_error *err)
{
    bytes = EL_MAX(bytes, 1);
    void *memory;
    EL_TRY(el_cuda_enter(queue, err));
    cudaError_t result = cudaMalloc(&memory, bytes);
    if (result == cudaErrorMemoryAllocation) return report_shortage(queue, bytes, err);
    EL_CUDA_TRY(result, "allocating");
    el_status status =
        el_cuda_check(cudaMemsetAsync(memory, 0, bytes, queue->stream), "allocating", err);
    if (status != EL_OK) {
        el_cuda_release(queue, memory);
        return status;
    }
    *out = memory;
    return EL_OK;
}

el_status el_cuda_allocate_pinned(const el_cuda_queue *queue, size_t bytes, void **out,
                                  el_error *err)
{
    void *memory;
    EL_TRY(el_cuda_enter(queue, err));
    el_status status = el_cuda_check(cudaMallocHost(&memory, EL_MAX(bytes, 1)), "pinning", err);
    if (status == EL_NOMEM) return el_fail(err, EL_NOMEM, "cannot pin %zu bytes of memory", bytes);
    EL_TRY(status);
    *out = memset(memory, 0, bytes);
    return EL_OK;
}

static void release(const el_cuda_queue *queue, void *memory, cudaError_t (*give_back)(void *))
{
    el_error ignored;
    if (!memory) return;
    (void)el_cuda_wait(queue, &ignored);
    if (give_back(memory) != cudaSuccess) forget_error();
}

void el_cuda_release(const el_cuda_queue *queue, void *memory)
{
    release(queue, memory, cudaFree);
}

void el_cuda_release_pinned(const el_cuda_queue *queue, void *memory)
{
    release(queue, memory, cudaFreeHost);
}

el_status el_cuda_stream_create(cudaStream_t *out, el_error *err)
{
    cudaStream_t stream;
    EL_CUDA_TRY(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
    *out = stream;
    return EL_OK;
}

el_status el_cuda_urgent_stream_create(cudaStream_t *out, el_error *err)
{
    int least;
    int greatest;
    cudaStream_t stream;
    EL_CUDA_TRY(cudaDeviceGetStreamPriorityRange(&least, &greatest), "creating a stream");
    EL_CUDA_TRY(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, greatest),
                "creating a stream");
    *out = stream;
    return EL_OK;
}

el_status el_cuda_event_create(cudaEvent_t *out, el_error *err)
{
    cudaEvent_t event;
    EL_CUDA_TRY(cudaEventCreateWithFlags(&event, cudaEventDisableTiming | cudaEventBlockingSync),
                "creating an event");
    *out = event;
    return EL_OK;
}

void el_cuda_stream_destroy(cudaStream_t stream)
{
    if (!stream) return;
    if (cudaStreamSynchronize(stream) != cudaSuccess) forget_error();
    if (cudaStreamDestroy(stream) != cudaSuccess) forget_error();
}

void el_cuda_event_destroy(cudaEvent_t event)
{
    if (event && cudaEventDestroy(event) != cudaSuccess) forget_error();
}

cudaError_t el_cuda_order(cudaStream_t earlier, cudaStream_t later, cudaEvent_t event)
{
    cudaError_t result = cudaEventRecord(event, earlier);
    return result == cudaSuccess ? cudaStreamWaitEvent(later, event, cudaEventWaitDefault) : result;
}

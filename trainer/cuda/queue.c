#include "trainer/cuda/queue.h"

#include <string.h>

#include "trainer/cuda/kernel.h"

enum { GRID_LIMIT = 1 << 16 };

el_status el_cuda_enter(const el_cuda_queue *queue, el_error *err)
{
    return el_cuda_check(cuCtxSetCurrent(queue->gpu->context), "being selected", err);
}

el_status el_cuda_wait(const el_cuda_queue *queue, el_error *err)
{
    EL_TRY(el_cuda_enter(queue, err));
    return el_cuda_check(cuStreamSynchronize(queue->stream), "computing", err);
}

el_status el_cuda_is_idle(el_cu_stream stream, bool *idle, el_error *err)
{
    el_cu_result result = cuStreamQuery(stream);
    *idle = result == EL_CU_SUCCESS;
    return result == EL_CU_NOT_READY ? EL_OK : el_cuda_check(result, "computing", err);
}

static el_status report_shortage(const el_cuda_queue *queue, size_t bytes, el_error *err)
{
    const double mib = 1 << 20;
    size_t free_bytes;
    size_t total_bytes;
    EL_CUDA_TRY(cuMemGetInfo_v2(&free_bytes, &total_bytes), "allocating");
    return el_fail(err, EL_NOMEM,
                   "out of GPU memory: %.1f MiB more are needed, and GPU %d has %.1f of %.1f MiB "
                   "free",
                   (double)bytes / mib, queue->gpu->index, (double)free_bytes / mib,
                   (double)total_bytes / mib);
}

el_status el_cuda_allocate(const el_cuda_queue *queue, size_t bytes, void **out, el_error *err)
{
    bytes = EL_MAX(bytes, 1);
    el_cu_address address;
    EL_TRY(el_cuda_enter(queue, err));
    el_cu_result result = cuMemAlloc_v2(&address, bytes);
    if (result == EL_CU_OUT_OF_MEMORY) return report_shortage(queue, bytes, err);
    EL_CUDA_TRY(result, "allocating");
    void *memory = (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
    el_status status =
        el_cuda_check(el_cuda_fill(queue->stream, memory, 0, bytes), "allocating", err);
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
    el_status status = el_cuda_check(cuMemHostAlloc(&memory, EL_MAX(bytes, 1), 0), "pinning", err);
    if (status == EL_NOMEM) return el_fail(err, EL_NOMEM, "cannot pin %zu bytes of memory", bytes);
    EL_TRY(status);
    *out = memset(memory, 0, bytes);
    return EL_OK;
}

void el_cuda_release(const el_cuda_queue *queue, void *memory)
{
    el_error ignored;
    if (!memory) return;
    (void)el_cuda_wait(queue, &ignored);
    (void)cuMemFree_v2((uintptr_t)memory);
}

void el_cuda_release_pinned(const el_cuda_queue *queue, void *memory)
{
    el_error ignored;
    if (!memory) return;
    (void)el_cuda_wait(queue, &ignored);
    (void)cuMemFreeHost(memory);
}

el_cu_result el_cuda_copy(el_cu_stream stream, void *to, const void *from, size_t bytes)
{
    return bytes > 0 ? cuMemcpyAsync((uintptr_t)to, (uintptr_t)from, bytes, stream) : EL_CU_SUCCESS;
}

el_cu_result el_cuda_fill(el_cu_stream stream, void *memory, unsigned char value, size_t bytes)
{
    return bytes > 0 ? cuMemsetD8Async((uintptr_t)memory, value, bytes, stream) : EL_CU_SUCCESS;
}

el_cu_result el_cuda_launch(const el_cuda_queue *queue, size_t kernel, const void *args,
                            size_t count)
{
    if (count == 0) return EL_CU_SUCCESS;
    unsigned blocks = (unsigned)EL_MIN((count - 1) / EL_BLOCK_THREADS + 1, GRID_LIMIT);
    void *arguments[] = {(void *)args, &count};
    return cuLaunchKernel(queue->gpu->kernels[kernel], blocks, 1, 1, EL_BLOCK_THREADS, 1, 1, 0,
                          queue->stream, arguments, NULL);
}

static el_status create_stream(int priority, el_cu_stream *out, el_error *err)
{
    el_cu_stream stream;
    EL_CUDA_TRY(cuStreamCreateWithPriority(&stream, EL_CU_STREAM_NON_BLOCKING, priority),
                "creating a stream");
    *out = stream;
    return EL_OK;
}

el_status el_cuda_stream_create(el_cu_stream *out, el_error *err)
{
    return create_stream(0, out, err);
}

el_status el_cuda_urgent_stream_create(el_cu_stream *out, el_error *err)
{
    int least;
    int greatest;
    EL_CUDA_TRY(cuCtxGetStreamPriorityRange(&least, &greatest), "creating a stream");
    return create_stream(greatest, out, err);
}

el_status el_cuda_event_create(el_cu_event *out, el_error *err)
{
    el_cu_event event;
    EL_CUDA_TRY(cuEventCreate(&event, EL_CU_EVENT_DISABLE_TIMING | EL_CU_EVENT_BLOCKING_SYNC),
                "creating an event");
    *out = event;
    return EL_OK;
}

void el_cuda_stream_destroy(el_cu_stream stream)
{
    if (!stream) return;
    (void)cuStreamSynchronize(stream);
    (void)cuStreamDestroy_v2(stream);
}

void el_cuda_event_destroy(el_cu_event event)
{
    if (event) (void)cuEventDestroy_v2(event);
}

el_cu_result el_cuda_order(el_cu_stream earlier, el_cu_stream later, el_cu_event event)
{
    el_cu_result result = cuEventRecord(event, earlier);
    return result == EL_CU_SUCCESS ? cuStreamWaitEvent(later, event, 0) : result;
}

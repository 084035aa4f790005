/* The driver API, over the mock's runtime. Traces and faults know each call by the name of the
 * runtime's call that does the same. */
#include <cuda.h>

#include "parts.h"

enum { MAX_GPUS = 64 };

struct CUctx_st {
    cudaStream_t default_stream; /* made when it is first used */
};

static struct CUctx_st contexts[MAX_GPUS];
static bool is_initialised;

/* The two APIs give their errors the same numbers. */
static CUresult as_result(cudaError_t error)
{
    return (CUresult)error;
}

static void *pointer_to(CUdeviceptr address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

cudaStream_t double_stream_of(cudaStream_t stream)
{
    if (stream && stream != cudaStreamLegacy) return stream;
    double_lock();
    cudaStream_t *own = &contexts[double_current_gpu("the default stream")].default_stream;
    if (!*own) *own = double_stream_create("the default stream");
    stream = *own;
    double_leave();
    return stream;
}

CUresult cuInit(unsigned int Flags)
{
    if (Flags != 0) double_violation("argument", "cuInit: flags %#x", Flags);
    double_lock();
    is_initialised = true;
    double_leave();
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *driverVersion)
{
    return as_result(cudaDriverGetVersion(driverVersion));
}

CUresult cuGetErrorName(CUresult error, const char **pStr)
{
    *pStr = cudaGetErrorName((cudaError_t)error);
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **pStr)
{
    *pStr = cudaGetErrorString((cudaError_t)error);
    return CUDA_SUCCESS;
}

/* A device is not its index, so that nothing can take one for the other. */
CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    double_lock();
    cudaError_t status = is_initialised ? double_find_gpu(ordinal) : cudaErrorInitializationError;
    if (status == cudaSuccess) *device = ~ordinal;
    double_leave();
    return as_result(status);
}

CUresult cuDeviceGetPCIBusId(char *pciBusId, int len, CUdevice dev)
{
    return as_result(cudaDeviceGetPCIBusId(pciBusId, len, ~dev));
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    cudaError_t status = double_start(__func__, NULL);
    if (status == cudaSuccess) status = double_find_gpu(~dev);
    if (status == cudaSuccess) *pctx = &contexts[~dev];
    return as_result(double_finish(status));
}

CUresult cuCtxSetCurrent(CUcontext ctx)
{
    if (!ctx) double_violation("current-gpu", "cuCtxSetCurrent: there is no context");
    return as_result(cudaSetDevice((int)(ctx - contexts)));
}

CUresult cuCtxGetStreamPriorityRange(int *leastPriority, int *greatestPriority)
{
    return as_result(cudaDeviceGetStreamPriorityRange(leastPriority, greatestPriority));
}

CUresult cuMemGetInfo(size_t *free, size_t *total)
{
    return as_result(cudaMemGetInfo(free, total));
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize)
{
    void *memory;
    cudaError_t status = bytesize > 0 ? cudaMalloc(&memory, bytesize) : cudaErrorInvalidValue;
    if (status == cudaSuccess) *dptr = (uintptr_t)memory;
    return as_result(status);
}

CUresult cuMemFree(CUdeviceptr dptr)
{
    return as_result(cudaFree(pointer_to(dptr)));
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned int Flags)
{
    if (Flags != 0) double_violation("not-modelled", "cuMemHostAlloc: flags %#x", Flags);
    return as_result(cudaMallocHost(pp, bytesize));
}

CUresult cuMemFreeHost(void *p)
{
    return as_result(cudaFreeHost(p));
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream)
{
    return as_result(cudaMemcpyAsync(pointer_to(dst), pointer_to(src), ByteCount, cudaMemcpyDefault,
                                     double_stream_of(hStream)));
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream)
{
    return as_result(cudaMemsetAsync(pointer_to(dstDevice), uc, N, double_stream_of(hStream)));
}

CUresult cuStreamCreateWithPriority(CUstream *phStream, unsigned int flags, int priority)
{
    if (flags != CU_STREAM_NON_BLOCKING)
        double_violation("not-modelled", "a stream that waits for the default one");
    return as_result(cudaStreamCreateWithPriority(phStream, flags, priority));
}

CUresult cuStreamDestroy(CUstream hStream)
{
    return as_result(cudaStreamDestroy(hStream));
}

CUresult cuStreamQuery(CUstream hStream)
{
    return as_result(cudaStreamQuery(double_stream_of(hStream)));
}

CUresult cuStreamSynchronize(CUstream hStream)
{
    return as_result(cudaStreamSynchronize(double_stream_of(hStream)));
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned int Flags)
{
    return as_result(cudaStreamWaitEvent(double_stream_of(hStream), hEvent, Flags));
}

CUresult cuEventCreate(CUevent *phEvent, unsigned int Flags)
{
    return as_result(cudaEventCreateWithFlags(phEvent, Flags));
}

CUresult cuEventDestroy(CUevent hEvent)
{
    return as_result(cudaEventDestroy(hEvent));
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream)
{
    return as_result(cudaEventRecord(hEvent, double_stream_of(hStream)));
}

CUresult cuEventSynchronize(CUevent hEvent)
{
    return as_result(cudaEventSynchronize(hEvent));
}

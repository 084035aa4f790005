/* The machine's GPUs, each thread's choice among them, versions and the names of errors. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "parts.h"

enum { MAX_GPUS = 64, FIRST_BUS = 0x10 };

static int visible[MAX_GPUS];
static int visible_count = -1;
static _Thread_local int chosen = -1; /* an index into `visible` */

/* The list ends before its first entry that names no GPU. One named twice hides them all. */
static int read_visible(const char *list, int gpus)
{
    int count = 0;
    for (;;) {
        char *end;
        long gpu = strtol(list, &end, 10);
        if (end == list || gpu < 0 || gpu >= gpus) return count;
        for (int i = 0; i < count; i++)
            if (visible[i] == gpu) return 0;
        visible[count++] = (int)gpu;
        if (*end != ',') return count;
        list = end + 1;
    }
}

static int count_visible(void)
{
    if (visible_count >= 0) return visible_count;
    size_t gpus = double_setting("CUDA_DOUBLE_GPUS", 1);
    if (gpus > MAX_GPUS) double_violation("variables", "CUDA_DOUBLE_GPUS is above %d", MAX_GPUS);
    for (int i = 0; i < (int)gpus; i++)
        visible[i] = i;
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    visible_count = list ? read_visible(list, (int)gpus) : (int)gpus;
    return visible_count;
}

cudaError_t double_find_gpu(int index)
{
    if (count_visible() == 0) return cudaErrorNoDevice;
    return index >= 0 && index < visible_count ? cudaSuccess : cudaErrorInvalidDevice;
}

static cudaError_t start_on(const char *call, int device)
{
    cudaError_t status = double_start(call, NULL);
    return status == cudaSuccess ? double_find_gpu(device) : status;
}

int double_current_gpu(const char *call)
{
    if (chosen < 0) double_violation("current-gpu", "%s: this thread has set no GPU", call);
    return visible[chosen];
}

void double_check_gpu(const char *call, int gpu)
{
    if (double_current_gpu(call) != gpu)
        double_violation("current-gpu", "%s: needs GPU %d, but this thread has set GPU %d", call,
                         gpu, visible[chosen]);
}

static int capability(void)
{
    return (int)double_setting("CUDA_DOUBLE_CAPABILITY", 90);
}

void double_check_bf16(const char *call)
{
    if (capability() < 80)
        double_violation("data-type", "%s: bf16 at compute capability %d", call, capability());
}

cudaError_t cudaGetDeviceCount(int *count)
{
    cudaError_t status = start_on(__func__, 0);
    if (status == cudaSuccess) *count = visible_count;
    return double_finish(status);
}

cudaError_t cudaSetDevice(int device)
{
    cudaError_t status = start_on(__func__, device);
    /* Whoever cleans up after a failure has done all that can be asked. */
    if (double_find_gpu(device) == cudaSuccess) chosen = device;
    return double_finish(status);
}

cudaError_t cudaGetDevice(int *device)
{
    cudaError_t status = start_on(__func__, 0);
    if (status == cudaSuccess) *device = chosen < 0 ? 0 : chosen;
    return double_finish(status);
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device)
{
    cudaError_t status = start_on(__func__, device);
    if (status != cudaSuccess) return double_finish(status);
    *prop = (struct cudaDeviceProp){.name = "CUDA double",
                                    .major = capability() / 10,
                                    .minor = capability() % 10,
                                    .totalGlobalMem = double_memory_bytes(),
                                    .multiProcessorCount = 4,
                                    .warpSize = 32,
                                    .maxThreadsPerBlock = 1024,
                                    .unifiedAddressing = 1,
                                    .pciBusID = FIRST_BUS + visible[device]};
    prop->uuid.bytes[0] = (char)(1 + visible[device]);
    return double_finish(cudaSuccess);
}

cudaError_t cudaDeviceGetPCIBusId(char *pciBusId, int len, int device)
{
    cudaError_t status = start_on(__func__, device);
    if (status == cudaSuccess &&
        (len <= 0 || snprintf(pciBusId, (size_t)len, "0000:%02X:00.0",
                              (unsigned)(FIRST_BUS + visible[device])) >= len))
        status = cudaErrorInvalidValue;
    return double_finish(status);
}

static cudaError_t give_version(const char *call, size_t given, int *version)
{
    cudaError_t status = double_start(call, NULL);
    if (status == cudaSuccess) *version = (int)given;
    return double_finish(status);
}

cudaError_t cudaDriverGetVersion(int *driverVersion)
{
    return give_version(__func__, double_setting("CUDA_DOUBLE_DRIVER", CUDART_VERSION),
                        driverVersion);
}

cudaError_t cudaRuntimeGetVersion(int *runtimeVersion)
{
    return give_version(__func__, CUDART_VERSION, runtimeVersion);
}

typedef struct {
    cudaError_t error;
    const char *name, *text;
} error_words;

static error_words words_for(cudaError_t error)
{
    static const error_words known[] = {
        {cudaSuccess, "cudaSuccess", "no error"},
        {cudaErrorInvalidValue, "cudaErrorInvalidValue", "invalid argument"},
        {cudaErrorMemoryAllocation, "cudaErrorMemoryAllocation", "out of memory"},
        {cudaErrorNoDevice, "cudaErrorNoDevice", "no CUDA-capable device is detected"},
        {cudaErrorInvalidDevice, "cudaErrorInvalidDevice", "invalid device ordinal"},
        {cudaErrorNotReady, "cudaErrorNotReady", "device not ready"},
        {cudaErrorIllegalAddress, "cudaErrorIllegalAddress",
         "an illegal memory access was encountered"},
        {cudaErrorUnknown, "cudaErrorUnknown", "unknown error"},
    };
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (known[i].error == error) return known[i];
    return (error_words){error, "unrecognized error code", "unrecognized error code"};
}

const char *cudaGetErrorName(cudaError_t error)
{
    return words_for(error).name;
}

const char *cudaGetErrorString(cudaError_t error)
{
    return words_for(error).text;
}

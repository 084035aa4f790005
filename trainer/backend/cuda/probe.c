/* Looks for GPUs, without making a context on any. */
#include <cuda_runtime_api.h>
#include <stdlib.h>

#include "common/base/module.h"
#include "common/base/text.h"
#include "trainer/backend/cuda.h"

/* The oldest compute capability that CUDA 13 compiles for, times ten. */
enum { OLDEST_CAPABILITY = 75 };

static el_status explain_absence(cudaError_t result, el_error *err)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    int driver = 0;
    if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0)
        return el_fail(err, EL_INVALID, "no NVIDIA driver is installed");
    if (result == cudaErrorInsufficientDriver)
        return el_fail(err, EL_INVALID,
                       "the NVIDIA driver supports CUDA %d.%d, but this build needs %d",
                       driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
    if (result != cudaSuccess && result != cudaErrorNoDevice)
        return el_fail(err, EL_DEVICE_LOST, "CUDA cannot start: %s", cudaGetErrorString(result));
    if (!visible) return el_fail(err, EL_INVALID, "the NVIDIA driver sees no GPU");
    return el_fail(err, EL_INVALID, "there is no GPU within CUDA_VISIBLE_DEVICES=\"%s\"", visible);
}

static el_status find(el_gpus *out, el_error *err)
{
    el_gpus gpus = {0};
    cudaError_t result = cudaGetDeviceCount(&gpus.count);
    if (result != cudaSuccess || gpus.count == 0) return explain_absence(result, err);
    for (int gpu = 0; gpu < gpus.count; gpu++) {
        struct cudaDeviceProp properties;
        result = cudaGetDeviceProperties(&properties, gpu);
        if (result != cudaSuccess) return explain_absence(result, err);
        if (gpu == 0) el_copy(gpus.name, sizeof gpus.name, properties.name);
        *out = gpus;
        if (10 * properties.major + properties.minor < OLDEST_CAPABILITY)
            return el_fail(err, EL_INVALID,
                           "GPU %d (%s) has compute capability %d.%d, but 7.5 is needed; "
                           "CUDA_VISIBLE_DEVICES can leave it out",
                           gpu, properties.name, properties.major, properties.minor);
    }
    return EL_OK;
}

static const el_cuda_probe_module module = {find};
EL_EXPORT_MODULE(module, NULL);

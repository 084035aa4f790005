/* Loading and launching kernels. An image is only looked at: kernels.c has what runs. */
#include <cuda.h>
#include <stdio.h>
#include <string.h>

#include "parts.h"

static const uint32_t fatbin_magic = 0xba55ed50;

struct CUfunc_st {
    const double_kernel *kernel;
    int gpu;
};

struct CUmod_st {
    const char *ptx; /* NULL for a fat binary, which is compressed */
    struct CUfunc_st functions[64];
    size_t count;
};

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    cudaError_t status = double_start(__func__, NULL);
    if (status != cudaSuccess) return (CUresult)double_finish(status);
    double_check_may_block(__func__);
    bool is_fatbin = memcmp(image, &fatbin_magic, sizeof fatbin_magic) == 0;
    if (!is_fatbin && !strstr(image, "\n.version 8.0\n"))
        double_violation("image", "%s: not PTX that a driver for CUDA 12.0 takes", __func__);
    *module = double_handle_create(__func__, DOUBLE_MODULE, sizeof **module);
    (*module)->ptx = is_fatbin ? NULL : image;
    return (CUresult)double_finish(cudaSuccess);
}

CUresult cuModuleUnload(CUmodule hmod)
{
    cudaError_t status = double_start(__func__, NULL);
    double_handle_destroy(__func__, hmod, DOUBLE_MODULE);
    return (CUresult)double_finish(status);
}

static bool declares(const char *ptx, const double_kernel *kernel)
{
    char parameter[128];
    (void)snprintf(parameter, sizeof parameter, " %s_param_0[%zu],", kernel->name,
                   kernel->args_bytes);
    return strstr(ptx, parameter) != NULL;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name)
{
    cudaError_t status = double_start(__func__, NULL);
    double_handle_check(__func__, hmod, DOUBLE_MODULE);
    if (status != cudaSuccess) return (CUresult)double_finish(status);
    const double_kernel *kernel = double_find_kernel(name);
    if (!kernel || (hmod->ptx && !declares(hmod->ptx, kernel)))
        double_violation("image", "%s: it has no %s with the host's arguments", __func__, name);
    if (hmod->count == sizeof hmod->functions / sizeof *hmod->functions)
        double_violation("not-modelled", "%s: too many functions", __func__);
    *hfunc = &hmod->functions[hmod->count++];
    **hfunc = (struct CUfunc_st){kernel, double_current_gpu(__func__)};
    return (CUresult)double_finish(cudaSuccess);
}

CUresult cuLaunchKernel(CUfunction f, unsigned int gridDimX, unsigned int gridDimY,
                        unsigned int gridDimZ, unsigned int blockDimX, unsigned int blockDimY,
                        unsigned int blockDimZ, unsigned int sharedMemBytes, CUstream hStream,
                        void **kernelParams, void **extra)
{
    if (!f || !f->kernel) double_violation("handle", "%s: no live function", __func__);
    /* The kernels' loops know one dimension, and their warps must be whole. */
    if (gridDimX == 0 || gridDimX > INT32_MAX || gridDimY != 1 || gridDimZ != 1 ||
        blockDimX % 32 != 0 || blockDimX == 0 || blockDimX > 1024 || blockDimY != 1 ||
        blockDimZ != 1 || sharedMemBytes != 0 || extra)
        double_violation("launch", "%s: %u blocks of %u", f->kernel->name, gridDimX, blockDimX);
    double_lock();
    double_check_gpu(f->kernel->name, f->gpu);
    double_leave();
    const size_t *count = kernelParams[1];
    return (CUresult)f->kernel->launch(double_stream_of(hStream), kernelParams[0], *count);
}

#include "trainer/cuda/gpu.h"

/* As cuDriverGetVersion counts. scripts/ptx.py compiles for this one. */
enum { OLDEST_DRIVER = 12000 };

el_status el_cuda_check(el_cu_result result, const char *doing, el_error *err)
{
    if (result == EL_CU_SUCCESS) return EL_OK;
    if (result == EL_CU_OUT_OF_MEMORY)
        return el_fail(err, EL_NOMEM, "out of GPU memory while %s", doing);
    const char *name;
    const char *text;
    if (cuGetErrorName(result, &name) != EL_CU_SUCCESS ||
        cuGetErrorString(result, &text) != EL_CU_SUCCESS)
        return el_fail(err, EL_DEVICE_LOST, "the GPU failed while %s: error %u", doing, result);
    return el_fail(err, EL_DEVICE_LOST, "the GPU failed while %s: %s (%s)", doing, text, name);
}

el_status el_cuda_check_driver(el_error *err)
{
    int version;
    if (cuDriverGetVersion(&version) != EL_CU_SUCCESS)
        return el_fail(err, EL_INVALID, "libcuda.so.1 is not a working NVIDIA driver");
    if (version < OLDEST_DRIVER)
        return el_fail(err, EL_INVALID,
                       "the NVIDIA driver supports CUDA %d.%d, but 12.0 is needed (driver 525)",
                       version / 1000, version % 1000 / 10);
    return EL_OK;
}

/* The context is never released, as the runtime does not release it either: the last release would
 * destroy what the caller still has on the GPU. */
static el_status enter_context(el_cuda_gpu *gpu, el_error *err)
{
    const char *doing = "being opened";
    el_cu_context context;
    EL_CUDA_TRY(cuInit(0), doing);
    EL_CUDA_TRY(cuDeviceGet(&gpu->device, gpu->index), doing);
    EL_CUDA_TRY(cuDevicePrimaryCtxRetain(&context, gpu->device), doing);
    gpu->context = context;
    return el_cuda_check(cuCtxSetCurrent(context), doing, err);
}

/* Asking for a function loads it, so that its first launch does not wait for the whole GPU. */
static el_status load_kernels(el_cuda_gpu *gpu, const el_cuda_program *program, el_error *err)
{
    const char *doing = "loading our kernels";
    el_cu_module module;
    EL_ASSERT(program->count <= EL_CUDA_KERNELS_LIMIT);
    EL_CUDA_TRY(cuModuleLoadData(&module, program->image), doing);
    gpu->module = module;
    for (size_t i = 0; i < program->count; i++)
        EL_CUDA_TRY(cuModuleGetFunction(&gpu->kernels[i], module, program->names[i]), doing);
    return EL_OK;
}

el_status el_cuda_gpu_init(el_cuda_gpu *gpu, int index, const el_cuda_program *program,
                           el_error *err)
{
    *gpu = (el_cuda_gpu){.index = index};
    EL_TRY(enter_context(gpu, err));
    return load_kernels(gpu, program, err);
}

/* Only a lost device makes these fail, and then there is nothing left to give back. */
void el_cuda_gpu_deinit(el_cuda_gpu *gpu)
{
    if (!gpu->module) return;
    (void)cuCtxSetCurrent(gpu->context);
    (void)cuModuleUnload(gpu->module);
    gpu->module = NULL;
}

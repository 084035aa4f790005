#include "gpu.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/module.h"
#include "common/base/text.h"
#include "trainer/backend/cuda.h"

static el_status probe(el_gpus *out, el_error *err)
{
    const void *table;
    EL_TRY(el_module_load(EL_CUDA_PROBE_MODULE, &table, err));
    return ((const el_cuda_probe_module *)table)->find(out, err);
}

/* The exit code of `look` in a child process. */
static int ask_child(int (*look)(void))
{
    EL_ASSERT(fflush(NULL) == 0);
    pid_t child = fork();
    if (child == 0) {
        int code = look();
        _exit(fflush(NULL) == 0 ? code : EXIT_FAILURE);
    }
    int status;
    EL_ASSERT(child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status));
    return WEXITSTATUS(status);
}

/* A module that does not load is a failure, not a lack of GPUs. */
static int look_for_gpu(void)
{
    el_error err;
    el_gpus gpus;
    const void *table;
    bool loads = el_module_load(EL_CUDA_PROBE_MODULE, &table, &err) == EL_OK;
    if (loads && probe(&gpus, &err) == EL_OK) return EXIT_SUCCESS;
    printf("%s: %s\n", loads ? "skipped" : "failed", err.message);
    return loads ? TEST_EXIT_SKIPPED : EXIT_FAILURE;
}

void test_gpu_require(void)
{
    int code = ask_child(look_for_gpu);
    if (code != EXIT_SUCCESS) exit(code);
}

static int look_for_double(void)
{
    el_error err;
    el_gpus gpus;
    return probe(&gpus, &err) == EL_OK && el_same(gpus.name, "CUDA double");
}

bool test_gpu_is_double(void)
{
    /* A child of a process that has used a real GPU finds none, which is the right answer too. */
    return ask_child(look_for_double);
}

el_status test_gpu_open_backend(el_precision precision, el_backend **out, el_error *err)
{
    const void *table;
    EL_TRY(el_module_load(EL_CUDA_OPS_MODULE, &table, err));
    return ((const el_cuda_ops_module *)table)->create(0, precision, out, err);
}

static el_status open_sums(void *stream, const el_device **out, el_error *err)
{
    const void *table;
    EL_TRY(el_module_load(EL_CUDA_SUMS_MODULE, &table, err));
    return ((const el_cuda_sums_module *)table)->open(0, stream, "127.0.0.1", out, err);
}

el_status test_gpu_open(test_gpu *out, el_error *err)
{
    EL_TRY(test_gpu_open_backend(EL_FP32, &out->backend, err));
    el_status status = open_sums(out->backend->stream, &out->device, err);
    if (status != EL_OK) el_backend_destroy(out->backend);
    return status;
}

el_status test_gpu_use_default_stream(test_gpu *gpu, el_error *err)
{
    const el_device *last = gpu->device;
    EL_TRY(open_sums(NULL, &gpu->device, err));
    last->destroy(last);
    return EL_OK;
}

void test_gpu_close(test_gpu *gpu)
{
    gpu->device->destroy(gpu->device);
    el_backend_destroy(gpu->backend);
}

/* Asks whichever driver the module is linked to. */
size_t test_gpu_free_bytes(void)
{
    char path[4096];
    el_format(path, sizeof path, "%s/%s.so", getenv(EL_MODULE_PATH_VARIABLE), EL_CUDA_SUMS_MODULE);
    void *module = dlopen(path, RTLD_NOW | RTLD_NOLOAD);
    EL_ASSERT(module);
    int (*ask)(size_t * free_bytes, size_t * total_bytes);
    *(void **)&ask = dlsym(module, "cuMemGetInfo_v2");
    size_t free_bytes;
    size_t total_bytes;
    EL_ASSERT(ask && ask(&free_bytes, &total_bytes) == 0 && dlclose(module) == 0);
    return free_bytes;
}

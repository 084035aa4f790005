/* The GPU for tests, through the modules that ELASTIC_MODULE_PATH selects: NVIDIA's libraries, or
 * the double. */
#ifndef EL_TESTS_GPU_H
#define EL_TESTS_GPU_H

#include "trainer/backend/backend.h"
#include "trainer/core/sum/device.h"

enum { TEST_EXIT_SKIPPED = 77 };

/* Both share one stream, as they do in elastic-train. */
typedef struct {
    el_backend *backend;
    const el_device *device;
} test_gpu;

/* Without a GPU, prints "skipped: " and why, and exits. It looks in a child process, so the caller
 * may still fork. */
void test_gpu_require(void);
/* These open GPU 0. */
el_status test_gpu_open_backend(el_precision precision, el_backend **out, el_error *err);
el_status test_gpu_open(test_gpu *out, el_error *err);
/* Replaces the device with one that is not on the back end's stream. */
el_status test_gpu_use_default_stream(test_gpu *gpu, el_error *err);
void test_gpu_close(test_gpu *gpu);

/* Needs an open GPU. A real one's free memory is shared by all processes. */
size_t test_gpu_free_bytes(void);
bool test_gpu_is_double(void);

#endif

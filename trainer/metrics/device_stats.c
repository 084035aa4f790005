#include "trainer/metrics/device_stats.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/module.h"

enum { FRESH_MS = 1000, BUS_ID_BYTES = 32 };

/* As nvml.h and cuda.h declare them; a build needs neither. Every call gives 0 for success. */
typedef struct {
    unsigned gpu, memory;
} nvml_utilization;

typedef struct {
    unsigned long long total, free, used;
} nvml_memory;

struct el_device_stats {
    bool on_gpu;
    void *nvml, *device; /* NULL unless NVML has found the GPU */
    int (*shutdown)(void);
    int (*get_utilization)(void *device, nvml_utilization *out);
    int (*get_memory)(void *device, nvml_memory *out);
    el_device_reading last;
    uint64_t stale_ms;
};

/* CUDA and NVML number the GPUs differently, and only CUDA obeys CUDA_VISIBLE_DEVICES. */
static bool find_bus_id(int gpu, char out[BUS_ID_BYTES])
{
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    int (*get_device)(int *device, int ordinal);
    int (*get_bus_id)(char *out, int size, int device);
    int device;
    bool found = el_bind_function(driver, "cuDeviceGet", (void *)&get_device) &&
                 el_bind_function(driver, "cuDeviceGetPCIBusId", (void *)&get_bus_id) &&
                 get_device(&device, gpu) == 0 && get_bus_id(out, BUS_ID_BYTES, device) == 0;
    if (driver) dlclose(driver);
    return found;
}

static void open_nvml(el_device_stats *self, const char *bus_id)
{
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
    int (*init)(void);
    int (*get_handle)(const char *bus_id, void **out);
    bool started =
        el_bind_function(nvml, "nvmlInit_v2", (void *)&init) &&
        el_bind_function(nvml, "nvmlDeviceGetHandleByPciBusId_v2", (void *)&get_handle) &&
        el_bind_function(nvml, "nvmlDeviceGetUtilizationRates", (void *)&self->get_utilization) &&
        el_bind_function(nvml, "nvmlDeviceGetMemoryInfo", (void *)&self->get_memory) &&
        el_bind_function(nvml, "nvmlShutdown", (void *)&self->shutdown) && init() == 0;
    if (started && get_handle(bus_id, &self->device) == 0) {
        self->nvml = nvml;
        return;
    }
    if (started) (void)self->shutdown();
    if (nvml) dlclose(nvml);
}

el_device_stats *el_device_stats_create(int gpu)
{
    el_device_stats *self = calloc(1, sizeof *self);
    if (!self) return NULL;
    self->on_gpu = gpu >= 0;
    char bus_id[BUS_ID_BYTES];
    if (self->on_gpu && find_bus_id(gpu, bus_id)) open_nvml(self, bus_id);
    return self;
}

void el_device_stats_destroy(el_device_stats *stats)
{
    if (stats && stats->nvml) {
        (void)stats->shutdown();
        dlclose(stats->nvml);
    }
    free(stats);
}

static int64_t resident_bytes(void)
{
    char *text;
    size_t bytes;
    el_error ignored;
    if (el_read_file("/proc/self/statm", 256, EL_IO, &text, &bytes, &ignored) != EL_OK) return -1;
    const char *second = strchr(text, ' ');
    int64_t pages = second ? strtoll(second, NULL, 10) : 0;
    free(text);
    return pages > 0 ? pages * sysconf(_SC_PAGESIZE) : -1;
}

el_device_reading el_device_stats_read(el_device_stats *stats)
{
    if (el_now_ms() < stats->stale_ms) return stats->last;
    stats->stale_ms = el_now_ms() + FRESH_MS;
    el_device_reading reading = {-1, stats->on_gpu ? -1 : resident_bytes()};
    nvml_utilization utilization;
    nvml_memory memory;
    if (stats->nvml && stats->get_utilization(stats->device, &utilization) == 0)
        reading.gpu_percent = utilization.gpu;
    if (stats->nvml && stats->get_memory(stats->device, &memory) == 0)
        reading.memory_bytes = (int64_t)memory.used;
    return stats->last = reading;
}

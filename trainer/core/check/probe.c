#include "trainer/core/check/probe.h"

#include <stdlib.h>

el_status el_probe_init(el_probe *probe, const el_device *device, size_t max_micro_count,
                        el_error *err)
{
    *probe = (el_probe){.device = device,
                        .count = max_micro_count,
                        .on_host = calloc(max_micro_count, sizeof(el_probe_reading)),
                        .lock = PTHREAD_MUTEX_INITIALIZER};
    if (!probe->on_host) return el_fail_nomem(err, "opening the job");
    void *memory;
    EL_TRY(device->allocate(device, max_micro_count * sizeof(el_probe_reading), &memory, err));
    probe->on_device = memory;
    return EL_OK;
}

void el_probe_deinit(el_probe *probe)
{
    if (!probe->device) return;
    probe->device->release(probe->device, probe->on_device);
    free(probe->on_host);
}

void el_probe_clear(el_probe *probe)
{
    probe->device->zero(probe->device, probe->on_device, probe->count * sizeof(el_probe_reading));
}

void el_probe_add(el_probe *probe, size_t micro, size_t sum, const float *values, size_t count)
{
    EL_ASSERT(micro < probe->count);
    const el_device *device = probe->device;
    el_probe_reading *reading = &probe->on_device[micro];
    pthread_mutex_lock(&probe->lock);
    el_hashing row = {&reading->checksum, (const uint8_t *)values, count * sizeof *values,
                      (uint32_t)el_random(0, sum)};
    device->checksum(device, &row, 1);
    device->find_peak(device, &reading->peak, values, count);
    pthread_mutex_unlock(&probe->lock);
}

el_status el_probe_read(el_probe *probe, el_error *err)
{
    return probe->device->copy(probe->device, probe->on_host, probe->on_device,
                               probe->count * sizeof(el_probe_reading), err);
}

el_finding el_probe_finding(const el_probe *probe, size_t micro)
{
    const el_probe_reading *reading = &probe->on_host[micro];
    return el_finding_of(reading->checksum, reading->peak < EL_INFINITY_BITS);
}

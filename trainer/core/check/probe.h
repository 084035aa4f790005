/* Measures single micro-batches for an inquiry: a checksum of what is added for each, and whether
 * that is finite. The work is the device's, so no gradient is copied. */
#ifndef EL_CORE_CHECK_PROBE_H
#define EL_CORE_CHECK_PROBE_H

#include <pthread.h>

#include "trainer/core/check/inquiry.h"
#include "trainer/core/sum/device.h"

typedef struct {
    uint64_t checksum;
    uint32_t peak;
} el_probe_reading;

typedef struct {
    const el_device *device;
    size_t count;
    el_probe_reading *on_device, *on_host; /* by micro-batch */
    pthread_mutex_t lock;
} el_probe;

/* el_probe_deinit must follow even if this fails, and accepts a zeroed probe. */
el_status el_probe_init(el_probe *probe, const el_device *device, size_t max_micro_count,
                        el_error *err);
void el_probe_deinit(el_probe *probe);

void el_probe_clear(el_probe *probe);
/* Thread-safe, and the order of the calls does not matter. */
void el_probe_add(el_probe *probe, size_t micro, size_t sum, const float *values, size_t count);
/* Waits for the device. */
el_status el_probe_read(el_probe *probe, el_error *err);
/* As of the last el_probe_read. */
el_finding el_probe_finding(const el_probe *probe, size_t micro);

#endif

/* How busy and how full this worker's device is. A GPU's figures come from NVML, which belongs to
 * the driver and is loaded only if it is there. */
#ifndef EL_TRAINER_METRICS_DEVICE_STATS_H
#define EL_TRAINER_METRICS_DEVICE_STATS_H

#include <stdint.h>

/* Each is negative if it is not known. */
typedef struct {
    int64_t gpu_percent;
    int64_t memory_bytes; /* in use on the GPU, by any process; on a CPU, resident in this one */
} el_device_reading;

typedef struct el_device_stats el_device_stats;

/* `gpu` is as CUDA numbers it, once CUDA is in use; -1 for the CPU. NULL if out of memory. */
el_device_stats *el_device_stats_create(int gpu);
void el_device_stats_destroy(el_device_stats *stats);
/* Repeats a reading that is less than a second old, as a new one can take milliseconds. */
el_device_reading el_device_stats_read(el_device_stats *stats);

#endif

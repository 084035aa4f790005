/* The faulty devices and poison micro-batches that elastic-chaos injects into any program. All of
 * this is inert unless a fault point is armed. */
#ifndef EL_CORE_CHECK_INJECTED_H
#define EL_CORE_CHECK_INJECTED_H

#include "common/base/fault_point.h"
#include "trainer/core/check/checker.h"

/* Zero is a sound device. A faulty one stays so until its process ends. */
typedef struct {
    _Atomic el_fault_action device_fault;
} el_injected;

/* After el_checker_plan. A device goes wrong only here, so that no wrong value is ever committed.
 */
void el_injected_begin_step(el_injected *injected, const el_checker *checker, uint64_t step);
/* This rank has taken that micro-batch of a training step. Thread-safe. */
void el_injected_take(el_injected *injected, const el_assignment *assignment, uint64_t step,
                      size_t micro);
/* A spoilt copy of a gradient, for the caller to release; NULL if the device is sound, or has no
 * memory for one. Thread-safe. */
float *el_injected_spoil(const el_injected *injected, const el_device *device, const float *values,
                         size_t count);

#endif

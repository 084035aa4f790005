/* Ends the process if a call that cannot be interrupted takes too long. This is the one place where
 * library code exits: the stuck thread can report nothing, and only a new process can help. */
#ifndef EL_COMM_CUDA_WATCHDOG_H
#define EL_COMM_CUDA_WATCHDOG_H

#include <stdint.h>

#include "common/base/error.h"

typedef struct el_watchdog el_watchdog;

/* Its thread makes no CUDA or NCCL call. `what` names the guarded call, and is borrowed. */
el_status el_watchdog_create(const char *what, uint64_t limit_ms, el_watchdog **out, el_error *err);
/* Accepts NULL. */
void el_watchdog_destroy(el_watchdog *watchdog);

void el_watchdog_arm(el_watchdog *watchdog);
void el_watchdog_disarm(el_watchdog *watchdog);

#endif

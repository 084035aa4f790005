/* Time. Deadlines and durations use the monotonic clock; only records use the wall clock. */
#ifndef EL_COMMON_BASE_CLOCK_H
#define EL_COMMON_BASE_CLOCK_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#define EL_NEVER UINT64_MAX

uint64_t el_now_ms(void);
double el_now_seconds(void);
double el_unix_seconds(void);
void el_sleep_seconds(double seconds);

/* Waits on a condition variable until `deadline_ms` of el_now_ms; false once that has passed. */
bool el_cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *mutex, uint64_t deadline_ms);

#endif

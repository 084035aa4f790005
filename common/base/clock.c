#include "common/base/clock.h"

#include <errno.h>
#include <time.h>

#include "common/base/error.h"

static double read_clock(clockid_t clock)
{
    struct timespec now;
    EL_ASSERT(clock_gettime(clock, &now) == 0);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

double el_now_seconds(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

uint64_t el_now_ms(void)
{
    return (uint64_t)(el_now_seconds() * 1e3);
}

double el_unix_seconds(void)
{
    return read_clock(CLOCK_REALTIME);
}

void el_sleep_seconds(double seconds)
{
    struct timespec left = {.tv_sec = (time_t)seconds};
    left.tv_nsec = (long)((seconds - (double)left.tv_sec) * 1e9);
    while (nanosleep(&left, &left) != 0 && errno == EINTR) {
    }
}

bool el_cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *mutex, uint64_t deadline_ms)
{
    struct timespec until = {.tv_sec = (time_t)(deadline_ms / 1000),
                             .tv_nsec = (long)(deadline_ms % 1000) * 1000000};
    return pthread_cond_clockwait(cond, mutex, CLOCK_MONOTONIC, &until) == 0;
}

#include "trainer/comm/cuda/watchdog.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/console.h"
#include "common/base/log.h"
#include "common/base/thread.h"

struct el_watchdog {
    const char *what;
    uint64_t limit_ms;
    pthread_t thread;
    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    uint64_t deadline_ms;
    bool closing;
};

static void *watch(void *argument)
{
    el_watchdog *watchdog = argument;
    pthread_mutex_lock(&watchdog->lock);
    while (!watchdog->closing) {
        if (el_now_ms() >= watchdog->deadline_ms) {
            el_warn("%s has taken more than %g s, so this worker ends", watchdog->what,
                    (double)watchdog->limit_ms / 1000);
            el_console_drain(EL_CONSOLE_PATIENCE_MS);
            _exit(EL_EXIT_GAVE_UP);
        }
        if (watchdog->deadline_ms == EL_NEVER)
            pthread_cond_wait(&watchdog->changed, &watchdog->lock);
        else
            (void)el_cond_wait_until(&watchdog->changed, &watchdog->lock, watchdog->deadline_ms);
    }
    pthread_mutex_unlock(&watchdog->lock);
    return NULL;
}

static void tell(el_watchdog *watchdog, uint64_t deadline_ms, bool closing)
{
    pthread_mutex_lock(&watchdog->lock);
    watchdog->deadline_ms = deadline_ms;
    watchdog->closing = closing;
    pthread_cond_signal(&watchdog->changed);
    pthread_mutex_unlock(&watchdog->lock);
}

el_status el_watchdog_create(const char *what, uint64_t limit_ms, el_watchdog **out, el_error *err)
{
    el_watchdog *watchdog = malloc(sizeof *watchdog);
    if (!watchdog) return el_fail_nomem(err, "starting a watchdog");
    *watchdog = (el_watchdog){.what = what,
                              .limit_ms = limit_ms,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .changed = PTHREAD_COND_INITIALIZER,
                              .deadline_ms = EL_NEVER};
    el_status status = el_thread_start(&watchdog->thread, watch, watchdog, "keep watch", err);
    if (status != EL_OK) {
        free(watchdog);
        return status;
    }
    *out = watchdog;
    return EL_OK;
}

void el_watchdog_destroy(el_watchdog *watchdog)
{
    if (!watchdog) return;
    tell(watchdog, EL_NEVER, true);
    pthread_join(watchdog->thread, NULL);
    free(watchdog);
}

void el_watchdog_arm(el_watchdog *watchdog)
{
    tell(watchdog, el_now_ms() + watchdog->limit_ms, false);
}

void el_watchdog_disarm(el_watchdog *watchdog)
{
    tell(watchdog, EL_NEVER, false);
}

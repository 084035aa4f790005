#include "agent/process/watchdog.h"

#include <poll.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/thread.h"

enum { LOOK_MS = 100, LEAST_PATIENCE_MS = 2000 };

typedef struct {
    int signals; /* never read, so it shows what the agent's loop has not taken */
    uint64_t patience_ms;
    sem_t *started;
} watchdog;

/* It counts its looks instead of reading a clock, as the whole process may have been paused. */
static bool stays_pending(const watchdog *self)
{
    struct pollfd pending = {.fd = self->signals, .events = POLLIN};
    if (poll(&pending, 1, -1) <= 0) return false;
    for (uint64_t waited_ms = 0; waited_ms < self->patience_ms; waited_ms += LOOK_MS) {
        el_sleep_seconds(LOOK_MS / 1000.0);
        if (poll(&pending, 1, 0) <= 0) return false;
    }
    return true;
}

static void *watch(void *argument)
{
    watchdog self = *(watchdog *)argument;
    sem_post(self.started);
    while (!stays_pending(&self)) {
    }
    el_log("leaving on a signal, while still waiting for a file or for the job's check");
    el_sleep_seconds(LOOK_MS / 1000.0); /* for the console */
    _exit(EL_EXIT_LEFT);
}

el_status el_watchdog_start(const el_agent_options *options, el_error *err)
{
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < options->signal_count; i++)
        if (options->signals[i] != SIGCHLD) sigaddset(&set, options->signals[i]);
    sem_t started;
    watchdog self = {signalfd(-1, &set, SFD_CLOEXEC),
                     EL_MAX((uint64_t)(options->grace_s * 1000), LEAST_PATIENCE_MS), &started};
    if (self.signals < 0) return el_fail_errno(err, EL_IO, "cannot set up signals");
    EL_ASSERT(sem_init(&started, 0, 0) == 0);
    pthread_t thread;
    el_status status = el_thread_start(&thread, watch, &self, "watch for signals", err);
    if (status == EL_OK) {
        pthread_detach(thread);
        /* After this it holds no lock, so the janitor can be forked. */
        while (sem_wait(&started) != 0) {
        }
    } else {
        el_close(&self.signals);
    }
    sem_destroy(&started);
    return status;
}

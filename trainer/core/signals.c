#include "trainer/core/signals.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

enum {
    PATIENCE_S = 5,
    SLOWEST_BYTES_PER_S = 100 << 20,
    NULL_PAGES_BYTES = 1 << 16,
};

typedef void (*handler)(int number, siginfo_t *info, void *context);

/* A handler has no other way to its job. */
static struct {
    _Atomic(const el_signal_guard *) guard;
    pid_t pid;             /* a forked child inherits the handlers, but not the job */
    _Atomic pid_t rescuer; /* the thread */
    atomic_int crash;      /* its signal */
} process;

static const el_signal_guard *own_guard(void)
{
    return process.pid == getpid() ? process.guard : NULL;
}

static void unblock(int number)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    pthread_sigmask(SIG_UNBLOCK, &set, NULL);
}

static void die_of(int number)
{
    (void)signal(number, SIG_DFL);
    unblock(number);
    (void)raise(number);
}

static void on_terminate(int number, siginfo_t *info, void *context)
{
    (void)info, (void)context;
    const el_signal_guard *guard = own_guard();
    if (guard)
        el_agent_line_leave(guard->agent);
    else
        die_of(number);
}

static void set_alarm(const el_signal_guard *guard)
{
    (void)alarm((unsigned)(PATIENCE_S + guard->state_bytes / SLOWEST_BYTES_PER_S));
}

/* The crash may have come with a lock held that the rescue needs, such as malloc's. */
static void on_alarm(int number)
{
    (void)number;
    const el_signal_guard *guard = own_guard();
    if (guard && atomic_exchange(&guard->agent->active, false))
        set_alarm(guard);
    else
        die_of(process.crash);
}

static void rescue_and_die(const el_signal_guard *guard, int number)
{
    process.crash = number;
    process.rescuer = gettid();
    guard->agent->active_is_watched = true;
    const struct sigaction on_time = {.sa_handler = on_alarm, .sa_flags = SA_RESTART};
    if (sigaction(SIGALRM, &on_time, NULL) == 0) {
        unblock(SIGALRM);
        set_alarm(guard);
        guard->rescue(guard->job);
    }
    die_of(number);
}

/* A fault anywhere but at a null pointer may end a run of writes that went through the state. */
static bool may_have_overwritten(int number, const siginfo_t *info)
{
    return number == SIGSEGV && info->si_code > 0 &&
           (info->si_code == SI_KERNEL || (uintptr_t)info->si_addr >= NULL_PAGES_BYTES);
}

static void on_crash(int number, siginfo_t *info, void *context)
{
    (void)context;
    const el_signal_guard *guard = own_guard();
    if (guard && !may_have_overwritten(number, info)) {
        if (guard->seize(guard->job)) rescue_and_die(guard, number);
        /* Several threads often meet the same bug. The first one ends the process. */
        while (process.rescuer != 0 && process.rescuer != gettid())
            (void)pause();
    }
    die_of(number);
}

/* The agent's last word before SIGKILL. A worker that is already on its way out is left to that. */
static void on_give_up(int number, siginfo_t *info, void *context)
{
    (void)info, (void)context;
    int saved_errno = errno;
    const el_signal_guard *guard = own_guard();
    if (guard && guard->seize(guard->job)) rescue_and_die(guard, number);
    if (!guard || !guard->agent->leaving) die_of(number);
    errno = saved_errno;
}

static const struct {
    int number;
    bool needs_agent;
    handler handle;
} handlers[] = {
    {SIGTERM, false, on_terminate}, {SIGHUP, false, on_terminate},
    {SIGUSR1, false, on_terminate}, {SIGINT, true, on_terminate},
    {SIGABRT, false, on_crash},     {SIGSEGV, false, on_crash},
    {SIGBUS, false, on_crash},      {SIGFPE, false, on_crash},
    {SIGILL, false, on_crash},      {EL_GIVE_UP_SIGNAL, true, on_give_up},
};

/* sigaction fails only for a signal that cannot be caught. */
void el_signals_guard(const el_signal_guard *guard)
{
    const el_signal_guard *none = NULL;
    if (!atomic_compare_exchange_strong(&process.guard, &none, guard)) return;
    process.pid = getpid();
    for (size_t i = 0; i < EL_COUNT(handlers); i++) {
        if (handlers[i].needs_agent && guard->agent->fd < 0) continue;
        struct sigaction action;
        EL_ASSERT(sigaction(handlers[i].number, NULL, &action) == 0);
        if (action.sa_handler != SIG_DFL) continue;
        action = (struct sigaction){.sa_sigaction = handlers[i].handle,
                                    .sa_flags = SA_SIGINFO | SA_RESTART};
        EL_ASSERT(sigaction(handlers[i].number, &action, NULL) == 0);
    }
}

void el_signals_release(const el_signal_guard *guard)
{
    /* A rescue ends its job too, and still needs its timer. */
    if (process.guard != guard || process.rescuer != 0) return;
    for (size_t i = 0; i < EL_COUNT(handlers); i++) {
        struct sigaction action;
        EL_ASSERT(sigaction(handlers[i].number, NULL, &action) == 0);
        if (action.sa_sigaction == handlers[i].handle) (void)signal(handlers[i].number, SIG_DFL);
    }
    process.guard = NULL;
}

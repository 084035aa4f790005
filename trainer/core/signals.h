/* The signals that would end a worker with its state unsaved. The library handles only those that
 * the program has left at their default, and for one job of a process at a time.
 *
 * A request to terminate becomes one to leave. A crash within a task runs `rescue` on the thread
 * that crashed, and the process then dies of the same signal. None of that is async-signal-safe: it
 * is a last attempt, which a timer ends if it gets nowhere. */
#ifndef EL_CORE_SIGNALS_H
#define EL_CORE_SIGNALS_H

#include "trainer/core/control/agent_line.h"

typedef struct {
    el_agent_line *agent;
    /* Takes the running task from the caller for good. False if there is none. */
    bool (*seize)(void *job);
    void (*rescue)(void *job);
    void *job;
    size_t state_bytes; /* which the rescue may have to copy without a sign of life */
} el_signal_guard;

/* Borrows the guard until el_signals_release, which does nothing for any other. */
void el_signals_guard(const el_signal_guard *guard);
void el_signals_release(const el_signal_guard *guard);

#endif

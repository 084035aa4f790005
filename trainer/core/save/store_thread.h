/* A thread that makes calls to a store, which may never return, for a thread that must not hang. It
 * runs them one at a time, in order. */
#ifndef EL_CORE_SAVE_STORE_THREAD_H
#define EL_CORE_SAVE_STORE_THREAD_H

#include <stdbool.h>

#include "trainer/comm/wait.h"

/* How long a group that holds the state waits for a listing, a manifest or the like. */
enum { EL_STORE_PATIENCE_MS = 2000 };

/* The first member of a struct that has the call's arguments and results. From its start until it
 * is done, all of that struct is the thread's. */
typedef struct el_store_call el_store_call;
struct el_store_call {
    void (*run)(el_store_call *call);
    void (*destroy)(el_store_call *call); /* on either thread, so it must not touch the store */
    bool must_run;                        /* even if it is released before it has begun */

    el_store_call *next; /* these three are private */
    bool queued, released;
};

typedef struct el_store_thread el_store_thread;

/* `purpose` completes "a thread to ...". */
el_status el_store_thread_create(const char *purpose, el_store_thread **out, el_error *err);
/* Lets it finish its calls, and destroys it. False if that takes more than `patience_ms`: then try
 * again, or leave it and all that its calls use for good. Accepts NULL. `active` is as in el_wait.
 */
bool el_store_thread_destroy(el_store_thread *thread, uint64_t patience_ms, atomic_bool *active);

/* Does not block. A call that is still running is run again afterwards. */
void el_store_thread_start(el_store_thread *thread, el_store_call *call);
/* Waits until the call is done, which *done says, or until `deadline_ms`. Fails as el_wait_poll
 * does.
 */
el_status el_store_thread_await(el_store_thread *thread, const el_store_call *call, el_wait *wait,
                                uint64_t deadline_ms, bool *done, el_error *err);
/* Starts the call, and waits for at most `patience_ms`, which may be EL_NEVER. The time for which
 * the thread has been stuck in an earlier call counts, so a stalled store is waited for only once.
 */
el_status el_store_thread_ask(el_store_thread *thread, el_store_call *call, el_wait *wait,
                              uint64_t patience_ms, bool *done, el_error *err);
/* Does not block. Destroys the call now, or as soon as it is done. Accepts NULL. */
void el_store_thread_release(el_store_thread *thread, el_store_call *call);

#endif

#include "trainer/core/save/store_thread.h"

#include <stdlib.h>
#include <sys/eventfd.h>

#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/thread.h"

struct el_store_thread {
    pthread_t id;
    int done_fd; /* raised after each call */

    pthread_mutex_t lock; /* guards the rest, and the calls' private fields */
    pthread_cond_t changed;
    el_store_call *queue, *running;
    uint64_t began_ms; /* the running call */
    bool closing;
};

static bool is_in_hand(const el_store_thread *thread, const el_store_call *call)
{
    return call->queued || thread->running == call;
}

/* NULL once the thread is closing. */
static el_store_call *take_call(el_store_thread *thread)
{
    pthread_mutex_lock(&thread->lock);
    while (!thread->queue && !thread->closing)
        pthread_cond_wait(&thread->changed, &thread->lock);
    el_store_call *call = thread->running = thread->queue;
    if (call) {
        thread->queue = call->next;
        call->queued = false;
        thread->began_ms = el_now_ms();
    }
    pthread_mutex_unlock(&thread->lock);
    return call;
}

static void finish_call(el_store_thread *thread, el_store_call *call)
{
    pthread_mutex_lock(&thread->lock);
    thread->running = NULL;
    bool is_ours = call->released && !call->queued;
    pthread_mutex_unlock(&thread->lock);
    (void)eventfd_write(thread->done_fd, 1); /* fails only if it would overflow */
    if (is_ours) call->destroy(call);
}

static void *serve(void *thread)
{
    for (el_store_call *call; (call = take_call(thread)); finish_call(thread, call))
        call->run(call);
    return NULL;
}

el_status el_store_thread_create(const char *purpose, el_store_thread **out, el_error *err)
{
    el_store_thread *thread = malloc(sizeof *thread);
    if (!thread) return el_fail_nomem(err, "starting a thread");
    *thread = (el_store_thread){.done_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .changed = PTHREAD_COND_INITIALIZER};
    el_status status = thread->done_fd < 0
                           ? el_fail_errno(err, EL_IO, "eventfd")
                           : el_thread_start(&thread->id, serve, thread, purpose, err);
    if (status != EL_OK) {
        el_close(&thread->done_fd);
        free(thread);
        return status;
    }
    *out = thread;
    return EL_OK;
}

bool el_store_thread_destroy(el_store_thread *thread, uint64_t patience_ms, atomic_bool *active)
{
    if (!thread) return true;
    bool idle;
    el_error ignored;
    el_wait wait = el_wait_begin("the checkpoints' store", -1, EL_NEVER);
    wait.active = active;
    (void)el_store_thread_await(thread, NULL, &wait, el_now_ms() + patience_ms, &idle, &ignored);
    if (!idle) return false;
    pthread_mutex_lock(&thread->lock);
    thread->closing = true;
    pthread_cond_broadcast(&thread->changed);
    pthread_mutex_unlock(&thread->lock);
    pthread_join(thread->id, NULL);
    pthread_cond_destroy(&thread->changed);
    pthread_mutex_destroy(&thread->lock);
    el_close(&thread->done_fd);
    free(thread);
    return true;
}

/* The link that leads to `call`, or with NULL the one that ends the queue. */
static el_store_call **find_link(el_store_thread *thread, const el_store_call *call)
{
    el_store_call **link = &thread->queue;
    while (*link && *link != call)
        link = &(*link)->next;
    return link;
}

void el_store_thread_start(el_store_thread *thread, el_store_call *call)
{
    pthread_mutex_lock(&thread->lock);
    EL_ASSERT(!call->queued && !call->released);
    call->queued = true;
    call->next = NULL;
    *find_link(thread, NULL) = call;
    pthread_cond_broadcast(&thread->changed);
    pthread_mutex_unlock(&thread->lock);
}

/* With a NULL `call`, waits for all. */
el_status el_store_thread_await(el_store_thread *thread, const el_store_call *call, el_wait *wait,
                                uint64_t deadline_ms, bool *done, el_error *err)
{
    for (;;) {
        eventfd_t count;
        (void)eventfd_read(thread->done_fd, &count); /* fails only if it is clear */
        pthread_mutex_lock(&thread->lock);
        *done = call ? !is_in_hand(thread, call) : !thread->queue && !thread->running;
        pthread_mutex_unlock(&thread->lock);
        uint64_t now_ms = el_now_ms();
        if (*done || now_ms >= deadline_ms) return EL_OK;
        struct pollfd fds[2] = {{.fd = thread->done_fd, .events = POLLIN}};
        EL_TRY(el_wait_poll(wait, fds, 1, deadline_ms - now_ms, err));
    }
}

el_status el_store_thread_ask(el_store_thread *thread, el_store_call *call, el_wait *wait,
                              uint64_t patience_ms, bool *done, el_error *err)
{
    pthread_mutex_lock(&thread->lock);
    uint64_t since_ms = thread->running ? thread->began_ms : el_now_ms();
    pthread_mutex_unlock(&thread->lock);
    el_store_thread_start(thread, call);
    uint64_t deadline_ms = patience_ms == EL_NEVER ? EL_NEVER : since_ms + patience_ms;
    return el_store_thread_await(thread, call, wait, deadline_ms, done, err);
}

void el_store_thread_release(el_store_thread *thread, el_store_call *call)
{
    if (!call) return;
    pthread_mutex_lock(&thread->lock);
    if (call->queued && !call->must_run) {
        *find_link(thread, call) = call->next;
        call->queued = false;
    }
    call->released = true;
    bool is_ours = !is_in_hand(thread, call);
    pthread_mutex_unlock(&thread->lock);
    if (is_ours) call->destroy(call);
}

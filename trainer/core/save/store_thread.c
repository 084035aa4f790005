#include "trainer/core/save/store_thread.h"

#include <stdlib.h>
#include <sys/eventfd.h>

#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/thread.h"

struct el_store_thread {
    pthread_t thread;
    int done_fd; /* raised after each call */

    pthread_mutex_t lock; /* guards the rest, and the calls' private fields */
    pthread_cond_t changed;
    el_store_call *queue, *running;
    uint64_t began_ms; /* the running call */
    bool closing;
};

static bool is_in_hand(const el_store_thread *self, const el_store_call *call)
{
    return call->queued || self->running == call;
}

/* NULL once the thread is closing. */
static el_store_call *take_call(el_store_thread *self)
{
    pthread_mutex_lock(&self->lock);
    while (!self->queue && !self->closing)
        pthread_cond_wait(&self->changed, &self->lock);
    el_store_call *call = self->running = self->queue;
    if (call) {
        self->queue = call->next;
        call->queued = false;
        self->began_ms = el_now_ms();
    }
    pthread_mutex_unlock(&self->lock);
    return call;
}

static void finish_call(el_store_thread *self, el_store_call *call)
{
    pthread_mutex_lock(&self->lock);
    self->running = NULL;
    bool is_ours = call->released && !call->queued;
    pthread_mutex_unlock(&self->lock);
    (void)eventfd_write(self->done_fd, 1); /* fails only if it would overflow */
    if (is_ours) call->destroy(call);
}

static void *serve(void *self)
{
    for (el_store_call *call; (call = take_call(self)); finish_call(self, call))
        call->run(call);
    return NULL;
}

el_status el_store_thread_create(const char *purpose, el_store_thread **out, el_error *err)
{
    el_store_thread *self = malloc(sizeof *self);
    if (!self) return el_fail_nomem(err, "starting a thread");
    *self = (el_store_thread){.done_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .changed = PTHREAD_COND_INITIALIZER};
    el_status status = self->done_fd < 0
                           ? el_fail_errno(err, EL_IO, "eventfd")
                           : el_thread_start(&self->thread, serve, self, purpose, err);
    if (status != EL_OK) {
        el_close(&self->done_fd);
        free(self);
        return status;
    }
    *out = self;
    return EL_OK;
}

bool el_store_thread_destroy(el_store_thread *self, uint64_t patience_ms)
{
    if (!self) return true;
    bool idle;
    el_error ignored;
    el_wait wait = el_wait_begin("the checkpoints' store", -1, EL_NEVER);
    (void)el_store_thread_await(self, NULL, &wait, el_now_ms() + patience_ms, &idle, &ignored);
    if (!idle) return false;
    pthread_mutex_lock(&self->lock);
    self->closing = true;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
    pthread_join(self->thread, NULL);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    el_close(&self->done_fd);
    free(self);
    return true;
}

/* The link that leads to `call`, or with NULL the one that ends the queue. */
static el_store_call **find_link(el_store_thread *self, const el_store_call *call)
{
    el_store_call **link = &self->queue;
    while (*link && *link != call)
        link = &(*link)->next;
    return link;
}

void el_store_thread_start(el_store_thread *self, el_store_call *call)
{
    pthread_mutex_lock(&self->lock);
    EL_ASSERT(!call->queued && !call->released);
    call->queued = true;
    call->next = NULL;
    *find_link(self, NULL) = call;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

/* With a NULL `call`, waits for all. */
el_status el_store_thread_await(el_store_thread *self, const el_store_call *call, el_wait *wait,
                                uint64_t deadline_ms, bool *done, el_error *err)
{
    for (;;) {
        eventfd_t count;
        (void)eventfd_read(self->done_fd, &count); /* fails only if it is clear */
        pthread_mutex_lock(&self->lock);
        *done = call ? !is_in_hand(self, call) : !self->queue && !self->running;
        pthread_mutex_unlock(&self->lock);
        uint64_t now_ms = el_now_ms();
        if (*done || now_ms >= deadline_ms) return EL_OK;
        struct pollfd fds[2] = {{.fd = self->done_fd, .events = POLLIN}};
        EL_TRY(el_wait_poll(wait, fds, 1, deadline_ms - now_ms, err));
    }
}

el_status el_store_thread_ask(el_store_thread *self, el_store_call *call, el_wait *wait,
                              uint64_t patience_ms, bool *done, el_error *err)
{
    pthread_mutex_lock(&self->lock);
    uint64_t since_ms = self->running ? self->began_ms : el_now_ms();
    pthread_mutex_unlock(&self->lock);
    el_store_thread_start(self, call);
    uint64_t deadline_ms = patience_ms == EL_NEVER ? EL_NEVER : since_ms + patience_ms;
    return el_store_thread_await(self, call, wait, deadline_ms, done, err);
}

void el_store_thread_release(el_store_thread *self, el_store_call *call)
{
    if (!call) return;
    pthread_mutex_lock(&self->lock);
    if (call->queued && !call->must_run) {
        *find_link(self, call) = call->next;
        call->queued = false;
    }
    call->released = true;
    bool is_ours = !is_in_hand(self, call);
    pthread_mutex_unlock(&self->lock);
    if (is_ours) call->destroy(call);
}

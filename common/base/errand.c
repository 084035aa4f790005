#include "common/base/errand.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/thread.h"

struct el_errand {
    pthread_t thread;
    void (*run)(void *data);
    uint64_t began_ms;

    pthread_mutex_t lock; /* guards the next two; whoever sets the second of them frees it all */
    bool done, abandoned;
    pthread_cond_t changed;
    max_align_t data[];
};

static void destroy(el_errand *errand)
{
    pthread_cond_destroy(&errand->changed);
    pthread_mutex_destroy(&errand->lock);
    free(errand);
}

static void *serve(void *argument)
{
    el_errand *errand = argument;
    errand->run(errand->data);
    pthread_mutex_lock(&errand->lock);
    errand->done = true;
    bool abandoned = errand->abandoned;
    pthread_cond_broadcast(&errand->changed);
    pthread_mutex_unlock(&errand->lock);
    if (abandoned) destroy(errand);
    return NULL;
}

static el_errand *start(el_errand_call call)
{
    el_errand *errand = malloc(sizeof *errand + call.bytes);
    if (!errand) return NULL;
    *errand = (el_errand){.run = call.run,
                          .began_ms = el_now_ms(),
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .changed = PTHREAD_COND_INITIALIZER};
    memcpy(errand->data, call.data, call.bytes);
    el_error ignored;
    if (el_thread_start(&errand->thread, serve, errand, "use files", &ignored) == EL_OK)
        return errand;
    destroy(errand);
    return NULL;
}

bool el_errand_run(el_errand **errand, el_errand_call call, uint64_t patience_ms)
{
    if (!*errand) *errand = start(call);
    el_errand *self = *errand;
    if (!self) return false;
    EL_ASSERT(self->run == call.run);
    pthread_mutex_lock(&self->lock);
    while (!self->done &&
           el_cond_wait_until(&self->changed, &self->lock, self->began_ms + patience_ms)) {
    }
    bool done = self->done;
    pthread_mutex_unlock(&self->lock);
    if (!done) return false;
    memcpy(call.data, self->data, call.bytes);
    el_errand_abandon(errand);
    return true;
}

void el_errand_abandon(el_errand **errand)
{
    el_errand *self = *errand;
    if (!self) return;
    *errand = NULL;
    pthread_t thread = self->thread;
    pthread_mutex_lock(&self->lock);
    self->abandoned = true;
    bool done = self->done;
    pthread_mutex_unlock(&self->lock);
    if (!done) {
        pthread_detach(thread);
        return;
    }
    pthread_join(thread, NULL);
    destroy(self);
}

bool el_errand_try(el_errand_call call, uint64_t patience_ms)
{
    el_errand *errand = NULL;
    bool done = el_errand_run(&errand, call, patience_ms);
    el_errand_abandon(&errand);
    return done;
}

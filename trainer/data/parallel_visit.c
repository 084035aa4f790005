#include "trainer/data/parallel_visit.h"

#include "common/base/thread.h"

enum { THREADS = 16 };

typedef struct {
    el_visitor *visit;
    const void *user;
    size_t first, end;
    uint64_t sum;
    el_status status;
    el_error err;
    pthread_t thread;
} stretch;

static void *run(void *argument)
{
    stretch *self = argument;
    for (size_t i = self->first; self->status == EL_OK && i < self->end; i++)
        self->status = self->visit(self->user, i, &self->sum, &self->err);
    return NULL;
}

el_status el_parallel_visit(el_visitor *visit, const void *user, size_t count, uint64_t *sum,
                            el_error *err)
{
    stretch stretches[THREADS];
    size_t wanted = EL_MIN(count, THREADS);
    size_t started = 0;
    el_status status = EL_OK;
    while (status == EL_OK && started < wanted) {
        stretch *next = &stretches[started];
        *next = (stretch){.visit = visit,
                          .user = user,
                          .first = count * started / wanted,
                          .end = count * (started + 1) / wanted};
        status = el_thread_start(&next->thread, run, next, "check the images", err);
        started += status == EL_OK;
    }
    for (stretch *next = stretches; next < stretches + started; next++) {
        pthread_join(next->thread, NULL);
        *sum += next->sum;
        if (status != EL_OK || next->status == EL_OK) continue;
        status = next->status;
        *err = next->err;
    }
    return status;
}

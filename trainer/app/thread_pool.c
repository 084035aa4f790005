#include "trainer/app/thread_pool.h"

#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

typedef struct {
    el_thread_pool *pool;
    size_t index;
    pthread_t thread;
    el_status status;
    el_error err;
} helper;

struct el_thread_pool {
    pthread_mutex_t mutex;
    pthread_cond_t begun, ended;
    uint64_t round;
    size_t busy;
    bool closing;
    el_thread_pool_work *work;
    void *user;
    size_t helper_count;
    helper helpers[];
};

static void *serve(void *argument)
{
    helper *self = argument;
    el_thread_pool *pool = self->pool;
    pthread_mutex_lock(&pool->mutex);
    for (uint64_t served = 0;; served++) {
        while (pool->round == served && !pool->closing)
            pthread_cond_wait(&pool->begun, &pool->mutex);
        if (pool->closing) break;
        pthread_mutex_unlock(&pool->mutex);
        self->status = pool->work(pool->user, self->index, &self->err);
        pthread_mutex_lock(&pool->mutex);
        if (--pool->busy == 0) pthread_cond_signal(&pool->ended);
    }
    pthread_mutex_unlock(&pool->mutex);
    return NULL;
}

el_status el_thread_pool_create(size_t threads, el_thread_pool **out, el_error *err)
{
    EL_ASSERT(threads >= 1);
    el_thread_pool *pool = calloc(1, sizeof *pool + (threads - 1) * sizeof *pool->helpers);
    if (!pool) return el_fail_nomem(err, "starting threads");
    *pool = (el_thread_pool){.mutex = PTHREAD_MUTEX_INITIALIZER,
                             .begun = PTHREAD_COND_INITIALIZER,
                             .ended = PTHREAD_COND_INITIALIZER};
    for (size_t index = 1; index < threads; index++) {
        helper *next = &pool->helpers[pool->helper_count];
        *next = (helper){.pool = pool, .index = index};
        int failure = pthread_create(&next->thread, NULL, serve, next);
        if (failure != 0) {
            el_thread_pool_destroy(pool);
            errno = failure;
            return el_fail_errno(err, EL_IO, "cannot start %zu threads", threads);
        }
        pool->helper_count++;
    }
    *out = pool;
    return EL_OK;
}

void el_thread_pool_destroy(el_thread_pool *pool)
{
    if (!pool) return;
    pthread_mutex_lock(&pool->mutex);
    pool->closing = true;
    pthread_cond_broadcast(&pool->begun);
    pthread_mutex_unlock(&pool->mutex);
    for (size_t i = 0; i < pool->helper_count; i++)
        pthread_join(pool->helpers[i].thread, NULL);
    free(pool);
}

el_status el_thread_pool_run(el_thread_pool *pool, el_thread_pool_work *work, void *user,
                             el_error *err)
{
    pthread_mutex_lock(&pool->mutex);
    pool->work = work;
    pool->user = user;
    pool->busy = pool->helper_count;
    pool->round++;
    pthread_cond_broadcast(&pool->begun);
    pthread_mutex_unlock(&pool->mutex);

    el_status status = work(user, 0, err);

    pthread_mutex_lock(&pool->mutex);
    while (pool->busy > 0)
        pthread_cond_wait(&pool->ended, &pool->mutex);
    pthread_mutex_unlock(&pool->mutex);
    for (size_t i = 0; i < pool->helper_count && status == EL_OK; i++) {
        status = pool->helpers[i].status;
        if (status != EL_OK) *err = pool->helpers[i].err;
    }
    return status;
}

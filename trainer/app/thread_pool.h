/* A fixed set of threads that all run the same work, again and again. */
#ifndef EL_TRAINER_APP_THREAD_POOL_H
#define EL_TRAINER_APP_THREAD_POOL_H

#include "common/base/error.h"

typedef struct el_thread_pool el_thread_pool;
typedef el_status el_thread_pool_work(void *user, size_t thread, el_error *err);

/* The caller counts as thread 0, so a pool of one starts none. */
el_status el_thread_pool_create(size_t threads, el_thread_pool **out, el_error *err);
void el_thread_pool_destroy(el_thread_pool *pool);

/* Runs `work` once on each thread and waits for all. Gives the lowest failed thread's error. */
el_status el_thread_pool_run(el_thread_pool *pool, el_thread_pool_work *work, void *user,
                             el_error *err);

#endif

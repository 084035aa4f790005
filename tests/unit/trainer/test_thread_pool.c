#include "support.h"

#include <pthread.h>

#include "trainer/app/thread_pool.h"

enum { THREADS = 4, ROUNDS = 200 };

typedef struct {
    pthread_barrier_t all_running;
    size_t calls[THREADS];
} tally;

static el_status meet_and_count(void *user, size_t thread, el_error *err)
{
    (void)err;
    tally *counted = user;
    pthread_barrier_wait(&counted->all_running);
    counted->calls[thread]++;
    return EL_OK;
}

static el_status fail_from(void *user, size_t thread, el_error *err)
{
    return thread < *(size_t *)user ? EL_OK : el_fail(err, EL_IO, "thread %zu", thread);
}

static void each_run_has_every_thread_once_and_side_by_side(void **state)
{
    (void)state;
    el_error err;
    el_thread_pool *pool;
    tally counted = {0};
    assert_int_equal(pthread_barrier_init(&counted.all_running, NULL, THREADS), 0);
    assert_ok(el_thread_pool_create(THREADS, &pool, &err));
    for (size_t round = 1; round <= ROUNDS; round++) {
        assert_ok(el_thread_pool_run(pool, meet_and_count, &counted, &err));
        for (size_t thread = 0; thread < THREADS; thread++)
            assert_int_equal(counted.calls[thread], round);
    }
    el_thread_pool_destroy(pool);
    pthread_barrier_destroy(&counted.all_running);
}

static void a_failure_reaches_the_caller_and_spoils_no_later_run(void **state)
{
    (void)state;
    el_error err;
    el_thread_pool *pool;
    assert_ok(el_thread_pool_create(THREADS, &pool, &err));
    assert_int_equal(el_thread_pool_run(pool, fail_from, &(size_t){2}, &err), EL_IO);
    assert_string_equal(err.message, "thread 2");
    assert_ok(el_thread_pool_run(pool, fail_from, &(size_t){THREADS}, &err));
    el_thread_pool_destroy(pool);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_run_has_every_thread_once_and_side_by_side),
        cmocka_unit_test(a_failure_reaches_the_caller_and_spoils_no_later_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Lending the live state to a store's thread, which may stall. */
#include "support.h"

#include <semaphore.h>

#include "common/base/clock.h"
#include "trainer/core/save/loan.h"

enum { HALF = 64 };

/* Reads the first half, waits for `store`, and reads the second. */
typedef struct {
    el_store_call call;
    el_byte_source source;
    sem_t store;
    uint8_t out[2 * HALF];
    el_status second;
} writer;

static void write_halves(el_store_call *call)
{
    writer *self = (writer *)call;
    el_error err;
    (void)self->source.read(self->source.user, 0, HALF, self->out, &err);
    while (sem_wait(&self->store) != 0) {
    }
    self->second =
        self->source.read(self->source.user, HALF, sizeof self->out, self->out + HALF, &err);
}

/* Returns whether the loan stalled. The state changes as soon as it has ended. */
static bool lend(writer *w, unsigned store_answers, uint64_t patience_ms)
{
    el_error err;
    uint8_t weights[2 * HALF];
    memset(weights, 1, sizeof weights);
    el_layout layout = {0};
    const el_tensor_info info = {.name = "w", .dtype = "U8", .dims = 1, .shape = {sizeof weights}};
    assert_ok(el_layout_add(&layout, &info, &err));
    const elastic_state view = {.tensors = &(elastic_tensor){.data = weights}, .tensor_count = 1};
    const el_live_state live = {&(el_state){.device = &el_host_device}, &view, &layout};

    el_loan loan = {.lock = PTHREAD_MUTEX_INITIALIZER};
    *w = (writer){{.run = write_halves}, .source = el_loan_begin(&loan, &live, sizeof weights)};
    assert_int_equal(sem_init(&w->store, 0, store_answers), 0);
    el_store_thread *thread;
    assert_ok(el_store_thread_create("test", &thread, &err));
    el_store_thread_start(thread, &w->call);
    el_wait wait = el_wait_begin("the loan", -1, EL_NEVER);
    bool stalled;
    assert_ok(el_loan_await(&loan, thread, &w->call, &wait, patience_ms, &stalled, &err));
    el_loan_end(&loan);

    memset(weights, 2, sizeof weights);
    el_layout_deinit(&layout);
    assert_int_equal(sem_post(&w->store), 0);
    assert_true(el_store_thread_destroy(thread, 60000, NULL));
    assert_null(memchr(w->out, 2, sizeof w->out));
    return stalled;
}

static void the_state_is_held_until_all_of_it_is_read(void **state)
{
    (void)state;
    writer w;
    assert_false(lend(&w, 1, 60000));
    assert_int_equal(w.second, EL_OK);
    assert_null(memchr(w.out, 0, sizeof w.out));
}

static void a_thread_that_wakes_too_late_gets_no_byte_of_the_changed_state(void **state)
{
    (void)state;
    writer w;
    assert_true(lend(&w, 0, 50));
    assert_int_equal(w.second, EL_IO);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_state_is_held_until_all_of_it_is_read),
        cmocka_unit_test(a_thread_that_wakes_too_late_gets_no_byte_of_the_changed_state),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

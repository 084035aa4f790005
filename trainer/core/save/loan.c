#include "trainer/core/save/loan.h"

#include "common/base/clock.h"

enum { LOOK_MS = 10 };

static el_status read_lent(void *user, size_t begin, size_t end, uint8_t *out, el_error *err)
{
    el_loan *loan = user;
    pthread_mutex_lock(&loan->lock);
    el_status status;
    if (loan->unread_bytes > 0) {
        status = el_state_read(&loan->lent, begin, end, out, err);
        loan->unread_bytes -= el_layout_payload_bytes(loan->lent.layout, begin, end);
    } else {
        status = el_fail(err, EL_IO,
                         "there was no memory for a copy of the state, and the store was too slow "
                         "for training to wait");
    }
    pthread_mutex_unlock(&loan->lock);
    return status;
}

el_byte_source el_loan_begin(el_loan *loan, const el_live_state *lent, size_t bytes)
{
    pthread_mutex_lock(&loan->lock);
    loan->lent = *lent;
    loan->unread_bytes = bytes;
    pthread_mutex_unlock(&loan->lock);
    return (el_byte_source){read_lent, loan};
}

static size_t count_unread(el_loan *loan)
{
    pthread_mutex_lock(&loan->lock);
    size_t bytes = loan->unread_bytes;
    pthread_mutex_unlock(&loan->lock);
    return bytes;
}

el_status el_loan_await(el_loan *loan, el_store_thread *thread, const el_store_call *call,
                        el_wait *wait, uint64_t patience_ms, bool *stalled, el_error *err)
{
    *stalled = false;
    bool done = false;
    /* Looks are counted, not the time, or a node that was frozen would blame its store. */
    uint64_t idle_ms = 0;
    for (size_t unread = count_unread(loan); unread > 0 && !done && !*stalled;) {
        EL_TRY(el_store_thread_await(thread, call, wait, el_now_ms() + LOOK_MS, &done, err));
        size_t before = unread;
        unread = count_unread(loan);
        idle_ms = unread < before ? 0 : idle_ms + LOOK_MS;
        *stalled = !done && idle_ms >= patience_ms;
    }
    return EL_OK;
}

void el_loan_end(el_loan *loan)
{
    pthread_mutex_lock(&loan->lock);
    loan->lent = (el_live_state){0};
    loan->unread_bytes = 0;
    pthread_mutex_unlock(&loan->lock);
}

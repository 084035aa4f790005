#include "trainer/core/group/overlap.h"

#include <sys/eventfd.h>

#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/thread.h"

el_status el_overlap_init(el_overlap *overlap, const atomic_bool *aborted, el_error *err)
{
    *overlap = (el_overlap){.aborted = aborted, .stop_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    return overlap->stop_fd >= 0 ? EL_OK : el_fail_errno(err, EL_IO, "eventfd");
}

void el_overlap_deinit(el_overlap *overlap)
{
    EL_ASSERT(!el_overlap_is_running(overlap));
    if (overlap->aborted) el_close(&overlap->stop_fd);
}

static bool claim_bucket(const el_overlap *overlap)
{
    const el_exchange *exchange = overlap->exchange;
    for (size_t place = exchange->bucket.begin; place < exchange->bucket.end; place++)
        if (!el_arrivals_claim(overlap->arrivals, exchange->round.sums->order[place],
                               exchange->queue))
            return false;
    return true;
}

static el_status await_arrival(el_overlap *overlap, el_wait *wait, el_error *err)
{
    struct pollfd fds[2] = {{.fd = overlap->arrivals->news_fd, .events = POLLIN}};
    EL_TRY(el_wait_poll(wait, fds, 1, EL_NEVER, err));
    el_arrivals_take_news(overlap->arrivals);
    return EL_OK;
}

static el_status advance_until_stopped(el_overlap *overlap, el_error *err)
{
    el_exchange *exchange = overlap->exchange;
    el_wait wait = el_wait_in_background("the other ranks' sums", overlap->stop_fd);
    while (!overlap->stopping && exchange->stage != EL_EXCHANGE_DONE) {
        if (*overlap->aborted) return el_fail(err, EL_PEER_LOST, "the group changed during a task");
        if (exchange->stage == EL_EXCHANGE_AT_BUCKET && !claim_bucket(overlap))
            EL_TRY(await_arrival(overlap, &wait, err));
        else
            EL_TRY(el_exchange_advance(exchange, &wait, err));
    }
    return EL_OK;
}

/* The abort cannot wait for the commit. The training thread may be in a call that waits for the
 * whole GPU, as cudaFree does, and so for a collective that will never end. */
static void *run(void *argument)
{
    el_overlap *overlap = argument;
    const el_round *round = &overlap->exchange->round;
    overlap->failure.status = advance_until_stopped(overlap, &overlap->failure);
    if (overlap->failure.status == EL_OK) return NULL;
    el_links_shut_down(round->links);
    round->comm->ops->abort(round->comm);
    return NULL;
}

void el_overlap_start(el_overlap *overlap, el_exchange *exchange, el_arrivals *arrivals)
{
    EL_ASSERT(!el_overlap_is_running(overlap));
    overlap->exchange = exchange;
    overlap->arrivals = arrivals;
    overlap->stopping = false;
    el_error unused;
    if (el_thread_start(&overlap->thread, run, overlap, "exchange the sums", &unused) != EL_OK)
        overlap->exchange = NULL;
}

bool el_overlap_is_running(const el_overlap *overlap)
{
    return overlap->exchange != NULL;
}

/* An eventfd can refuse only a write that would overflow it, and a read when it is clear. */
el_status el_overlap_stop(el_overlap *overlap, el_error *err)
{
    if (!el_overlap_is_running(overlap)) return EL_OK;
    overlap->stopping = true;
    (void)eventfd_write(overlap->stop_fd, 1);
    EL_ASSERT(pthread_join(overlap->thread, NULL) == 0);
    (void)eventfd_read(overlap->stop_fd, &(eventfd_t){0});
    overlap->exchange = NULL;
    if (overlap->failure.status != EL_OK) *err = overlap->failure;
    return overlap->failure.status;
}

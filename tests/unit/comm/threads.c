/* An overlapped exchange: a second thread polls a collective that the last rank has not joined,
 * while the first goes on using the device. */
#include <sys/eventfd.h>

#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/thread.h"
#include "suite.h"

/* NCCL takes some polls to put a call on its stream, and on a GPU may first have to connect. */
enum { NCCL_POLLS = 400, MOCK_POLLS = 20 };

typedef struct {
    test_rank *rank;
    pthread_t thread;
    int wake_fd;
    atomic_bool has_started, stopping, has_returned;
    _Atomic uint64_t polls, abort_after_polls;
    el_error failure;
} poller;

static uint64_t polls_to_launch(const test_rank *rank)
{
    if (!rank->on_gpu || rank->staged) return 0;
    return test_gpu_is_double() ? MOCK_POLLS : NCCL_POLLS;
}

static el_status poll_until_stopped(poller *p, el_error *err)
{
    el_wait wait = el_wait_in_background("the test's peers", p->wake_fd);
    EL_TRY(start_call(p->rank, err));
    p->has_started = true;
    while (!p->stopping) {
        bool done;
        EL_TRY(el_comm_poll(p->rank->comm, &wait, &done, err));
        if (done) return el_fail(err, EL_DAMAGED, "a sum has ended without the last rank");
        if (++p->polls >= p->abort_after_polls) return el_fail(err, EL_PEER_LOST, "it was time");
    }
    return EL_OK;
}

static void *run_poller(void *argument)
{
    poller *p = argument;
    p->failure.status = poll_until_stopped(p, &p->failure);
    if (p->failure.status != EL_OK) {
        el_links_shut_down(&p->rank->links);
        p->rank->comm->ops->abort(p->rank->comm);
        p->rank->comm = NULL;
    }
    p->has_returned = true;
    return NULL;
}

/* Returns once the collective is stuck, or has failed. */
static void start_poller(poller *p, test_rank *rank)
{
    *p =
        (poller){.rank = rank, .wake_fd = eventfd(0, EFD_CLOEXEC), .abort_after_polls = UINT64_MAX};
    uint64_t polls = polls_to_launch(rank);
    el_error err;
    EL_ASSERT(p->wake_fd >= 0 && el_thread_start(&p->thread, run_poller, p, "poll", &err) == EL_OK);
    while (!p->has_returned && (!p->has_started || p->polls < polls))
        el_sleep_seconds(1e-3);
}

static el_status join_poller(poller *p, el_error *err)
{
    EL_ASSERT(pthread_join(p->thread, NULL) == 0);
    el_close(&p->wake_fd);
    if (p->failure.status != EL_OK) *err = p->failure;
    return p->failure.status;
}

static el_status job_hand_over(test_rank *rank, el_error *err)
{
    bool is_last = rank->order->rank == rank->order->world - 1;
    if (!is_last) {
        poller p;
        start_poller(&p, rank);
        el_status status = rank_check_state(rank, err);
        p.stopping = true;
        EL_ASSERT(eventfd_write(p.wake_fd, 1) == 0);
        EL_TRY(join_poller(&p, err));
        EL_TRY(status);
    }
    EL_TRY(rank_vote(rank, err));
    if (is_last) EL_TRY(start_call(rank, err));
    EL_TRY(el_comm_finish(rank->comm, &rank->wait, err));
    return check_call(rank, err);
}

void one_thread_begins_a_collective_while_another_computes_and_then_finishes_it(void **state)
{
    test_crew *crew = *state;
    for (size_t w = 0; w < crew->world_count; w++) {
        test_group group = group_open(crew, crew->worlds[w]);
        group_prepare(&group, (call){REDUCE_SCATTER, 50001, 0, sizeof(uint32_t)});
        group_run(&group, group.all, job_hand_over);
        group_check(&group, (call){ALL_GATHER, 1001, 0, 1});
        group_close(&group);
    }
}

/* If this hangs on a GPU, its driver lets no thread poll while another is in cudaFree. */
static el_status job_free_until_aborted(test_rank *rank, el_error *err)
{
    const el_device *device = rank->device;
    void *memory;
    EL_TRY(device->allocate(device, LARGE_BYTES, &memory, err));
    poller p;
    uint64_t polls = polls_to_launch(rank);
    start_poller(&p, rank);
    p.abort_after_polls = p.polls + polls;
    device->release(device, memory);
    return join_poller(&p, err);
}

void an_abort_from_the_polling_thread_ends_a_wait_for_the_whole_gpu(void **state)
{
    test_crew *crew = *state;
    if (crew->kind != NCCL) skip(); /* the ring keeps no kernel running */
    test_group group = group_open(crew, 2);
    group_prepare(&group, (call){REDUCE_SCATTER, 50001, 0, sizeof(uint32_t)});
    group_start(&group, ONLY(0), job_free_until_aborted);
    group_expect_losses(&group, ONLY(0), "it was time");
    group_run(&group, ONLY(0), job_check_memory);
    group_close(&group);
}

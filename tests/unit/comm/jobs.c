#include "jobs.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <time.h>

#include "common/base/clock.h"
#include "trainer/core/group/transport.h"

el_status job_connect(test_rank *rank, el_error *err)
{
    eventfd_t aborts;
    if (eventfd_read(rank->abort_fd, &aborts) != 0 && errno != EAGAIN)
        return el_fail_errno(err, EL_IO, "forgetting the last abort");
    const rank_order *order = rank->order;
    el_seat seats[RANK_LIMIT];
    memcpy(seats, order->seats, sizeof seats);
    const el_generation generation = {
        .number = order->token, .token = order->token, .seats = seats, .world = order->world};
    EL_TRY(el_links_connect(&rank->links, &generation, order->rank, rank->listener, &(el_secret){0},
                            &rank->wait, err));
    if ((rank->links.connections[EL_LINK_NEXT].tls != NULL) != links_are_encrypted)
        return el_fail(err, EL_DAMAGED, "the ring is not of the kind that is to be tested");
    return EL_OK;
}

static el_status create_comm(test_rank *rank, el_error *err)
{
    const el_device *device = rank->device;
    if (rank->staged)
        return el_comm_create_staged(device, &rank->links, MAX_CHUNK_BYTES, &rank->wait,
                                     &rank->comm, err);
    return device->create_comm(device, &rank->links, MAX_CHUNK_BYTES, &rank->wait, &rank->comm,
                               err);
}

static el_status create_comm_under_threat(test_rank *rank, el_error *err)
{
    /* No timer can hit a call that is as short as the ring's. */
    const long shortest_ns = 10000;
    const long second_ns = 1000000000;
    long delay_ns = (long)(rank->order->signal_after_seconds * (double)second_ns);
    if (delay_ns < shortest_ns) EL_ASSERT(raise(rank->order->signal) == 0);

    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = rank->order->signal};
    const struct itimerspec delay = {.it_value = {delay_ns / second_ns, delay_ns % second_ns}};
    timer_t timer;
    EL_ASSERT(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    EL_ASSERT(timer_settime(timer, 0, &delay, NULL) == 0);
    el_status status = create_comm(rank, err);
    EL_ASSERT(timer_delete(timer) == 0);
    return status;
}

el_status job_build(test_rank *rank, el_error *err)
{
    double started = el_now_seconds();
    rank->report->entered = true;
    EL_TRY(rank->order->signal ? create_comm_under_threat(rank, err) : create_comm(rank, err));
    rank->report->build_seconds = el_now_seconds() - started;
    rank->report->finished = true;
    return rank_vote(rank, err);
}

static bool is_sum(const rank_order *order)
{
    return order->call.kind == REDUCE_SCATTER || order->call.kind == REDUCE;
}

static size_t chunk_bytes(const rank_order *order)
{
    return order->call.size * order->call.width;
}

static size_t buffer_bytes(const rank_order *order)
{
    bool whole = order->call.kind == BROADCAST || order->call.kind == REDUCE;
    return chunk_bytes(order) * (whole ? 1 : order->world);
}

static uint64_t input_key(const rank_order *order, size_t rank)
{
    return el_random(order->seed, rank);
}

el_status job_prepare(test_rank *rank, el_error *err)
{
    const el_device *device = rank->device;
    const rank_order *order = rank->order;
    device->release(device, rank->buffer);
    device->release(device, rank->sums);
    rank->buffer = rank->sums = NULL;
    EL_TRY(device->allocate(device, buffer_bytes(order), &rank->buffer, err));
    EL_TRY(device->allocate(device, chunk_bytes(order), &rank->sums, err));
    uint64_t *words = random_words(input_key(order, order->rank), buffer_bytes(order));
    el_status status = device->copy(device, rank->buffer, words, buffer_bytes(order), err);
    /* The output starts as rubbish, so that adding to it shows. */
    if (status == EL_OK) status = device->copy(device, rank->sums, words, chunk_bytes(order), err);
    free(words);
    return status;
}

static el_status check_buffer(const test_rank *rank, const char *what, size_t owner, el_error *err)
{
    size_t bytes = buffer_bytes(rank->order);
    uint64_t *words = random_words(input_key(rank->order, owner), bytes);
    el_status status = rank_compare(rank, what, rank->buffer, words, bytes, err);
    free(words);
    return status;
}

static el_status check_sums(const test_rank *rank, el_error *err)
{
    const rank_order *order = rank->order;
    size_t chunk = order->call.size;
    void *expected = calloc(chunk + 1, order->call.width);
    EL_ASSERT(expected);
    for (size_t from = 0; from < order->world; from++) {
        uint64_t key = input_key(order, from);
        for (size_t i = 0, at = order->rank * chunk; i < chunk; i++, at++) {
            if (order->call.width == sizeof(uint64_t))
                ((uint64_t *)expected)[i] += el_random(key, at);
            else
                ((uint32_t *)expected)[i] += (uint32_t)(el_random(key, at / 2) >> at % 2 * 32);
        }
    }
    el_status status =
        rank_compare(rank, "the sums", rank->sums, expected, chunk_bytes(order), err);
    free(expected);
    return status;
}

static el_status check_gathered(const test_rank *rank, el_error *err)
{
    const rank_order *order = rank->order;
    size_t chunk = order->call.size;
    uint8_t *expected = malloc(buffer_bytes(order) + 1);
    EL_ASSERT(expected);
    for (size_t from = 0; from < order->world; from++) {
        uint64_t key = input_key(order, from);
        size_t at = from * chunk;
        for (size_t end = at + chunk; at < end;) {
            uint64_t word = el_random(key, at / 8);
            size_t bytes = EL_MIN(8 - at % 8, end - at);
            memcpy(expected + at, (const uint8_t *)&word + at % 8, bytes);
            at += bytes;
        }
    }
    el_status status =
        rank_compare(rank, "the gathered chunks", rank->buffer, expected, buffer_bytes(order), err);
    free(expected);
    return status;
}

el_status start_call(const test_rank *rank, el_error *err)
{
    el_comm *comm = rank->comm;
    const call *c = &rank->order->call;
    if (c->kind == REDUCE_SCATTER)
        return comm->ops->reduce_scatter_start(comm, rank->buffer, rank->sums, c->size, c->width,
                                               err);
    if (c->kind == REDUCE)
        return comm->ops->reduce_start(comm, rank->buffer, rank->sums, c->size, c->width, err);
    if (c->kind == ALL_GATHER) return comm->ops->all_gather_start(comm, rank->buffer, c->size, err);
    return comm->ops->broadcast_start(comm, rank->buffer, c->size, c->root, err);
}

el_status job_call(test_rank *rank, el_error *err)
{
    const rank_order *order = rank->order;
    rank_report *report = rank->report;
    EL_TRY(start_call(rank, err));
    report->polls = 0;
    report->entered = true;
    for (bool done = false; !done; report->polls++) {
        if (order->signal && report->polls == order->signal_after_polls)
            EL_ASSERT(raise(order->signal) == 0);
        EL_TRY(rank->comm->ops->poll(rank->comm, &rank->wait, &done, err));
    }
    report->finished = true;
    return check_call(rank, err);
}

el_status check_call(test_rank *rank, el_error *err)
{
    const rank_order *order = rank->order;
    EL_TRY(rank_vote(rank, err));
    if (order->call.kind == ALL_GATHER) return check_gathered(rank, err);
    if (order->call.kind == BROADCAST) return check_buffer(rank, "the copy", order->call.root, err);
    if (order->call.kind == REDUCE_SCATTER || order->rank == 0) EL_TRY(check_sums(rank, err));
    return check_buffer(rank, "the input", order->rank, err);
}

el_status job_check_memory(test_rank *rank, el_error *err)
{
    EL_ASSERT(is_sum(rank->order));
    EL_TRY(check_buffer(rank, "the input", rank->order->rank, err));
    return rank_check_state(rank, err);
}

el_status job_hang_up(test_rank *rank, el_error *err)
{
    (void)err;
    el_links_close(&rank->links);
    return EL_OK;
}

el_status job_leave(test_rank *rank, el_error *err)
{
    (void)err;
    rank_leave(rank);
    return EL_OK;
}

#include "rank.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "trainer/comm/tree.h"

enum { STATE_BYTES = 1 << 20, STATE_KEY = 0 };

uint64_t *random_words(uint64_t key, size_t bytes)
{
    uint64_t *words = calloc(bytes / 8 + 1, sizeof *words);
    EL_ASSERT(words);
    for (size_t i = 0; i <= bytes / 8; i++)
        words[i] = el_random(key, i);
    return words;
}

el_status rank_compare(const test_rank *rank, const char *what, const void *memory,
                       const void *expected, size_t bytes, el_error *err)
{
    uint8_t *actual = calloc(bytes + 1, 1);
    EL_ASSERT(actual);
    el_status status = rank->device->copy(rank->device, actual, memory, bytes, err);
    if (status == EL_OK && memcmp(actual, expected, bytes) != 0) {
        size_t at = 0;
        while (at < bytes && actual[at] == ((const uint8_t *)expected)[at])
            at++;
        status = el_fail(err, EL_DAMAGED, "byte %zu of %zu is wrong in %s", at, bytes, what);
    }
    free(actual);
    return status;
}

el_status rank_check_state(const test_rank *rank, el_error *err)
{
    uint64_t *words = random_words(STATE_KEY, STATE_BYTES);
    el_status status = rank_compare(rank, "other memory", rank->state, words, STATE_BYTES, err);
    free(words);
    return status;
}

el_status rank_vote(test_rank *rank, el_error *err)
{
    uint64_t votes = 1;
    return el_tree_reduce(&rank->links, EL_TREE_SUM, &votes, 1, &rank->wait, err);
}

void rank_leave(test_rank *rank)
{
    double started = el_now_seconds();
    el_comm_give_up(rank->comm, &rank->links);
    if (rank->comm) rank->report->abort_seconds = el_now_seconds() - started;
    rank->comm = NULL;
}

/* NCCL lets ranks share a GPU only if it takes them for separate hosts. */
static el_status pose_as_host(size_t number, el_error *err)
{
    char name[32];
    el_format(name, sizeof name, "test-host-%zu", number);
    const char *const variables[][2] = {{"NCCL_HOSTID", name},        {"NCCL_NET", "Socket"},
                                        {"NCCL_P2P_DISABLE", "1"},    {"NCCL_SHM_DISABLE", "1"},
                                        {"NCCL_SOCKET_IFNAME", "lo"}, {"NCCL_RAS_ENABLE", "0"}};
    for (size_t i = 0; i < EL_COUNT(variables); i++)
        if (setenv(variables[i][0], variables[i][1], 1) != 0)
            return el_fail_errno(err, EL_NOMEM, "setting %s", variables[i][0]);
    return EL_OK;
}

static el_status open_rank(test_rank *rank, implementation kind, size_t number, el_address *address,
                           el_error *err)
{
    if (kind == NCCL) EL_TRY(pose_as_host(number, err));
    if (kind != TCP && !(kind == MIXED && number % 2)) {
        EL_TRY(test_gpu_open(&rank->gpu, err));
        rank->on_gpu = true;
        rank->staged = kind != NCCL;
        rank->device = rank->gpu.device;
    }
    EL_TRY(el_listen("127.0.0.1", &rank->listener, address, err));
    EL_TRY(rank->device->allocate(rank->device, STATE_BYTES, &rank->state, err));
    uint64_t *words = random_words(STATE_KEY, STATE_BYTES);
    el_status status = rank->device->copy(rank->device, rank->state, words, STATE_BYTES, err);
    free(words);
    return status;
}

static void close_rank(test_rank *rank)
{
    rank_leave(rank);
    rank->device->release(rank->device, rank->state);
    rank->device->release(rank->device, rank->buffer);
    rank->device->release(rank->device, rank->sums);
    rank->device->release(rank->device, rank->ballast);
    if (rank->on_gpu) test_gpu_close(&rank->gpu);
    el_close(&rank->listener);
}

int rank_serve(implementation kind, size_t number, rank_desk *desk, int bell, int abort_fd)
{
    rank_report *report = &desk->report;
    test_rank rank = {.order = &desk->order,
                      .report = report,
                      .device = &el_host_device,
                      .listener = -1,
                      .abort_fd = abort_fd,
                      .links = el_links_init(0, 1)};
    report->status = open_rank(&rank, kind, number, &desk->address, &report->err);
    char ring = '!';
    while (el_write_all(bell, &ring, 1) && read(bell, &ring, 1) == 1) {
        rank.wait = el_wait_begin("the test's peers", abort_fd, desk->order.timeout_ms);
        report->status = desk->order.job(&rank, &report->err);
        if (report->status != EL_OK) rank_leave(&rank);
    }
    close_rank(&rank);
    return EXIT_SUCCESS;
}

/* What the NCCL double gives a caller who keeps the rules, when nothing fails. */
#include "ranks.h"

#include "common/base/text.h"

/* Not a multiple of any block that the double works in. */
enum { COUNT = 5003 };

static void assert_passes_at_each_size(scenario *play)
{
    const int sizes[] = {1, 2, 3, 5};
    for (size_t i = 0; i < EL_COUNT(sizes); i++)
        assert_passes(sizes[i], play);
}

/* Rank r contributes r * BASE + i at position i, which needs all 64 bits and a sign. */
static const int64_t BASE = -((int64_t)1 << 50);

static void sum_and_gather(member *self, size_t count, bool in_place)
{
    int64_t ranks = self->ranks, base_sum = BASE * (ranks * (ranks - 1) / 2);
    size_t total = count * (size_t)ranks, own = count * (size_t)self->rank;
    int64_t *terms = device_series(self, total, BASE * self->rank);
    int64_t *block = in_place ? terms + own : device_series(self, count, 7);
    int64_t *all = in_place ? terms : device_series(self, total, 7);

    launch(self,
           ncclReduceScatter(terms, block, count, ncclInt64, ncclSum, self->comm, self->stream));
    launch(self, ncclAllGather(block, all, count * 8, ncclUint8, self->comm, self->stream));
    expect(complete(self) == ncclSuccess);
    expect(holds_series(self, block, count, base_sum + ranks * (int64_t)own, ranks));
    expect(holds_series(self, all, total, base_sum, ranks));
    if (!in_place) expect(holds_series(self, terms, total, BASE * self->rank, 1));
}

static void play_sums(member *self)
{
    join(self);
    sum_and_gather(self, COUNT, false);
    sum_and_gather(self, COUNT, true);
    sum_and_gather(self, 1, true);
    leave(self);
}

static void sums_are_scattered_and_gathered(void **state)
{
    (void)state;
    assert_passes_at_each_size(play_sums);
}

static void play_large_sum(member *self)
{
    join(self);
    sum_and_gather(self, 100000, true);
    leave(self);
}

static void eight_ranks_sum_megabytes(void **state)
{
    (void)state;
    assert_passes(8, play_large_sum);
}

static void play_byte_sum(member *self)
{
    join(self);
    int64_t *terms = device_series(self, 2, 0x0190), *sum = device_series(self, 1, 0);
    launch(self, ncclReduceScatter(terms, sum, 8, ncclUint8, ncclSum, self->comm, self->stream));
    expect(complete(self) == ncclSuccess);
    expect(holds_series(self, sum, 1, 0x0220 + 2 * self->rank, 0));
    leave(self);
}

static void byte_sums_wrap_without_a_carry(void **state)
{
    (void)state;
    assert_passes(2, play_byte_sum);
}

/* The low words' sum wraps, and must not reach the high ones. */
static void play_word_sum(member *self)
{
    join(self);
    int64_t *terms = device_series(self, 2, 0x190000000), *sum = device_series(self, 1, 0);
    launch(self, ncclReduceScatter(terms, sum, 2, ncclUint32, ncclSum, self->comm, self->stream));
    expect(complete(self) == ncclSuccess);
    expect(holds_series(self, sum, 1, 0x220000000 + 2 * self->rank, 0));
    leave(self);
}

static void word_sums_wrap_without_a_carry(void **state)
{
    (void)state;
    assert_passes(2, play_word_sum);
}

static void play_broadcasts(member *self)
{
    join(self);
    for (int root = 0; root < self->ranks; root++) {
        int64_t *mine = device_series(self, COUNT, BASE * self->rank);
        int64_t *copy = device_series(self, COUNT, 7);
        const int64_t *send = self->rank == root ? mine : NULL;
        launch(self, ncclBroadcast(send, copy, COUNT, ncclInt64, root, self->comm, self->stream));
        launch(self,
               ncclBroadcast(mine, mine, COUNT * 8, ncclChar, root, self->comm, self->stream));
        expect(complete(self) == ncclSuccess);
        expect(holds_series(self, copy, COUNT, BASE * root, 1));
        expect(holds_series(self, mine, COUNT, BASE * root, 1));
    }
    leave(self);
}

static void any_root_broadcasts(void **state)
{
    (void)state;
    assert_passes_at_each_size(play_broadcasts);
}

static void play_empty(member *self)
{
    join(self);
    if (self->rank == 0) {
        ncclComm_t comm = self->comm;
        expect(!ncclReduceScatter(NULL, NULL, 0, ncclInt64, ncclSum, comm, self->stream));
        expect(!ncclAllGather(NULL, NULL, 0, ncclInt64, comm, self->stream));
        expect(!ncclBroadcast(NULL, NULL, 0, ncclInt64, 0, comm, self->stream));
    }
    sum_and_gather(self, 1, false);
    leave(self);
}

static void empty_collectives_involve_no_peer(void **state)
{
    (void)state;
    assert_passes(2, play_empty);
}

static void play_late_enqueue(member *self)
{
    join(self);
    int64_t *from = device_series(self, COUNT, 1), *to = device_series(self, COUNT, 0);
    int64_t *later = device_series(self, COUNT, 2);
    expect(ncclAllGather(from, to, COUNT, ncclInt64, self->comm, self->stream) == ncclInProgress);
    expect(state_of(self) == ncclInProgress);
    wait_until(cudaStreamQuery(self->stream) == cudaSuccess);
    expect(cudaMemcpyAsync(from, later, COUNT * 8, cudaMemcpyDeviceToDevice, self->stream) ==
           cudaSuccess);
    expect(settle(self) == ncclSuccess);
    expect(complete(self) == ncclSuccess);
    expect(holds_series(self, to, COUNT, 2, 1));
    leave(self);
}

static void work_queued_too_early_overtakes_the_collective(void **state)
{
    (void)state;
    assert_passes(1, play_late_enqueue);
}

static void play_texts(member *self)
{
    (void)self;
    int version = 0;
    expect(ncclGetVersion(&version) == ncclSuccess && version == NCCL_VERSION_CODE);
    expect(el_same(ncclGetErrorString(ncclRemoteError), "remote error"));
    expect(el_same(ncclGetErrorString(ncclNumResults), "unknown result"));
    expect(el_same(ncclGetLastError(NULL), ""));
    expect(ncclCommAbort(NULL) == ncclSuccess);
}

static void some_calls_need_no_communicator(void **state)
{
    (void)state;
    assert_passes(1, play_texts);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sums_are_scattered_and_gathered),
        cmocka_unit_test(eight_ranks_sum_megabytes),
        cmocka_unit_test(byte_sums_wrap_without_a_carry),
        cmocka_unit_test(word_sums_wrap_without_a_carry),
        cmocka_unit_test(any_root_broadcasts),
        cmocka_unit_test(empty_collectives_involve_no_peer),
        cmocka_unit_test(work_queued_too_early_overtakes_the_collective),
        cmocka_unit_test(some_calls_need_no_communicator),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

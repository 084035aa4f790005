/* A communicator shares its device's side queue. The job here never waits for a queue until its
 * end, so a collective that overtakes queued work, or is overtaken by it, spoils the result. */
#include "suite.h"

enum { CHUNK = 70001, ZEROED = 1001 };

typedef struct {
    size_t count; /* world x CHUNK */
    float *host;
    void *values, *floats; /* float [count] */
    void *words;           /* uint32_t [2, count] */
    void *joined;          /* int64_t [count] */
    void *sums;            /* int64_t [CHUNK] */
    void *peak, *fence;
} arrays;

/* Small whole numbers, so that all the arithmetic is exact. */
static float value_of(size_t rank, size_t index)
{
    return (float)(el_random(rank, index) % 1000 + 1);
}

static el_status fill_arrays(const test_rank *rank, arrays *a, el_error *err)
{
    const el_device *device = rank->device;
    EL_TRY(device->allocate(device, a->count * sizeof(float), &a->values, err));
    EL_TRY(device->allocate(device, a->count * sizeof(float), &a->floats, err));
    EL_TRY(device->allocate(device, 2 * a->count * sizeof(uint32_t), &a->words, err));
    EL_TRY(device->allocate(device, a->count * sizeof(int64_t), &a->joined, err));
    EL_TRY(device->create_fence(device, &a->fence, err));
    EL_TRY(device->allocate(device, CHUNK * sizeof(int64_t), &a->sums, err));
    EL_TRY(device->allocate(device, sizeof(uint32_t), &a->peak, err));
    for (size_t i = 0; i < a->count; i++)
        a->host[i] = value_of(rank->order->rank, i);
    return device->copy(device, a->values, a->host, a->count * sizeof(float), err);
}

static void order_queues(const el_device *earlier, const el_device *later, void *fence)
{
    earlier->signal_fence(earlier, fence);
    later->await_fence(later, fence);
}

/* Leaves in `floats` the sum of all values plus the root's, behind ZEROED zeros. */
static el_status alternate(test_rank *rank, const arrays *a, size_t root, el_error *err)
{
    const el_device *device = rank->device;
    const el_device *side = device->side;
    el_comm *comm = rank->comm;
    const el_totals totals = {a->words, (uint32_t *)a->words + a->count};
    size_t word_bytes = a->count * sizeof(uint32_t);

    device->accumulate(device, &(el_addition){totals, a->values, a->count, 0x1p30, a->peak, 1}, 1);
    order_queues(device, side, a->fence);
    side->convert(
        side, &(el_conversion){EL_JOIN_WORDS, a->joined, totals.low, totals.high, a->count, 0}, 1);
    EL_TRY(comm->ops->reduce_scatter_start(comm, a->joined, a->sums, CHUNK, sizeof(int64_t), err));
    EL_TRY(el_comm_finish(comm, &rank->wait, err));

    side->convert(side,
                  &(el_conversion){EL_SUMS_TO_FLOAT, (float *)a->floats + rank->order->rank * CHUNK,
                                   a->sums, NULL, CHUNK, 0x1p-30},
                  1);
    EL_TRY(comm->ops->all_gather_start(comm, a->floats, CHUNK * sizeof(float), err));
    EL_TRY(el_comm_finish(comm, &rank->wait, err));

    device->zero(device, a->words, 2 * word_bytes);
    device->accumulate(device, &(el_addition){totals, a->floats, a->count, 1, a->peak, 1}, 1);
    device->accumulate(device, &(el_addition){totals, a->values, a->count, 1, a->peak, 1}, 1);
    order_queues(device, side, a->fence);
    side->zero(side, totals.low, ZEROED * sizeof(uint32_t));
    EL_TRY(comm->ops->broadcast_start(comm, totals.low, word_bytes, root, err));
    EL_TRY(el_comm_finish(comm, &rank->wait, err));

    side->convert(
        side, &(el_conversion){EL_WORDS_TO_FLOAT, a->floats, totals.low, totals.high, a->count, 1},
        1);
    order_queues(side, device, a->fence);
    return rank_vote(rank, err);
}

static el_status check_result(const test_rank *rank, const arrays *a, size_t root, el_error *err)
{
    memset(a->host, 0, a->count * sizeof(float));
    for (size_t i = ZEROED; i < a->count; i++) {
        a->host[i] = value_of(root, i);
        for (size_t from = 0; from < rank->order->world; from++)
            a->host[i] += value_of(from, i);
    }
    return rank_compare(rank, "the result", a->floats, a->host, a->count * sizeof(float), err);
}

static el_status job_alternate(test_rank *rank, el_error *err)
{
    size_t root = rank->order->call.root;
    arrays a = {.count = rank->order->world * CHUNK};
    a.host = calloc(a.count, sizeof *a.host);
    EL_ASSERT(a.host);
    el_status status = fill_arrays(rank, &a, err);
    if (status == EL_OK) status = alternate(rank, &a, root, err);
    if (status == EL_OK) status = check_result(rank, &a, root, err);
    /* A collective that has failed still borrows its buffers. */
    if (status != EL_OK) rank_leave(rank);
    void *const owned[] = {a.values, a.floats, a.words, a.joined, a.sums, a.peak};
    for (size_t i = 0; i < EL_COUNT(owned); i++)
        rank->device->release(rank->device, owned[i]);
    rank->device->destroy_fence(rank->device, a.fence);
    free(a.host);
    return status;
}

void collectives_keep_their_place_in_the_side_queue(void **state)
{
    test_crew *crew = *state;
    for (size_t w = 0; w < crew->world_count; w++) {
        test_group group = group_open(crew, crew->worlds[w]);
        /* Where devices are mixed, each kind is the root once. */
        for (size_t root = 0; root < 2; root++) {
            for (size_t rank = 0; rank < group.world; rank++)
                group_order(&group, rank)->call.root = root;
            group_run(&group, group.all, job_alternate);
        }
        group_close(&group);
    }
}

#include "trainer/core/share.h"

#include <stdlib.h>
#include <string.h>

#include "common/protocol/generation.h"

el_status el_share_init(el_share *share, size_t max_micro_count, el_error *err)
{
    share->adds = calloc(max_micro_count, sizeof *share->adds);
    share->holders = calloc(max_micro_count, sizeof *share->holders);
    share->queue = calloc(max_micro_count, sizeof *share->queue);
    if (share->adds && share->holders && share->queue) return EL_OK;
    return el_fail_nomem(err, "listing the micro-batches");
}

void el_share_deinit(el_share *share)
{
    free((void *)share->adds);
    free(share->holders);
    free(share->queue);
}

void el_share_reset(el_share *share, size_t micro_count)
{
    share->micro_count = micro_count;
    for (size_t i = 0; i < micro_count; i++) {
        share->adds[i] = 0;
        share->holders[i] = 0;
    }
}

void el_share_list_held(el_share *share)
{
    for (size_t i = 0; i < share->micro_count; i++)
        share->holders[i] = share->adds[i] > 0;
}

bool el_share_disjoint(const el_share *share)
{
    for (size_t i = 0; i < share->micro_count; i++)
        if (share->holders[i] > 1) return false;
    return true;
}

/* The rank that would finish one more the soonest. `dealt` is how many each has. */
static size_t soonest(uint32_t *dealt, size_t world, const uint64_t *costs)
{
    size_t best = 0;
    for (size_t rank = 1; rank < world; rank++)
        if ((dealt[rank] + 1) * costs[rank] < (dealt[best] + 1) * costs[best]) best = rank;
    dealt[best]++;
    return best;
}

void el_share_deal(el_share *share, size_t rank, size_t world, const uint64_t *costs)
{
    share->queued = 0;
    share->taken = 0;
    size_t turn = 0;
    uint32_t dealt[EL_MAX_WORLD];
    memset(dealt, 0, world * sizeof *dealt);
    for (size_t i = 0; i < share->micro_count; i++)
        if (share->holders[i] == 0 &&
            (costs ? soonest(dealt, world, costs) : turn++ % world) == rank)
            share->queue[share->queued++] = i;
}

bool el_share_take(el_share *share, size_t *out_index)
{
    size_t next = share->taken;
    do {
        if (next == share->queued) return false;
    } while (!atomic_compare_exchange_weak(&share->taken, &next, next + 1));
    *out_index = share->queue[next];
    return true;
}

/* Small enough that no total wraps to 0. */
static uint64_t mark(size_t sum)
{
    return el_random(0, sum) >> 24 | 1;
}

void el_share_count_add(el_share *share, size_t index, size_t sum)
{
    EL_ASSERT(index < share->micro_count);
    share->adds[index] += mark(sum);
}

bool el_share_all_taken(const el_share *share)
{
    return share->taken == share->queued;
}

bool el_share_consistent(const el_share *share, size_t sum_count)
{
    uint64_t whole = 0;
    for (size_t sum = 0; sum < sum_count; sum++)
        whole += mark(sum);
    for (size_t i = 0; i < share->taken; i++)
        if (share->adds[share->queue[i]] != whole) return false;
    return true;
}

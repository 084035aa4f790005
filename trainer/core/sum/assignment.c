#include "trainer/core/sum/assignment.h"

#include <stdlib.h>
#include <string.h>

#include "common/protocol/generation.h"

el_status el_assignment_init(el_assignment *assignment, size_t max_micro_count, el_error *err)
{
    assignment->adds = calloc(max_micro_count, sizeof *assignment->adds);
    assignment->holders = calloc(max_micro_count, sizeof *assignment->holders);
    assignment->queue = calloc(max_micro_count, sizeof *assignment->queue);
    if (assignment->adds && assignment->holders && assignment->queue) return EL_OK;
    return el_fail_nomem(err, "listing the micro-batches");
}

void el_assignment_deinit(el_assignment *assignment)
{
    free((void *)assignment->adds);
    free(assignment->holders);
    free(assignment->queue);
}

void el_assignment_reset(el_assignment *assignment, size_t micro_count)
{
    assignment->micro_count = micro_count;
    for (size_t i = 0; i < micro_count; i++) {
        assignment->adds[i] = 0;
        assignment->holders[i] = 0;
    }
}

void el_assignment_list_held(el_assignment *assignment)
{
    for (size_t i = 0; i < assignment->micro_count; i++)
        assignment->holders[i] = assignment->adds[i] > 0;
}

bool el_assignment_disjoint(const el_assignment *assignment)
{
    for (size_t i = 0; i < assignment->micro_count; i++)
        if (assignment->holders[i] > 1) return false;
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

void el_assignment_deal(el_assignment *assignment, size_t rank, size_t world, const uint64_t *costs)
{
    assignment->queued = 0;
    assignment->taken = 0;
    size_t turn = 0;
    uint32_t dealt[EL_MAX_WORLD];
    memset(dealt, 0, world * sizeof *dealt);
    for (size_t i = 0; i < assignment->micro_count; i++)
        if (assignment->holders[i] == 0 &&
            (costs ? soonest(dealt, world, costs) : turn++ % world) == rank)
            assignment->queue[assignment->queued++] = i;
}

bool el_assignment_take(el_assignment *assignment, size_t *out_index)
{
    size_t next = assignment->taken;
    do {
        if (next == assignment->queued) return false;
    } while (!atomic_compare_exchange_weak(&assignment->taken, &next, next + 1));
    *out_index = assignment->queue[next];
    return true;
}

/* Small enough that no total wraps to 0. */
static uint64_t mark(size_t sum)
{
    return el_random(0, sum) >> 24 | 1;
}

void el_assignment_count_add(el_assignment *assignment, size_t index, size_t sum)
{
    EL_ASSERT(index < assignment->micro_count);
    assignment->adds[index] += mark(sum);
}

bool el_assignment_all_taken(const el_assignment *assignment)
{
    return assignment->taken == assignment->queued;
}

bool el_assignment_consistent(const el_assignment *assignment, size_t sum_count)
{
    uint64_t whole = 0;
    for (size_t sum = 0; sum < sum_count; sum++)
        whole += mark(sum);
    for (size_t i = 0; i < assignment->taken; i++)
        if (assignment->adds[assignment->queue[i]] != whole) return false;
    return true;
}

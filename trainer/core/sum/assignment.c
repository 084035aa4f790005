#include "trainer/core/sum/assignment.h"

#include <stdlib.h>
#include <string.h>

#include "common/protocol/generation.h"

el_status el_assignment_init(el_assignment *assignment, size_t max_micro_count, el_error *err)
{
    assignment->micros = calloc(max_micro_count, sizeof *assignment->micros);
    assignment->owners = calloc(max_micro_count, sizeof *assignment->owners);
    assignment->holders = calloc(max_micro_count, sizeof *assignment->holders);
    assignment->queue = calloc(max_micro_count, sizeof *assignment->queue);
    if (assignment->micros && assignment->owners && assignment->holders && assignment->queue)
        return EL_OK;
    return el_fail_nomem(err, "listing the micro-batches");
}

void el_assignment_deinit(el_assignment *assignment)
{
    free(assignment->micros);
    free(assignment->owners);
    free(assignment->holders);
    free(assignment->queue);
}

void el_assignment_reset(el_assignment *assignment, size_t micro_count)
{
    assignment->micro_count = micro_count;
    for (size_t i = 0; i < micro_count; i++) {
        assignment->micros[i].summed = 0;
        assignment->holders[i] = 0;
    }
}

bool el_assignment_holds(const el_assignment *assignment, size_t index)
{
    return assignment->micros[index].summed > 0;
}

el_weight el_assignment_weight(const el_assignment *assignment)
{
    el_weight total = {0};
    for (size_t i = 0; i < assignment->micro_count; i++)
        if (el_assignment_holds(assignment, i))
            total = el_weight_add(total, assignment->micros[i].weight);
    return total;
}

void el_assignment_list_held(el_assignment *assignment)
{
    for (size_t i = 0; i < assignment->micro_count; i++)
        assignment->holders[i] = el_assignment_holds(assignment, i);
}

bool el_assignment_disjoint(const el_assignment *assignment)
{
    for (size_t i = 0; i < assignment->micro_count; i++)
        if (assignment->holders[i] > 1) return false;
    return true;
}

/* The rank that would finish one more the soonest. `dealt` is how many each has. */
static size_t soonest(uint32_t *dealt, size_t world, const uint64_t *costs, const bool *excused)
{
    size_t best = EL_NOBODY;
    uint64_t best_end = UINT64_MAX;
    for (size_t rank = 0; rank < world; rank++) {
        uint64_t end = (dealt[rank] + 1) * (costs ? costs[rank] : 1);
        if ((excused && excused[rank]) || end >= best_end) continue;
        best = rank;
        best_end = end;
    }
    EL_ASSERT(best != EL_NOBODY);
    dealt[best]++;
    return best;
}

void el_assignment_deal_nothing(el_assignment *assignment)
{
    assignment->share = assignment->queued = 0;
    assignment->taken = 0;
    for (size_t i = 0; i < assignment->micro_count; i++) {
        assignment->micros[i].use = EL_USE_SUM;
        assignment->owners[i] = EL_NOBODY;
    }
}

void el_assignment_deal(el_assignment *assignment, size_t rank, size_t world, const uint64_t *costs,
                        const bool *excused)
{
    el_assignment_deal_nothing(assignment);
    size_t turn = 0;
    uint32_t dealt[EL_MAX_WORLD];
    memset(dealt, 0, world * sizeof *dealt);
    for (size_t i = 0; i < assignment->micro_count; i++) {
        if (assignment->holders[i] > 0) continue;
        assignment->owners[i] =
            costs || excused ? soonest(dealt, world, costs, excused) : turn++ % world;
        if (assignment->owners[i] == rank) assignment->queue[assignment->queued++] = i;
    }
    assignment->share = assignment->queued;
}

void el_assignment_probe(el_assignment *assignment, size_t index)
{
    EL_ASSERT(assignment->micros[index].use != EL_USE_REPEAT);
    assignment->micros[index].use = EL_USE_PROBE;
}

void el_assignment_repeat(el_assignment *assignment, size_t index)
{
    el_micro_state *micro = &assignment->micros[index];
    if (micro->use == EL_USE_REPEAT) return;
    EL_ASSERT(micro->use == EL_USE_SUM && assignment->queued < assignment->micro_count);
    micro->use = EL_USE_REPEAT;
    micro->repeated = 0;
    assignment->queue[assignment->queued++] = index;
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
    el_micro_state *micro = &assignment->micros[index];
    atomic_fetch_add(micro->use == EL_USE_REPEAT ? &micro->repeated : &micro->summed, mark(sum));
}

bool el_assignment_is_last(const el_assignment *assignment, size_t index)
{
    return assignment->micros[index].use == EL_USE_REPEAT ||
           (assignment->share > 0 && assignment->queue[assignment->share - 1] == index);
}

bool el_assignment_all_taken(const el_assignment *assignment)
{
    return assignment->taken == assignment->queued;
}

static uint64_t mark_all(size_t sum_count)
{
    uint64_t whole = 0;
    for (size_t sum = 0; sum < sum_count; sum++)
        whole += mark(sum);
    return whole;
}

static uint64_t marks_of(const el_micro_state *micro)
{
    return micro->use == EL_USE_REPEAT ? micro->repeated : micro->summed;
}

bool el_assignment_is_begun(const el_assignment *assignment, size_t index)
{
    return marks_of(&assignment->micros[index]) > 0;
}

bool el_assignment_is_added(const el_assignment *assignment, size_t index, size_t sum_count)
{
    return marks_of(&assignment->micros[index]) == mark_all(sum_count);
}

bool el_assignment_consistent(const el_assignment *assignment, size_t sum_count)
{
    uint64_t whole = mark_all(sum_count);
    for (size_t i = 0; i < assignment->taken; i++)
        if (marks_of(&assignment->micros[assignment->queue[i]]) != whole) return false;
    return true;
}

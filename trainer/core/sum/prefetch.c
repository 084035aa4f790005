#include "trainer/core/sum/prefetch.h"

/* A hot spare would find none however far it looked. */
enum { TASKS_AHEAD = 64 };

static void describe(const el_plan *plan, const el_batch *batch, uint64_t index,
                     elastic_foreseen *out, uint64_t *samples)
{
    out->kind = batch->training ? ELASTIC_TRAIN : ELASTIC_EVALUATE;
    out->micro = el_plan_micro(plan, batch, index);
    for (uint64_t i = 0; samples && i < out->micro.samples; i++)
        samples[i] = el_plan_sample(plan, batch, out->micro.first + i);
}

bool el_prefetch_guess(const el_prefetch *now, uint64_t ahead, elastic_foreseen *out,
                       uint64_t *samples)
{
    const el_assignment *assignment = now->assignment;
    size_t taken = assignment->taken;
    el_batch batch = *now->batch;
    if (ahead < assignment->queued - taken) {
        describe(now->plan, &batch, assignment->queue[taken + ahead], out, samples);
        return true;
    }
    ahead -= assignment->queued - taken;
    el_progress progress = now->progress;
    for (size_t i = 0; i < TASKS_AHEAD && !now->is_last; i++) {
        progress = el_plan_advance(now->plan, progress, &batch);
        if (el_plan_complete(now->plan, &progress)) break;
        batch = el_plan_next_batch(now->plan, &progress);
        /* A like task is dealt alike, even while a slow rank is given less. */
        bool alike = now->dealt_whole && batch.micro_count == assignment->micro_count;
        uint64_t evenly = (batch.micro_count + now->world - 1 - now->rank) / now->world;
        uint64_t ours = alike ? assignment->share : evenly;
        if (ahead < ours) {
            uint64_t index = alike ? assignment->queue[ahead] : now->rank + ahead * now->world;
            describe(now->plan, &batch, index, out, samples);
            return true;
        }
        ahead -= ours;
    }
    return false;
}

/* Guesses which micro-batches this rank will take, so that their samples can be loaded early. */
#include "trainer/core/job.h"

/* A hot spare would find none however far it looked. */
enum { TASKS_AHEAD = 64 };

static void describe(const el_plan *plan, const el_batch *batch, uint64_t index,
                     elastic_foreseen *out, uint64_t *samples)
{
    out->kind = batch->training ? ELASTIC_TRAIN : ELASTIC_EVALUATE;
    out->micro = el_task_micro(plan, batch, index);
    for (uint64_t i = 0; samples && i < out->micro.samples; i++)
        samples[i] = el_plan_sample(plan, batch, out->micro.first + i);
}

bool el_foresee(const elastic_job *job, uint64_t ahead, elastic_foreseen *out, uint64_t *samples)
{
    const el_assignment *share = &job->task.share;
    size_t taken = share->taken;
    el_batch batch = job->task.batch;
    if (ahead < share->queued - taken) {
        describe(&job->plan, &batch, share->queue[taken + ahead], out, samples);
        return true;
    }
    ahead -= share->queued - taken;
    const el_links *links = &job->group.links;
    el_progress progress = job->run.progress;
    for (size_t i = 0; i < TASKS_AHEAD && !job->evaluate_only; i++) {
        progress = el_plan_advance(&job->plan, progress, &batch);
        if (el_plan_complete(&job->plan, &progress)) break;
        batch = el_plan_next_batch(&job->plan, &progress);
        /* A like task is dealt alike, even while a slow rank is given less. */
        bool alike = job->task.whole_share && batch.micro_count == share->micro_count;
        uint64_t evenly = (batch.micro_count + links->world - 1 - links->rank) / links->world;
        uint64_t ours = alike ? share->queued : evenly;
        if (ahead < ours) {
            uint64_t index = alike ? share->queue[ahead] : links->rank + ahead * links->world;
            describe(&job->plan, &batch, index, out, samples);
            return true;
        }
        ahead -= ours;
    }
    return false;
}

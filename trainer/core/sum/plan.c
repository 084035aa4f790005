#include "trainer/core/sum/plan.h"

#include <inttypes.h>

#include "common/base/error.h"
#include "common/base/random.h"
#include "common/base/text.h"

uint64_t el_progress_version(const el_progress *progress)
{
    return 2 * progress->step + (progress->step > 0 && progress->evaluated_step == progress->step);
}

static bool is_trained(const el_plan *plan, const el_progress *progress)
{
    return progress->epoch >= plan->epochs || progress->cut_short ||
           (plan->max_steps > 0 && progress->step >= plan->max_steps);
}

bool el_plan_evaluation_due(const el_plan *plan, const el_progress *progress)
{
    bool is_turn =
        plan->evaluate_every_steps > 0 && progress->step % plan->evaluate_every_steps == 0;
    return plan->test_samples > 0 && progress->evaluated_step != progress->step &&
           (progress->position == 0 || is_turn || is_trained(plan, progress));
}

bool el_plan_complete(const el_plan *plan, const el_progress *progress)
{
    return is_trained(plan, progress) && !el_plan_evaluation_due(plan, progress);
}

static uint64_t steps_from(const el_plan *plan, uint64_t position)
{
    uint64_t left = plan->train_samples - EL_MIN(position, plan->train_samples);
    return (left + (plan->drop_last ? 0 : plan->global_batch - 1)) / plan->global_batch;
}

uint64_t el_plan_steps_per_epoch(const el_plan *plan)
{
    return steps_from(plan, 0);
}

uint64_t el_plan_steps_left(const el_plan *plan, const el_progress *progress)
{
    if (is_trained(plan, progress)) return 0;
    uint64_t most = plan->max_steps > 0 ? plan->max_steps - progress->step : UINT64_MAX;
    uint64_t later_epochs = plan->epochs - progress->epoch - 1;
    uint64_t per_epoch = el_plan_steps_per_epoch(plan);
    if (per_epoch > 0 && later_epochs > most / per_epoch) return most;
    return EL_MIN(most, steps_from(plan, progress->position) + later_epochs * per_epoch);
}

el_batch el_plan_test_batch(const el_plan *plan)
{
    return (el_batch){.samples = plan->test_samples,
                      .micro_batch = plan->micro_batch,
                      .micro_count =
                          (plan->test_samples + plan->micro_batch - 1) / plan->micro_batch};
}

el_batch el_plan_next_batch(const el_plan *plan, const el_progress *progress)
{
    if (el_plan_evaluation_due(plan, progress)) return el_plan_test_batch(plan);
    uint64_t samples = EL_MIN(plan->global_batch, plan->train_samples - progress->position);
    uint64_t whole = samples / plan->micro_batch;
    uint64_t rest = samples % plan->micro_batch;
    bool rest_stands_alone = whole == 0 || (rest > 0 && rest >= plan->smallest_micro_batch);
    return (el_batch){.training = true,
                      .epoch = progress->epoch,
                      .first = progress->position,
                      .samples = samples,
                      .micro_batch = plan->micro_batch,
                      .micro_count = whole + rest_stands_alone};
}

el_progress el_plan_settle(const el_plan *plan, el_progress progress)
{
    if (steps_from(plan, progress.position) == 0) {
        progress.epoch++;
        progress.position = 0;
    }
    return progress;
}

el_progress el_plan_advance(const el_plan *plan, el_progress progress, const el_batch *batch)
{
    if (!batch->training) {
        progress.evaluated_step = progress.step;
        return progress;
    }
    progress.step++;
    progress.position += batch->samples;
    return el_plan_settle(plan, progress);
}

uint64_t el_batch_micro_samples(const el_batch *batch, uint64_t index)
{
    return index + 1 < batch->micro_count ? batch->micro_batch
                                          : batch->samples - index * batch->micro_batch;
}

uint64_t el_plan_sample(const el_plan *plan, const el_batch *batch, uint64_t position)
{
    if (!batch->training) return position;
    uint64_t key = el_random(el_random_named(plan->seed, "order"), batch->epoch);
    return el_sample_order_at(&plan->order, key, plan->train_samples, plan->global_batch, position);
}

uint64_t el_plan_micro_seed(const el_plan *plan, const el_batch *batch, uint64_t position)
{
    uint64_t key = el_random_named(plan->seed, batch->training ? "train" : "test");
    return el_random(el_random(key, batch->epoch), position);
}

elastic_micro el_plan_micro(const el_plan *plan, const el_batch *batch, uint64_t index)
{
    uint64_t first = batch->first + index * batch->micro_batch;
    return (elastic_micro){.index = index,
                           .first = first,
                           .samples = el_batch_micro_samples(batch, index),
                           .seed = el_plan_micro_seed(plan, batch, first)};
}

void el_plan_name_micro(char *out, size_t size, const el_plan *plan, const el_batch *batch,
                        uint64_t index)
{
    enum { NAMED = 64 };
    elastic_micro micro = el_plan_micro(plan, batch, index);
    el_append(out, size, "micro-batch %" PRIu64 " (%ssample%s ", index,
              batch->training ? "" : "test ", el_plural(micro.samples));
    for (uint64_t i = 0; i < EL_MIN(micro.samples, NAMED); i++)
        el_append(out, size, "%s%" PRIu64, i > 0 ? ", " : "",
                  el_plan_sample(plan, batch, micro.first + i));
    if (micro.samples > NAMED) el_append(out, size, " and %" PRIu64 " more", micro.samples - NAMED);
    el_append(out, size, ")");
}

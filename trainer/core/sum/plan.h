/* How a job is cut into steps and micro-batches. Pure arithmetic, in which the world size has no
 * part. */
#ifndef EL_CORE_SUM_PLAN_H
#define EL_CORE_SUM_PLAN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "trainer/core/sum/order.h"

typedef struct {
    uint64_t seed;
    uint64_t epochs;
    uint64_t train_samples;
    uint64_t test_samples;
    uint64_t global_batch;
    uint64_t micro_batch;
    uint64_t smallest_micro_batch;
    bool drop_last;
    uint64_t max_steps, evaluate_every_steps; /* 0 for none */
    el_sample_order order;
} el_plan;

/* How far a run has come. */
typedef struct {
    uint64_t step;     /* committed steps */
    uint64_t epoch;    /* completed epochs */
    uint64_t position; /* samples of the current epoch that have been trained on */
    uint64_t evaluated_step;
    bool cut_short; /* by the caller: no step follows */
} el_progress;

/* What one task works through: a step's global batch, or the test set. */
typedef struct {
    bool training;
    uint64_t epoch;
    uint64_t first; /* position of its first sample */
    uint64_t samples;
    uint64_t micro_batch;
    uint64_t micro_count; /* the last takes whatever is left */
} el_batch;

/* Rises with every commit, so it orders the states of one run. */
uint64_t el_progress_version(const el_progress *progress);

bool el_plan_evaluation_due(const el_plan *plan, const el_progress *progress);
bool el_plan_complete(const el_plan *plan, const el_progress *progress);
uint64_t el_plan_steps_per_epoch(const el_plan *plan);
uint64_t el_plan_steps_left(const el_plan *plan, const el_progress *progress);

el_batch el_plan_test_batch(const el_plan *plan);
/* The next task of a job that is not complete. */
el_batch el_plan_next_batch(const el_plan *plan, const el_progress *progress);
/* The progress once `batch` is committed. */
el_progress el_plan_advance(const el_plan *plan, el_progress progress, const el_batch *batch);
/* Ends the epoch if no step is left in it, as can also happen when the batch size has changed. */
el_progress el_plan_settle(const el_plan *plan, el_progress progress);

uint64_t el_batch_micro_samples(const el_batch *batch, uint64_t index);
/* The data set's index of the sample at `position`. */
uint64_t el_plan_sample(const el_plan *plan, const el_batch *batch, uint64_t position);
uint64_t el_plan_micro_seed(const el_plan *plan, const el_batch *batch, uint64_t position);
elastic_micro el_plan_micro(const el_plan *plan, const el_batch *batch, uint64_t index);
/* Appends, for example, "micro-batch 3 (samples 17, 4)". Of many it names the first few dozen. */
void el_plan_name_micro(char *out, size_t size, const el_plan *plan, const el_batch *batch,
                        uint64_t index);

#endif

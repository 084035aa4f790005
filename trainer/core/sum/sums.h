/* Exact sums of float tensors over micro-batches and ranks.
 *
 * Each addend is rounded to 64-bit fixed point, and integer addition is associative, so every order
 * of threads and ranks gives the same bits. A tensor's scale follows from its *bound*: the power of
 * two that its values must stay below. Bounds are part of the state. They move only by the largest
 * magnitude over all of a task's micro-batches, which is the same however those were shared out. */
#ifndef EL_CORE_SUM_SUMS_H
#define EL_CORE_SUM_SUMS_H

#include <jansson.h>
#include <pthread.h>

#include "trainer/core/sum/device.h"
#include "trainer/core/sum/plan.h"

typedef struct {
    char *name;
    size_t offset;
    size_t count;
    bool is_mean;
    bool is_metric;  /* only recorded, so it may be NaN */
    int bound;       /* as committed */
    int prior_bound; /* before that commit */
    int trial_bound; /* for this attempt; differs only after an attempt that did not fit */
    pthread_mutex_t lock;
} el_sum;

typedef struct {
    const el_device *device;
    el_sum *items;
    size_t count;
    size_t total; /* values in all tensors */
    uint32_t *host_peaks;
    /* In device memory. Only this rank's addends enter the accumulator, so it outlives a reduction
     * that fails. */
    int64_t *accumulator;
    int64_t *scratch;
    float *results;
    bool borrows_results;
    uint32_t *peaks;
} el_sums;

/* el_sums_deinit must follow even if this fails. */
el_status el_sums_init(el_sums *sums, const el_device *device, const elastic_sum *specs,
                       size_t count, el_error *err);
void el_sums_deinit(el_sums *sums);

/* Puts the results in the caller's memory, which has room for `total` + EL_MAX_WORLD of them. */
void el_sums_use_results(el_sums *sums, float *results);

/* Makes metrics of all the sums. */
void el_sums_only_record(el_sums *sums);

/* Empties the accumulator. */
void el_sums_clear(el_sums *sums);
/* Thread-safe. */
void el_sums_add(el_sums *sums, size_t index, const el_batch *batch, uint64_t micro_samples,
                 const float *values);
/* This rank's largest magnitudes, one for each tensor, for a max-reduction. */
el_status el_sums_read_peaks(el_sums *sums, uint64_t *out, el_error *err);

/* The most values that a rank's chunk of a reduction can have. */
size_t el_sums_chunk(const el_sums *sums, size_t world);
/* Sums over all ranks into `results`. `comm` is NULL in a world of one. */
el_status el_sums_reduce(el_sums *sums, const el_batch *batch, el_comm *comm, size_t rank,
                         size_t world, el_wait *wait, el_error *err);
/* The same results, in a world of at least two, with rank 0 as the parameter server. */
el_status el_sums_reduce_by_server(el_sums *sums, const el_batch *batch, el_comm *comm, size_t rank,
                                   el_wait *wait, el_error *err);

/* The first tensor with a NaN or an infinity that is no metric, or NULL. */
const el_sum *el_sums_find_diverged(const el_sums *sums, const uint64_t *peaks);
/* Whether this rank had one, at the last el_sums_read_peaks. */
bool el_sums_diverged_here(const el_sums *sums);
/* Given the peaks over all micro-batches, says whether the results stand. If so the bounds are
 * committed; if not, clear and add everything again, and it will fit. */
bool el_sums_judge(el_sums *sums, const uint64_t *peaks);
/* Goes back to the bounds from before those were. */
void el_sums_undo_commit(el_sums *sums);
/* The sum of a metric with a NaN or an infinity is garbage. This puts NaN in its results. */
el_status el_sums_mark_not_finite(el_sums *sums, const uint64_t *peaks, el_error *err);
/* Goes back to the committed bounds, and says whether that changed any. */
bool el_sums_forget_trial(el_sums *sums);

/* Of the committed bounds, or else those of this attempt. */
uint64_t el_sums_hash_bounds(const el_sums *sums, bool trial);
/* Bounds are stored and sent by name, so this refuses names that are not unique UTF-8. */
el_status el_sums_check_names(const el_sums *sums, el_error *err);
/* An object of committed bounds by name; NULL if out of memory. */
json_t *el_sums_bounds_to_json(const el_sums *sums);
/* A tensor that `bounds` lacks, or all if it is NULL, gets the initial bound. */
void el_sums_set_bounds(el_sums *sums, const json_t *bounds);

#endif

/* Exact sums of float tensors over micro-batches and ranks: this rank's part of them.
 *
 * Each addend is rounded to its tensor's grid, and integer addition is associative, so every order
 * of threads and ranks gives the same bits. The grids are part of the state. */
#ifndef EL_CORE_SUM_SUMS_H
#define EL_CORE_SUM_SUMS_H

#include <jansson.h>
#include <pthread.h>

#include "trainer/core/sum/grid.h"
#include "trainer/core/sum/pending.h"
#include "trainer/core/sum/plan.h"

typedef struct {
    char *name;
    size_t count;
    size_t offset; /* in the results */
    size_t slot;   /* in the accumulator, where the small tensors come first */
    bool is_mean;
    bool is_weighed; /* by the micro-batches' weights, and not their samples */
    bool is_metric;  /* only recorded, so it may be NaN */
    bool is_large;   /* as el_grid_is_large */

    el_grid grid;  /* as committed */
    el_grid prior; /* before that commit */
    el_grid trial; /* for this attempt; differs only after one whose grid did not hold */
    size_t width;  /* the bytes of a value in this exchange; 0 if it is left out */

    pthread_mutex_t lock;
    bool may_have_carried; /* into the accumulator's high words */
} el_sum;

typedef struct {
    const el_device *device;
    el_sum *items;
    size_t count;
    size_t total;       /* values in all tensors */
    size_t small_total; /* in those that are not large */
    size_t *order;      /* in which the tensors are exchanged; the same on every rank */
    uint32_t *host_peaks;
    el_value_counts *host_counts;
    atomic_bool needs_clearing;

    /* In device memory. Only this rank's addends enter the accumulator, so it outlives an exchange
     * that fails. */
    el_totals accumulator;
    float *results;
    float *own_results; /* NULL if the caller has given the memory */
    uint32_t *peaks;
    el_value_counts *counts;
} el_sums;

/* `results` is NULL, or the caller's memory for them. el_sums_deinit must follow even if this
 * fails. */
el_status el_sums_init(el_sums *sums, const el_device *device, const elastic_sum *specs,
                       size_t count, float *results, el_error *err);
void el_sums_deinit(el_sums *sums);
/* Makes metrics of all the sums. */
void el_sums_only_record(el_sums *sums);
/* Grids are stored and sent by name, so this refuses names that are not unique UTF-8. */
el_status el_sums_check_names(const el_sums *sums, el_error *err);

/* Adding. */

/* What some micro-batches count for in a mean. */
typedef struct {
    uint64_t samples;
    double weight;
} el_share;

/* What they count for in this sum. */
double el_sum_weight(const el_sum *sum, el_share share);

/* Empties the accumulator. */
void el_sums_clear(el_sums *sums);
/* The same for a rank that will add nothing for some steps, and has other uses for the memory. */
void el_sums_discard(el_sums *sums);
/* Thread-safe. On a GPU it is only added to `pending`. */
void el_sums_add(el_sums *sums, size_t index, const el_batch *batch, el_share share,
                 const float *values, el_additions *pending);
/* This rank's largest magnitudes, one for each tensor, for a max-reduction. Waits for the device.
 */
el_status el_sums_read_peaks(el_sums *sums, const el_batch *batch, uint64_t *out, el_error *err);

/* Reading. */

el_grid_load el_sum_load(const el_sum *sum, const el_batch *batch);
/* What turns a tensor's totals into its result, if its addends have `weight` in all. */
double el_sum_unit(const el_sum *sum, const el_batch *batch, double weight);
/* The accumulator from that value of a tensor on. */
el_totals el_sums_totals(const el_sums *sums, const el_sum *sum, size_t first);
/* The result of this rank's addends alone, which have that `share`, into device memory. */
void el_sums_read_own(const el_sums *sums, size_t index, const el_batch *batch, el_share share,
                      float *out);
/* The results, in a world of one. */
void el_sums_finish_alone(el_sums *sums, const el_batch *batch);

/* The first tensor with a NaN or an infinity that is no metric, or NULL. */
const el_sum *el_sums_find_diverged(const el_sums *sums, const uint64_t *peaks);
/* Whether this rank had one, at the last el_sums_read_peaks. */
bool el_sums_diverged_here(const el_sums *sums);
/* The sum of a metric with a NaN or an infinity is garbage. This puts NaN in its results. */
el_status el_sums_mark_not_finite(el_sums *sums, const uint64_t *peaks, el_error *err);
/* Results are first divided by the task's samples, as its `weight` is known only from the vote.
 * This corrects those that are weighed. */
el_status el_sums_divide_by_weight(el_sums *sums, const el_batch *batch, double weight,
                                   el_error *err);

#endif

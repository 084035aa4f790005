#include "trainer/core/sum/order.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "common/base/random.h"
#include "common/base/text.h"

/* By length, a step draws from a fiftieth of the samples, but from at least a few steps' worth, so
 * that it has other samples in each epoch. */
enum { LENGTH_CLASSES = 50, LEAST_CLASS_STEPS = 4 };

static el_status total_weights(uint64_t *totals, const double *weights, uint64_t samples,
                               el_error *err)
{
    double all = 0;
    for (uint64_t i = 0; i < samples; i++) {
        if (!isfinite(weights[i]) || weights[i] < 0)
            return el_fail(err, EL_INVALID,
                           "sample_weights: sample %" PRIu64
                           " has %g, but needs a finite weight of at least 0",
                           i, weights[i]);
        all += weights[i];
    }
    if (all == 0 || !isfinite(all))
        return el_fail(err, EL_INVALID, "sample_weights: they add up to %g", all);
    uint64_t total = 0;
    for (uint64_t i = 0; i < samples; i++)
        totals[i] = total += (uint64_t)ceil(weights[i] / all * 0x1p52);
    return EL_OK;
}

typedef struct {
    const uint32_t *lengths;
} measure;

/* Equals are mixed, or a data set that is sorted by its labels would give steps of one label. */
static int compare_lengths(const void *left, const void *right, void *user)
{
    const measure *by = user;
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    if (by->lengths[a] != by->lengths[b]) return by->lengths[a] < by->lengths[b] ? -1 : 1;
    return (el_random_mix(a) > el_random_mix(b)) - (el_random_mix(a) < el_random_mix(b));
}

static void sort_by_length(uint64_t *sorted, const uint32_t *lengths, uint64_t samples)
{
    for (uint64_t i = 0; i < samples; i++)
        sorted[i] = i;
    qsort_r(sorted, samples, sizeof *sorted, compare_lengths, &(measure){lengths});
}

el_status el_sample_order_init(el_sample_order *order, const elastic_config *config, el_error *err)
{
    *order = (el_sample_order){.kind = config->in_order ? EL_IN_ORDER : EL_SHUFFLED};
    if (config->in_order + !!config->sample_weights + !!config->sample_lengths > 1)
        return el_fail(
            err, EL_INVALID,
            "give only one of the data set's own order, sample_weights and sample_lengths");
    if (!config->sample_weights && !config->sample_lengths) return EL_OK;
    order->kind = config->sample_weights ? EL_BY_WEIGHT : EL_BY_LENGTH;
    order->table = calloc(config->train_samples, sizeof *order->table);
    if (!order->table) return el_fail_nomem(err, "ordering the samples");
    if (config->sample_weights)
        return total_weights(order->table, config->sample_weights, config->train_samples, err);
    sort_by_length(order->table, config->sample_lengths, config->train_samples);
    return EL_OK;
}

void el_sample_order_deinit(el_sample_order *order)
{
    free(order->table);
}

/* The first sample whose running total is above a random point. */
static uint64_t draw(const uint64_t *totals, uint64_t samples, double random)
{
    uint64_t point =
        EL_MIN((uint64_t)(random * (double)totals[samples - 1]), totals[samples - 1] - 1);
    uint64_t low = 0;
    for (uint64_t high = samples - 1; low < high;) {
        uint64_t middle = low + (high - low) / 2;
        if (totals[middle] > point)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

/* Each step takes a run of neighbouring places. An epoch's short last step may lie anywhere among
 * them, so that drop_last does not always drop the longest samples. */
static uint64_t place_of(uint64_t key, uint64_t samples, uint64_t batch, uint64_t position)
{
    uint64_t steps = samples / batch;
    uint64_t short_run = el_random(key, 0) % (steps + 1);
    if (position / batch == steps) return short_run * batch + position % batch;
    uint64_t run = el_random_permute(el_random(key, 1), steps, position / batch);
    return run * batch + (run >= short_run ? samples % batch : 0) + position % batch;
}

static uint64_t shuffle_within_class(uint64_t key, uint64_t samples, uint64_t batch, uint64_t place)
{
    uint64_t size = batch * EL_MAX(samples / batch / LENGTH_CLASSES, LEAST_CLASS_STEPS);
    uint64_t first = place - place % size;
    return first + el_random_permute(el_random(key, 2 + first), EL_MIN(size, samples - first),
                                     place - first);
}

uint64_t el_sample_order_at(const el_sample_order *order, uint64_t key, uint64_t samples,
                            uint64_t batch, uint64_t position)
{
    switch (order->kind) {
    case EL_IN_ORDER: return position;
    case EL_BY_WEIGHT: return draw(order->table, samples, el_random_unit(key, position));
    case EL_BY_LENGTH:
        return order->table[shuffle_within_class(key, samples, batch,
                                                 place_of(key, samples, batch, position))];
    case EL_SHUFFLED: break;
    }
    return el_random_permute(key, samples, position);
}

void el_sample_order_name(const el_sample_order *order, uint64_t samples, char *out, size_t size)
{
    static const char *const names[] = {"", "as given", "by weight", "by length"};
    el_copy(out, size, names[order->kind]);
    if (!order->table) return;
    uint64_t hash = 0;
    for (uint64_t i = 0; i < samples; i++)
        hash = el_random(hash, order->table[i]);
    el_append(out, size, " %016" PRIx64, hash);
}

#include "trainer/core/sum/sums.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static el_status init_items(el_sums *sums, const elastic_sum *specs, size_t count, el_error *err)
{
    sums->items = calloc(count, sizeof *sums->items);
    sums->order = calloc(count, sizeof *sums->order);
    sums->host_peaks = calloc(count, sizeof *sums->host_peaks);
    sums->host_counts = calloc(count, sizeof *sums->host_counts);
    if (!sums->items || !sums->order || !sums->host_peaks || !sums->host_counts)
        return el_fail_nomem(err, "setting up the sums");
    for (size_t i = 0; i < count; i++) {
        if (!specs[i].name || specs[i].count > (SIZE_MAX >> 8) - sums->total)
            return el_fail(err, EL_INVALID, "sum %zu has no name, or too many values", i);
        elastic_reduction reduction = specs[i].reduction;
        if (reduction > ELASTIC_SAMPLE_MEAN)
            return el_fail(err, EL_INVALID, "the sum %s has an unknown reduction", specs[i].name);
        bool is_weighed = reduction == ELASTIC_MEAN || reduction == ELASTIC_METRIC_MEAN;
        sums->items[sums->count++] = (el_sum){
            .name = strdup(specs[i].name),
            .count = specs[i].count,
            .offset = sums->total,
            .is_mean = is_weighed || reduction == ELASTIC_SAMPLE_MEAN,
            .is_weighed = is_weighed,
            .is_metric = reduction == ELASTIC_METRIC_MEAN || reduction == ELASTIC_METRIC_TOTAL,
            .is_large = el_grid_is_large(specs[i].count),
            .lock = PTHREAD_MUTEX_INITIALIZER};
        if (!sums->items[i].name) return el_fail_nomem(err, "setting up the sums");
        sums->order[i] = i;
        sums->total += specs[i].count;
        if (!sums->items[i].is_large) sums->small_total += specs[i].count;
    }
    return EL_OK;
}

/* Small tensors are always wide. Among the large ones they would keep many pages of high words in
 * use. */
static void assign_slots(el_sums *sums)
{
    size_t next[] = {0, sums->small_total};
    for (el_sum *sum = sums->items; sum < sums->items + sums->count; sum++) {
        sum->slot = next[sum->is_large];
        next[sum->is_large] += sum->count;
    }
}

static el_status allocate_buffers(el_sums *sums, el_error *err)
{
    const el_device *device = sums->device;
    void *memory;
    EL_TRY(device->allocate(device, sums->total * sizeof(uint32_t), &memory, err));
    sums->accumulator.low = memory;
    EL_TRY(device->reserve(device, sums->total * sizeof(uint32_t), &memory, err));
    sums->accumulator.high = memory;
    EL_TRY(device->allocate(device, sums->count * sizeof *sums->peaks, &memory, err));
    sums->peaks = memory;
    EL_TRY(device->allocate(device, sums->count * sizeof *sums->counts, &memory, err));
    sums->counts = memory;
    if (sums->results) return EL_OK;
    EL_TRY(device->allocate(device, sums->total * sizeof *sums->results, &memory, err));
    sums->results = sums->own_results = memory;
    return EL_OK;
}

el_status el_sums_init(el_sums *sums, const el_device *device, const elastic_sum *specs,
                       size_t count, float *results, el_error *err)
{
    *sums = (el_sums){.device = device, .results = results};
    if (count == 0) return EL_OK;
    EL_TRY(init_items(sums, specs, count, err));
    assign_slots(sums);
    el_status status = allocate_buffers(sums, err);
    if (status != EL_OK) el_error_prefix(err, "making room for sums of %zu values", sums->total);
    return status;
}

void el_sums_deinit(el_sums *sums)
{
    if (!sums->device) return;
    for (size_t i = 0; i < sums->count; i++)
        free(sums->items[i].name);
    free(sums->items);
    free(sums->order);
    free(sums->host_peaks);
    free(sums->host_counts);
    void *const owned[] = {sums->accumulator.low, sums->accumulator.high, sums->own_results,
                           sums->peaks, sums->counts};
    for (size_t i = 0; i < EL_COUNT(owned); i++)
        sums->device->release(sums->device, owned[i]);
    *sums = (el_sums){0};
}

void el_sums_only_record(el_sums *sums)
{
    for (size_t i = 0; i < sums->count; i++)
        sums->items[i].is_metric = true;
}

el_status el_sums_check_names(const el_sums *sums, el_error *err)
{
    json_t *seen = json_object();
    el_status status = seen ? EL_OK : el_fail_nomem(err, "setting up the sums");
    for (size_t i = 0; status == EL_OK && i < sums->count; i++) {
        const char *name = sums->items[i].name;
        if (json_object_get(seen, name))
            status = el_fail(err, EL_INVALID, "two sums have the name %s", name);
        else if (json_object_set_new(seen, name, json_null()) != 0)
            status = el_fail(err, EL_INVALID, "sum %zu needs a name in UTF-8", i);
    }
    json_decref(seen);
    return status;
}

void el_sums_clear(el_sums *sums)
{
    const el_device *device = sums->device;
    if (!atomic_exchange(&sums->needs_clearing, false)) return;
    device->zero(device, sums->peaks, sums->count * sizeof *sums->peaks);
    device->zero(device, sums->accumulator.low, sums->total * sizeof(uint32_t));
    device->zero(device, sums->accumulator.high, sums->small_total * sizeof(uint32_t));
    for (el_sum *sum = sums->items; sum < sums->items + sums->count; sum++) {
        if (sum->is_large && sum->may_have_carried)
            device->zero(device, sums->accumulator.high + sum->slot, sum->count * sizeof(uint32_t));
        sum->may_have_carried = false;
    }
}

void el_sums_discard(el_sums *sums)
{
    el_sums_clear(sums);
    sums->device->discard(sums->device, sums->accumulator.low, sums->total * sizeof(uint32_t));
}

el_grid_load el_sum_load(const el_sum *sum, const el_batch *batch)
{
    uint64_t last = el_batch_micro_samples(batch, batch->micro_count - 1);
    uint64_t heaviest = EL_MAX(el_batch_micro_samples(batch, 0), last);
    return (el_grid_load){.addends = batch->micro_count,
                          .weight = sum->is_mean ? heaviest : 1,
                          .is_gradient = sum->is_mean && !sum->is_metric};
}

double el_sum_weight(const el_sum *sum, el_share share)
{
    if (sum->is_weighed) return share.weight;
    return sum->is_mean ? (double)share.samples : 1;
}

double el_sum_unit(const el_sum *sum, const el_batch *batch, double weight)
{
    double divisor = sum->is_mean && weight > 0 ? weight : 1;
    return ldexp(1 / divisor, -el_grid_scale(sum->trial, el_sum_load(sum, batch)));
}

el_totals el_sums_totals(const el_sums *sums, const el_sum *sum, size_t first)
{
    size_t slot = sum->slot + first;
    return (el_totals){sums->accumulator.low + slot, sums->accumulator.high + slot};
}

void el_sums_add(el_sums *sums, size_t index, const el_batch *batch, el_share share,
                 const float *values, el_additions *pending)
{
    EL_ASSERT(index < sums->count);
    el_sum *sum = &sums->items[index];
    double weight = el_sum_weight(sum, share);
    double boost = sum->is_weighed ? weight / (double)share.samples : 1;
    double factor = ldexp(weight, el_grid_scale(sum->trial, el_sum_load(sum, batch)));
    sums->needs_clearing = true;
    pthread_mutex_lock(&sum->lock);
    sum->may_have_carried = true;
    el_additions_add(pending, (el_addition){el_sums_totals(sums, sum, 0), values, sum->count,
                                            factor, &sums->peaks[index], boost});
    /* The host adds on this thread, and so needs the lock. */
    if (sums->device->memory == ELASTIC_HOST) el_additions_flush(pending);
    pthread_mutex_unlock(&sum->lock);
}

el_status el_sums_read_peaks(el_sums *sums, const el_batch *batch, uint64_t *out, el_error *err)
{
    EL_TRY(sums->device->copy(sums->device, sums->host_peaks, sums->peaks,
                              sums->count * sizeof(uint32_t), err));
    for (size_t i = 0; i < sums->count; i++) {
        el_sum *sum = &sums->items[i];
        out[i] = sums->host_peaks[i];
        sum->may_have_carried = !el_grid_fits_32_bits(sum->trial, el_sum_load(sum, batch), out[i]);
    }
    return EL_OK;
}

static el_conversion own_result(const el_sums *sums, size_t index, const el_batch *batch,
                                double weight, float *out)
{
    const el_sum *sum = &sums->items[index];
    el_totals totals = el_sums_totals(sums, sum, 0);
    return (el_conversion){EL_WORDS_TO_FLOAT, out,
                           totals.low,        sum->may_have_carried ? totals.high : NULL,
                           sum->count,        el_sum_unit(sum, batch, weight)};
}

void el_sums_read_own(const el_sums *sums, size_t index, const el_batch *batch, el_share share,
                      float *out)
{
    el_conversion row =
        own_result(sums, index, batch, el_sum_weight(&sums->items[index], share), out);
    sums->device->convert(sums->device, &row, 1);
}

void el_sums_finish_alone(el_sums *sums, const el_batch *batch)
{
    el_conversions pending = {.device = sums->device};
    for (size_t i = 0; i < sums->count; i++)
        el_conversions_add(&pending, own_result(sums, i, batch, (double)batch->samples,
                                                sums->results + sums->items[i].offset));
    el_conversions_flush(&pending);
}

const el_sum *el_sums_find_diverged(const el_sums *sums, const uint64_t *peaks)
{
    for (size_t i = 0; i < sums->count; i++)
        if (peaks[i] >= EL_INFINITY_BITS && !sums->items[i].is_metric) return &sums->items[i];
    return NULL;
}

bool el_sums_diverged_here(const el_sums *sums)
{
    for (size_t i = 0; i < sums->count; i++)
        if (sums->host_peaks[i] >= EL_INFINITY_BITS && !sums->items[i].is_metric) return true;
    return false;
}

static el_status fill_with_nan(const el_device *device, float *results, size_t count, el_error *err)
{
    float block[256];
    for (size_t i = 0; i < EL_COUNT(block); i++)
        block[i] = NAN;
    for (size_t at = 0; at < count; at += EL_COUNT(block))
        EL_TRY(device->copy(device, results + at, block,
                            EL_MIN(count - at, EL_COUNT(block)) * sizeof *block, err));
    return EL_OK;
}

el_status el_sums_mark_not_finite(el_sums *sums, const uint64_t *peaks, el_error *err)
{
    for (size_t i = 0; i < sums->count; i++) {
        const el_sum *sum = &sums->items[i];
        if (peaks[i] >= EL_INFINITY_BITS)
            EL_TRY(fill_with_nan(sums->device, sums->results + sum->offset, sum->count, err));
    }
    return EL_OK;
}

static el_status mark_weightless(el_sums *sums, el_error *err)
{
    for (const el_sum *sum = sums->items; sum < sums->items + sums->count; sum++)
        if (sum->is_weighed && sum->is_metric)
            EL_TRY(fill_with_nan(sums->device, sums->results + sum->offset, sum->count, err));
    return EL_OK;
}

el_status el_sums_divide_by_weight(el_sums *sums, const el_batch *batch, double weight,
                                   el_error *err)
{
    if (weight == (double)batch->samples) return EL_OK;
    if (weight == 0) return mark_weightless(sums, err);
    el_conversions pending = {.device = sums->device};
    for (const el_sum *sum = sums->items; sum < sums->items + sums->count; sum++) {
        float *results = sums->results + sum->offset;
        if (sum->is_weighed)
            el_conversions_add(&pending,
                               (el_conversion){.kind = EL_SCALE_FLOATS,
                                               .out = results,
                                               .in = results,
                                               .count = sum->count,
                                               .factor = (double)batch->samples / weight});
    }
    el_conversions_flush(&pending);
    return EL_OK;
}

#include "trainer/core/sum/sums.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/random.h"

enum {
    HEADROOM_BITS = 16, /* how far a tensor may grow from one step to the next */
    SLACK_BITS = 32,    /* how far below its bound it may be before too much is rounded away */
    INITIAL_BOUND = HEADROOM_BITS,
    BOUND_LIMIT = 256, /* beyond the exponent of any float */
};

static el_status init_items(el_sums *sums, const elastic_sum *specs, size_t count, el_error *err)
{
    sums->items = calloc(count, sizeof *sums->items);
    sums->host_peaks = calloc(count, sizeof *sums->host_peaks);
    if (!sums->items || !sums->host_peaks) return el_fail_nomem(err, "setting up the sums");
    for (size_t i = 0; i < count; i++) {
        if (!specs[i].name || specs[i].count > (SIZE_MAX >> 8) - sums->total)
            return el_fail(err, EL_INVALID, "sum %zu has no name, or too many values", i);
        elastic_reduction reduction = specs[i].reduction;
        if (reduction > ELASTIC_METRIC_TOTAL)
            return el_fail(err, EL_INVALID, "the sum %s has an unknown reduction", specs[i].name);
        sums->items[sums->count++] =
            (el_sum){.name = strdup(specs[i].name),
                     .offset = sums->total,
                     .count = specs[i].count,
                     .is_mean = reduction == ELASTIC_MEAN || reduction == ELASTIC_METRIC_MEAN,
                     .is_metric = reduction >= ELASTIC_METRIC_MEAN,
                     .lock = PTHREAD_MUTEX_INITIALIZER};
        if (!sums->items[i].name) return el_fail_nomem(err, "setting up the sums");
        sums->total += specs[i].count;
    }
    el_sums_set_bounds(sums, NULL);
    return EL_OK;
}

static el_status allocate_buffers(el_sums *sums, el_error *err)
{
    const el_device *device = sums->device;
    size_t padded = sums->total + EL_MAX_WORLD; /* equal chunks at any world size */
    void *memory;
    EL_TRY(device->allocate(device, padded * sizeof *sums->accumulator, &memory, err));
    sums->accumulator = memory;
    size_t chunk = el_sums_chunk(sums, 2);
    if (device->memory == ELASTIC_HOST) chunk = EL_MIN(chunk, EL_RING_SLICE); /* it has no other */
    EL_TRY(device->allocate(device, chunk * sizeof *sums->scratch, &memory, err));
    sums->scratch = memory;
    EL_TRY(device->allocate(device, padded * sizeof *sums->results, &memory, err));
    sums->results = memory;
    EL_TRY(device->allocate(device, sums->count * sizeof *sums->peaks, &memory, err));
    sums->peaks = memory;
    return EL_OK;
}

el_status el_sums_init(el_sums *sums, const el_device *device, const elastic_sum *specs,
                       size_t count, el_error *err)
{
    *sums = (el_sums){.device = device};
    if (count == 0) return EL_OK;
    EL_TRY(init_items(sums, specs, count, err));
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
    free(sums->host_peaks);
    sums->device->release(sums->device, sums->accumulator);
    sums->device->release(sums->device, sums->scratch);
    if (!sums->borrows_results) sums->device->release(sums->device, sums->results);
    sums->device->release(sums->device, sums->peaks);
    *sums = (el_sums){0};
}

_Static_assert((int)EL_MAX_WORLD == (int)ELASTIC_RESULT_PADDING,
               "chunks are equal at any world size");

void el_sums_use_results(el_sums *sums, float *results)
{
    sums->device->release(sums->device, sums->results);
    sums->results = results;
    sums->borrows_results = true;
}

void el_sums_only_record(el_sums *sums)
{
    for (size_t i = 0; i < sums->count; i++)
        sums->items[i].is_metric = true;
}

void el_sums_clear(el_sums *sums)
{
    sums->device->zero(sums->device, sums->accumulator, sums->total * sizeof *sums->accumulator);
    sums->device->zero(sums->device, sums->peaks, sums->count * sizeof *sums->peaks);
}

static int ceil_log2(uint64_t value)
{
    int bits = 0;
    while (UINT64_C(1) << bits < value)
        bits++;
    return bits;
}

/* Values are multiplied by 2 to this power. Carry bits are reserved by the number of micro-batches,
 * never of ranks, so no partial sum can overflow and the world size stays out of the result. */
static int scale_exponent(const el_sum *sum, const el_batch *batch)
{
    int carry_bits = ceil_log2(batch->micro_count);
    uint64_t last = el_batch_micro_samples(batch, batch->micro_count - 1);
    uint64_t heaviest = EL_MAX(el_batch_micro_samples(batch, 0), last);
    int weight_bits = sum->is_mean ? ceil_log2(heaviest) : 0;
    return EL_MIN(EL_ADDEND_BITS, 62 - carry_bits) - weight_bits - sum->trial_bound;
}

void el_sums_add(el_sums *sums, size_t index, const el_batch *batch, uint64_t micro_samples,
                 const float *values)
{
    EL_ASSERT(index < sums->count);
    el_sum *sum = &sums->items[index];
    double weight = sum->is_mean ? (double)micro_samples : 1;
    double factor = ldexp(weight, scale_exponent(sum, batch));
    pthread_mutex_lock(&sum->lock);
    sums->device->accumulate(sums->device, sums->accumulator + sum->offset, values, sum->count,
                             factor, &sums->peaks[index]);
    pthread_mutex_unlock(&sum->lock);
}

el_status el_sums_read_peaks(el_sums *sums, uint64_t *out, el_error *err)
{
    EL_TRY(sums->device->copy(sums->device, sums->host_peaks, sums->peaks,
                              sums->count * sizeof(uint32_t), err));
    for (size_t i = 0; i < sums->count; i++)
        out[i] = sums->host_peaks[i];
    return EL_OK;
}

size_t el_sums_chunk(const el_sums *sums, size_t world)
{
    return (sums->total + world - 1) / world;
}

/* Turns `totals`, which are the values from `begin` to `end`, into results. */
static void convert(el_sums *sums, const el_batch *batch, const int64_t *totals, size_t begin,
                    size_t end)
{
    for (size_t i = 0; i < sums->count; i++) {
        const el_sum *sum = &sums->items[i];
        size_t from = EL_MAX(begin, sum->offset);
        size_t to = EL_MIN(end, sum->offset + sum->count);
        if (from >= to) continue;
        double divisor = sum->is_mean ? (double)batch->samples : 1;
        sums->device->to_float(sums->device, sums->results + from, totals + (from - begin),
                               to - from, ldexp(1 / divisor, -scale_exponent(sum, batch)));
    }
}

/* Slice by slice, each rank finishes one chunk as integers and passes it round as floats, at half
 * the bytes. */
el_status el_sums_reduce(el_sums *sums, const el_batch *batch, el_comm *comm, size_t rank,
                         size_t world, el_wait *wait, el_error *err)
{
    if (world == 1) {
        convert(sums, batch, sums->accumulator, 0, sums->total);
        return EL_OK;
    }
    for (size_t begin = 0; begin < sums->total;) {
        size_t chunk = EL_MIN(comm->slice, (sums->total - begin + world - 1) / world);
        EL_TRY(comm->ops->reduce_scatter_start(comm, sums->accumulator + begin, sums->scratch,
                                               chunk, err));
        EL_TRY(el_comm_finish(comm, wait, err));
        convert(sums, batch, sums->scratch, begin + rank * chunk, begin + (rank + 1) * chunk);
        EL_TRY(
            comm->ops->all_gather_start(comm, sums->results + begin, chunk * sizeof(float), err));
        EL_TRY(el_comm_finish(comm, wait, err));
        begin += world * chunk;
    }
    return EL_OK;
}

/* The integers go in as many parts as the scratch needs. */
el_status el_sums_reduce_by_server(el_sums *sums, const el_batch *batch, el_comm *comm, size_t rank,
                                   el_wait *wait, el_error *err)
{
    size_t part = EL_MIN(comm->slice, el_sums_chunk(sums, 2));
    for (size_t begin = 0; begin < sums->total; begin += part) {
        size_t count = EL_MIN(part, sums->total - begin);
        EL_TRY(comm->ops->reduce_start(comm, sums->accumulator + begin, sums->scratch, count, err));
        EL_TRY(el_comm_finish(comm, wait, err));
        if (rank == 0) convert(sums, batch, sums->scratch, begin, begin + count);
    }
    EL_TRY(comm->ops->broadcast_start(comm, sums->results, sums->total * sizeof(float), 0, err));
    return el_comm_finish(comm, wait, err);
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

/* A power of two above the magnitude with these bits, and the least one for a normal float. */
static int exponent_above(uint64_t peak)
{
    return (int)(peak >> 23) - 126;
}

bool el_sums_judge(el_sums *sums, const uint64_t *peaks)
{
    bool fits = true;
    for (size_t i = 0; i < sums->count; i++) {
        el_sum *sum = &sums->items[i];
        if (peaks[i] == 0 || peaks[i] >= EL_INFINITY_BITS) continue;
        int needed = exponent_above(peaks[i]);
        fits &= needed <= sum->trial_bound && needed >= sum->trial_bound - SLACK_BITS;
        sum->trial_bound = needed + HEADROOM_BITS;
    }
    for (size_t i = 0; fits && i < sums->count; i++) {
        sums->items[i].prior_bound = sums->items[i].bound;
        sums->items[i].bound = sums->items[i].trial_bound;
    }
    return fits;
}

void el_sums_undo_commit(el_sums *sums)
{
    for (el_sum *sum = sums->items; sum < sums->items + sums->count; sum++)
        sum->bound = sum->trial_bound = sum->prior_bound;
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

bool el_sums_forget_trial(el_sums *sums)
{
    bool changed = false;
    for (size_t i = 0; i < sums->count; i++) {
        changed |= sums->items[i].trial_bound != sums->items[i].bound;
        sums->items[i].trial_bound = sums->items[i].bound;
    }
    return changed;
}

uint64_t el_sums_hash_bounds(const el_sums *sums, bool trial)
{
    uint64_t hash = trial;
    for (const el_sum *sum = sums->items; sum < sums->items + sums->count; sum++)
        hash = el_random(hash, (uint64_t)(trial ? sum->trial_bound : sum->bound));
    return hash;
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

json_t *el_sums_bounds_to_json(const el_sums *sums)
{
    json_t *bounds = json_object();
    for (size_t i = 0; i < sums->count; i++) {
        const el_sum *sum = &sums->items[i];
        if (json_object_set_new(bounds, sum->name, json_integer(sum->bound)) != 0) {
            json_decref(bounds);
            return NULL;
        }
    }
    return bounds;
}

void el_sums_set_bounds(el_sums *sums, const json_t *bounds)
{
    for (size_t i = 0; i < sums->count; i++) {
        el_sum *sum = &sums->items[i];
        const json_t *stored = json_object_get(bounds, sum->name);
        json_int_t bound = json_integer_value(stored);
        bool usable = json_is_integer(stored) && bound > -BOUND_LIMIT && bound < BOUND_LIMIT;
        sum->bound = sum->trial_bound = usable ? (int)bound : INITIAL_BOUND;
    }
}

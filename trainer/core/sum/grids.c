#include "trainer/core/sum/grids.h"

#include "common/base/random.h"

/* A review reads all results, so it is left out of most steps once training has settled. */
enum { EARLY_STEPS = 16, REVIEW_EVERY_STEPS = 8, AFRESH_EVERY_STEPS = 1024 };

static bool is_finite(uint64_t peak)
{
    return peak < EL_INFINITY_BITS;
}

static bool holds(const el_sum *sum, const el_batch *batch, uint64_t peak)
{
    return !is_finite(peak) || el_grid_holds(sum->trial, el_sum_load(sum, batch), peak);
}

void el_grids_choose_widths(el_sums *sums)
{
    for (el_sum *sum = sums->items; sum < sums->items + sums->count; sum++)
        sum->width = sum->trial.narrow ? sizeof(uint32_t) : sizeof(uint64_t);
}

bool el_grids_choose_overflowed(el_sums *sums, const el_batch *batch, const uint64_t *peaks)
{
    bool any = false;
    for (size_t i = 0; i < sums->count; i++) {
        el_sum *sum = &sums->items[i];
        if (!holds(sum, batch, peaks[i])) return false;
        bool overflowed = sum->trial.narrow &&
                          !el_grid_fits_32_bits(sum->trial, el_sum_load(sum, batch), peaks[i]);
        sum->width = overflowed ? sizeof(uint64_t) : 0;
        any |= overflowed;
    }
    return any && !el_sums_find_diverged(sums, peaks);
}

bool el_grids_judge(el_sums *sums, const el_batch *batch, const uint64_t *peaks)
{
    bool all_hold = true;
    for (size_t i = 0; i < sums->count; i++) {
        if (holds(&sums->items[i], batch, peaks[i])) continue;
        sums->items[i].trial = el_grid_around(peaks[i]);
        all_hold = false;
    }
    return all_hold;
}

static uint64_t word_of(el_grid grid)
{
    return (uint64_t)grid.envelope << 2 | (uint64_t)grid.has_history << 1 | grid.narrow;
}

bool el_grids_forget_trial(el_sums *sums)
{
    bool changed = false;
    for (el_sum *sum = sums->items; sum < sums->items + sums->count; sum++) {
        changed |= word_of(sum->trial) != word_of(sum->grid);
        sum->trial = sum->grid;
    }
    return changed;
}

static el_grid next_grid(const el_sum *sum, uint64_t peak)
{
    return is_finite(peak) ? el_grid_follow(sum->trial, peak) : sum->trial;
}

static bool may_be_narrow(const el_sum *sum)
{
    return sum->is_large && sum->is_mean && !sum->is_metric;
}

static bool is_reviewed(const el_sum *sum, uint64_t peak, uint64_t step)
{
    return may_be_narrow(sum) && peak > 0 &&
           (step <= EARLY_STEPS || step % REVIEW_EVERY_STEPS == 0 || !sum->grid.has_history);
}

static el_status count_values(el_sums *sums, const el_batch *batch, const uint64_t *peaks,
                              uint64_t step, el_error *err)
{
    const el_device *device = sums->device;
    size_t bytes = sums->count * sizeof *sums->counts;
    bool any = false;
    el_countings pending = {.device = device};
    for (size_t i = 0; i < sums->count; i++) {
        const el_sum *sum = &sums->items[i];
        if (!is_reviewed(sum, peaks[i], step)) continue;
        if (!any) device->zero(device, sums->counts, bytes);
        any = true;
        double limit = el_grid_small_limit(next_grid(sum, peaks[i]), el_sum_load(sum, batch));
        el_countings_add(&pending, (el_counting){&sums->counts[i].nonzero, &sums->counts[i].small,
                                                 sums->results + sum->offset, sum->count,
                                                 (float)(limit / (double)batch->samples)});
    }
    el_countings_flush(&pending);
    return any ? device->copy(device, sums->host_counts, sums->counts, bytes, err) : EL_OK;
}

el_status el_grids_commit(el_sums *sums, const el_batch *batch, const uint64_t *peaks,
                          uint64_t step, el_error *err)
{
    EL_TRY(count_values(sums, batch, peaks, step, err));
    for (size_t i = 0; i < sums->count; i++) {
        el_sum *sum = &sums->items[i];
        el_grid next = next_grid(sum, peaks[i]);
        if (is_reviewed(sum, peaks[i], step))
            next = el_grid_review(next, sums->host_counts[i], sum->count,
                                  !sum->grid.has_history || step % AFRESH_EVERY_STEPS == 0);
        sum->prior = sum->grid;
        sum->grid = sum->trial = next;
        /* Now, as an optimizer is about to make its state after the first step. */
        if (next.narrow && sum->may_have_carried) {
            sums->device->discard(sums->device, el_sums_totals(sums, sum, 0).high,
                                  sum->count * sizeof(uint32_t));
            sum->may_have_carried = false;
        }
    }
    return EL_OK;
}

void el_grids_undo_commit(el_sums *sums)
{
    for (el_sum *sum = sums->items; sum < sums->items + sums->count; sum++)
        sum->grid = sum->trial = sum->prior;
}

uint64_t el_grids_hash(const el_sums *sums, bool trial)
{
    uint64_t hash = trial;
    for (const el_sum *sum = sums->items; sum < sums->items + sums->count; sum++)
        hash = el_random(hash, word_of(trial ? sum->trial : sum->grid));
    return hash;
}

json_t *el_grids_to_json(const el_sums *sums)
{
    json_t *grids = json_object();
    for (const el_sum *sum = sums->items; sum < sums->items + sums->count; sum++) {
        if (!sum->grid.has_history) continue;
        json_t *grid = json_pack("[i, b]", sum->grid.envelope, sum->grid.narrow);
        if (json_object_set_new(grids, sum->name, grid) == 0) continue;
        json_decref(grids);
        return NULL;
    }
    return grids;
}

static el_grid read_grid(const el_sum *sum, const json_t *stored)
{
    const json_t *envelope = json_array_get(stored, 0);
    el_grid grid = {.envelope = (int)json_integer_value(envelope),
                    .has_history = true,
                    .narrow = may_be_narrow(sum) && json_is_true(json_array_get(stored, 1))};
    bool is_usable = json_is_integer(envelope) && grid.envelope == json_integer_value(envelope) &&
                     el_grid_is_valid(grid);
    return is_usable ? grid : (el_grid){0};
}

void el_grids_set(el_sums *sums, const json_t *grids)
{
    for (el_sum *sum = sums->items; sum < sums->items + sums->count; sum++)
        sum->grid = sum->trial = read_grid(sum, json_object_get(grids, sum->name));
}

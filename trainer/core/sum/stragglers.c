#include "trainer/core/sum/stragglers.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/sort.h"

enum {
    EVEN_STEPS = 2,       /* at the start of each window */
    NOTICEABLE_US = 2000, /* a smaller lag is the scheduler's noise */
    COST_LIMIT = 1 << 20,
};

el_status el_stragglers_init(el_stragglers *stragglers, size_t world, el_error *err)
{
    *stragglers =
        (el_stragglers){.world = world, .timings = calloc(4 * world, sizeof *stragglers->timings)};
    if (!stragglers->timings) return el_fail_nomem(err, "timing the ranks");
    stragglers->costs = stragglers->timings + 2 * world;
    stragglers->scratch = stragglers->costs + world;
    for (size_t rank = 0; rank < world; rank++)
        stragglers->costs[rank] = EL_NORMAL_COST;
    return EL_OK;
}

void el_stragglers_deinit(el_stragglers *stragglers)
{
    free(stragglers->timings);
    *stragglers = (el_stragglers){0};
}

const uint64_t *el_stragglers_costs(const el_stragglers *stragglers)
{
    return stragglers->count > 0 && stragglers->steps >= EVEN_STEPS ? stragglers->costs : NULL;
}

/* The best time counts, so that one hiccup names nobody. */
static void keep_best(uint64_t *best, uint64_t time_us)
{
    if (*best == 0 || time_us < *best) *best = EL_MAX(time_us, 1);
}

void el_stragglers_record(el_stragglers *stragglers, size_t rank, uint64_t busy_us,
                          size_t micro_count)
{
    if (micro_count > 0 && !el_stragglers_costs(stragglers)) {
        keep_best(&stragglers->timings[rank], busy_us);
        keep_best(&stragglers->timings[stragglers->world + rank], busy_us / micro_count);
    }
    stragglers->steps++;
}

bool el_stragglers_due(const el_stragglers *stragglers)
{
    return stragglers->steps == EL_STRAGGLER_WINDOW;
}

/* The lower median of the times that are not 0, so that of two ranks the faster is the norm. */
static uint64_t usual(el_stragglers *stragglers, const uint64_t *times)
{
    size_t count = 0;
    for (size_t rank = 0; rank < stragglers->world; rank++)
        if (times[rank] > 0) stragglers->scratch[count++] = times[rank];
    el_sort_u64(stragglers->scratch, count);
    return count > 0 ? stragglers->scratch[(count - 1) / 2] : 1;
}

void el_stragglers_judge(el_stragglers *stragglers)
{
    const uint64_t *step = stragglers->timings;
    const uint64_t *micro = stragglers->timings + stragglers->world;
    uint64_t usual_step = usual(stragglers, step);
    uint64_t usual_micro = usual(stragglers, micro);
    stragglers->count = 0;
    for (size_t rank = 0; rank < stragglers->world; rank++) {
        /* Either time alone can be long merely because micro-batches do not divide evenly. */
        bool lags = step[rank] > usual_step + EL_MAX(usual_step / 4, NOTICEABLE_US) &&
                    micro[rank] > 2 * usual_micro;
        stragglers->scratch[rank] = stragglers->costs[rank];
        stragglers->costs[rank] =
            lags ? EL_MIN(EL_NORMAL_COST * micro[rank] / usual_micro, COST_LIMIT) : EL_NORMAL_COST;
        stragglers->count += lags;
    }
    memset(stragglers->timings, 0, 2 * stragglers->world * sizeof *stragglers->timings);
    stragglers->steps = 0;
}

#include "trainer/core/pace.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/sort.h"

enum {
    EVEN_STEPS = 2,       /* at the start of each window */
    NOTICEABLE_US = 2000, /* a smaller lag is the scheduler's noise */
    COST_LIMIT = 1 << 20,
};

el_status el_pace_init(el_pace *pace, size_t world, el_error *err)
{
    *pace = (el_pace){.world = world, .timings = calloc(4 * world, sizeof *pace->timings)};
    if (!pace->timings) return el_fail_nomem(err, "timing the ranks");
    pace->costs = pace->timings + 2 * world;
    pace->scratch = pace->costs + world;
    for (size_t rank = 0; rank < world; rank++)
        pace->costs[rank] = EL_PACE_NORMAL;
    return EL_OK;
}

void el_pace_deinit(el_pace *pace)
{
    free(pace->timings);
    *pace = (el_pace){0};
}

const uint64_t *el_pace_costs(const el_pace *pace)
{
    return pace->stragglers > 0 && pace->steps >= EVEN_STEPS ? pace->costs : NULL;
}

/* The best time counts, so that one hiccup names nobody. */
static void keep_best(uint64_t *best, uint64_t time_us)
{
    if (*best == 0 || time_us < *best) *best = EL_MAX(time_us, 1);
}

void el_pace_record(el_pace *pace, size_t rank, uint64_t busy_us, size_t micro_count)
{
    if (micro_count > 0 && !el_pace_costs(pace)) {
        keep_best(&pace->timings[rank], busy_us);
        keep_best(&pace->timings[pace->world + rank], busy_us / micro_count);
    }
    pace->steps++;
}

bool el_pace_due(const el_pace *pace)
{
    return pace->steps == EL_PACE_WINDOW;
}

/* The lower median of the times that are not 0, so that of two ranks the faster is the norm. */
static uint64_t usual(el_pace *pace, const uint64_t *times)
{
    size_t count = 0;
    for (size_t rank = 0; rank < pace->world; rank++)
        if (times[rank] > 0) pace->scratch[count++] = times[rank];
    el_sort_u64(pace->scratch, count);
    return count > 0 ? pace->scratch[(count - 1) / 2] : 1;
}

void el_pace_judge(el_pace *pace)
{
    const uint64_t *step = pace->timings;
    const uint64_t *micro = pace->timings + pace->world;
    uint64_t usual_step = usual(pace, step);
    uint64_t usual_micro = usual(pace, micro);
    pace->stragglers = 0;
    for (size_t rank = 0; rank < pace->world; rank++) {
        /* Either time alone can be long merely because micro-batches do not divide evenly. */
        bool lags = step[rank] > usual_step + EL_MAX(usual_step / 4, NOTICEABLE_US) &&
                    micro[rank] > 2 * usual_micro;
        pace->scratch[rank] = pace->costs[rank];
        pace->costs[rank] =
            lags ? EL_MIN(EL_PACE_NORMAL * micro[rank] / usual_micro, COST_LIMIT) : EL_PACE_NORMAL;
        pace->stragglers += lags;
    }
    memset(pace->timings, 0, 2 * pace->world * sizeof *pace->timings);
    pace->steps = 0;
}

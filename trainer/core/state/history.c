#include "trainer/core/state/history.h"

#include <math.h>
#include <stdlib.h>

_Static_assert(sizeof(elastic_point) == 32, "checkpoints hold the points as they lie in memory");

void el_history_deinit(el_history *history)
{
    free(history->points);
    *history = (el_history){0};
}

el_status el_history_reserve(el_history *history, size_t count, el_error *err)
{
    if (count <= history->capacity) return EL_OK;
    size_t capacity = count + count / 2 + 1024;
    elastic_point *points = reallocarray(history->points, capacity, sizeof *points);
    if (!points) return el_fail_nomem(err, "keeping the run's history");
    history->points = points;
    history->capacity = capacity;
    return EL_OK;
}

void el_history_add(el_history *history, elastic_task_kind kind, uint64_t step, uint64_t unix_us)
{
    EL_ASSERT(history->count < history->capacity);
    history->points[history->count++] = (elastic_point){
        .time = (double)unix_us / 1e6, .step = step, .kind = kind, .values = {NAN, NAN, NAN}};
}

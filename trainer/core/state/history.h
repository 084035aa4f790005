/* A point for each committed task. It is part of the state, and the same bytes on every rank. */
#ifndef EL_CORE_STATE_HISTORY_H
#define EL_CORE_STATE_HISTORY_H

#include "common/base/error.h"
#include "elastic.h"

/* Its name among a checkpoint's tensors. */
#define EL_HISTORY_TENSOR "elastic/history"

/* Zero is an empty one. */
typedef struct {
    elastic_point *points;
    size_t count, capacity;
} el_history;

void el_history_deinit(el_history *history);
/* Makes room for `count` points in all. */
el_status el_history_reserve(el_history *history, size_t count, el_error *err);
/* Adds a point without values, for which there must be room. */
void el_history_add(el_history *history, elastic_task_kind kind, uint64_t step, uint64_t unix_us);

#endif

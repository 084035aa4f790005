/* Keeps a TensorBoard file equal to the run's history.
 *
 * The history is the same on every rank, and the file's bytes are a function of it alone. So any
 * rank can take the file over and fill in what a dead writer left out, and two that write at once
 * write the same bytes, so they need no lock.
 *
 * A running TensorBoard keeps its place in each file that it knows, and goes on to those whose
 * names sort later. So a file only ever grows: for a new run, or when a restore has undone some of
 * its points, one with a later name replaces it. */
#ifndef EL_TRAINER_METRICS_CURVE_H
#define EL_TRAINER_METRICS_CURVE_H

#include "common/base/error.h"
#include "elastic.h"

/* What a point's values are. The last is the rate of a step, or the top-5 of an evaluation. */
enum { EL_CURVE_LOSS, EL_CURVE_TOP1, EL_CURVE_RATE_OR_TOP5 };

/* Zero is an empty one. */
typedef struct {
    elastic_point *points;
    size_t count, capacity;
    char name[64];           /* of the file; "" until it has been looked for */
    size_t done, done_bytes; /* the points that are known to be in the file */
} el_curve;

void el_curve_deinit(el_curve *curve);
/* Replaces the points from number `first` on, which is at most their count. */
el_status el_curve_set(el_curve *curve, size_t first, const elastic_point *points, size_t count,
                       el_error *err);
/* Brings the file in `folder` up to date. The folder is made if its parent exists. After a failure,
 * a later call can catch up. */
el_status el_curve_write(el_curve *curve, const char *folder, el_error *err);

#endif

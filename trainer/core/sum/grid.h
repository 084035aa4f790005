/* A tensor's grid: the fixed-point numbers to which its addends are rounded. Pure.
 *
 * A grid decides the bits of a sum, so it follows only from committed steps and from the peak over
 * all of a task's micro-batches. On a *narrow* grid the sum usually fits in 32 bits, and travels at
 * the price of a float. If it does not, it travels in 64, and the bits are the same.
 *
 * A peak is the bit pattern of the largest magnitude, as el_device's accumulate gives it. */
#ifndef EL_CORE_SUM_GRID_H
#define EL_CORE_SUM_GRID_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Raise it with any change of the rules: a run that goes on under others has mixed numerics. */
enum { EL_GRID_VERSION = 2 };

/* Zero is that of a tensor with no history, which suits peaks of about 1. */
typedef struct {
    int envelope; /* of its recent peaks, as an exponent of two, in quarters */
    bool has_history;
    bool narrow;
} el_grid;

/* What a task puts on a grid. The number of ranks is no part of it. */
typedef struct {
    uint64_t addends;
    uint64_t weight;  /* the heaviest addend's */
    bool is_gradient; /* and not a count or a score, which get more room and less precision */
} el_grid_load;

/* Of a committed result. */
typedef struct {
    uint64_t nonzero;
    uint64_t small; /* of those, the ones below el_grid_small_limit */
} el_value_counts;

/* Whether a tensor of so many values may be narrow. A smaller one would save next to nothing, and
 * has too few values to judge by. */
bool el_grid_is_large(size_t count);
bool el_grid_is_valid(el_grid grid);

/* A value times its weight is multiplied by 2 to this power, and rounded. */
int el_grid_scale(el_grid grid, el_grid_load load);
/* Whether no sum can have overflowed 64 bits, and enough of the peak is left. */
bool el_grid_holds(el_grid grid, el_grid_load load, uint64_t peak);
/* Whether every partial sum, in any order, is within 32 bits. */
bool el_grid_fits_32_bits(el_grid grid, el_grid_load load, uint64_t peak);

/* One that holds this peak, to compute the task again on. */
el_grid el_grid_around(uint64_t peak);
/* The next task's, once this one is committed. */
el_grid el_grid_follow(el_grid grid, uint64_t peak);

/* A weighted sum below this would keep too few bits if the grid were narrow. */
double el_grid_small_limit(el_grid grid, el_grid_load load);
/* Makes the grid narrow or wide, by the counts of a result of `count` values. A wide one with
 * many zeros stays wide, unless it is judged `afresh`. */
el_grid el_grid_review(el_grid grid, el_value_counts counts, size_t count, bool afresh);

#endif

/* A micro-batch's weight in a mean, in fixed point, so that every order of adding them gives the
 * same total. Pure. */
#ifndef EL_CORE_SUM_WEIGHT_H
#define EL_CORE_SUM_WEIGHT_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

/* The two parts are added apart. A task has too few micro-batches for either to overflow. */
typedef struct {
    uint64_t whole;
    uint64_t fraction; /* in units of 2^-32 */
} el_weight;

static inline bool el_weight_is_valid(double value)
{
    return value >= 0 && value <= 0x1p32;
}

static inline el_weight el_weight_of(double value)
{
    double whole = floor(value);
    return (el_weight){(uint64_t)whole, (uint64_t)round((value - whole) * 0x1p32)};
}

static inline el_weight el_weight_add(el_weight a, el_weight b)
{
    return (el_weight){a.whole + b.whole, a.fraction + b.fraction};
}

static inline double el_weight_value(el_weight weight)
{
    return (double)weight.whole + (double)weight.fraction * 0x1p-32;
}

#endif

/* Which state a group goes on from, given what each rank holds. Pure.
 *
 * The newest state wins. Its holders should agree to the bit; if they do not, more than half of
 * them must, or none is believed. */
#ifndef EL_CORE_STATE_CENSUS_H
#define EL_CORE_STATE_CENSUS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t held; /* the state's version plus one, or 0 for none */
    uint64_t checksum;
} el_holding;

typedef struct {
    el_holding best; /* nothing is held if no rank holds state, or if it is disputed */
    bool disputed;
    bool level;    /* every rank holds it */
    size_t source; /* the lowest rank that does */
} el_census;

el_census el_census_take(const el_holding *ranks, size_t world);
bool el_holding_equal(el_holding a, el_holding b);

#endif

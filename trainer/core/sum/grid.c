#include "trainer/core/sum/grid.h"

#include <math.h>
#include <string.h>

#include "trainer/core/sum/device.h"

enum { LEAST_LARGE_COUNT = 1 << 14 };
enum { QUARTERS = 4, ENVELOPE_LIMIT = 128 * QUARTERS };

/* How far a peak may rise above the envelope. Beyond that a narrow sum is sent again, and a wide
 * one computed again. */
enum { NARROW_HEADROOM_BITS = 2, GRADIENT_HEADROOM_BITS = 8, OTHER_HEADROOM_BITS = 16 };
/* The peak of more addends is steadier, and their sum has fewer bits to spare. */
enum { MANY_ADDENDS = 64, MANY_ADDENDS_HEADROOM_BITS = 1 };
/* How far it may stay below the top of that room. */
enum { NARROW_SLACK_BITS = 12, WIDE_SLACK_BITS = 32 };

/* Adam divides each value by its own magnitude, so the small ones decide the error of its update.
 * A sum is small below so many times the square root of its addends, which its rounding error grows
 * with. The share of small ones that is harmless is doubled for a grid that is narrow already. */
enum { SMALL_GRID_STEPS = 64, VALUES_FOR_A_SMALL_ONE = 256 };
/* In a sparser tensor, such as an embedding, most values have no past for Adam to divide by. */
enum { VALUES_FOR_A_NONZERO_ONE = 4 };
/* In one with more zeros, as beside a ReLU, some have none. Its small values come and go with the
 * batch, so one result without any is no reason to trust it again. */
enum { VALUES_FOR_A_ZERO = 8 };

bool el_grid_is_large(size_t count)
{
    return count >= LEAST_LARGE_COUNT;
}

bool el_grid_is_valid(el_grid grid)
{
    return grid.envelope >= -ENVELOPE_LIMIT && grid.envelope <= ENVELOPE_LIMIT;
}

static int ceil_log2(uint64_t value)
{
    int bits = 0;
    while (UINT64_C(1) << bits < value)
        bits++;
    return bits;
}

/* A float's exponent and the top two bits of its fraction are close enough to a logarithm. */
static int level_of(uint64_t peak)
{
    return (int)(peak >> 21) + 1 - 127 * QUARTERS;
}

static int exponent_above(int level)
{
    return (level + ENVELOPE_LIMIT + QUARTERS - 1) / QUARTERS - ENVELOPE_LIMIT / QUARTERS;
}

/* Carry bits are reserved by the number of micro-batches, never of ranks. */
static int wide_addend_bits(el_grid_load load)
{
    return EL_MIN(EL_ADDEND_BITS, 62 - ceil_log2(load.addends));
}

static int addend_bits(el_grid grid, el_grid_load load)
{
    return grid.narrow ? 31 - ceil_log2(load.addends) : wide_addend_bits(load);
}

static int headroom_bits(el_grid grid, el_grid_load load)
{
    if (!grid.narrow) return load.is_gradient ? GRADIENT_HEADROOM_BITS : OTHER_HEADROOM_BITS;
    return load.addends > MANY_ADDENDS ? MANY_ADDENDS_HEADROOM_BITS : NARROW_HEADROOM_BITS;
}

int el_grid_scale(el_grid grid, el_grid_load load)
{
    return addend_bits(grid, load) - ceil_log2(load.weight) - exponent_above(grid.envelope) -
           headroom_bits(grid, load);
}

bool el_grid_holds(el_grid grid, el_grid_load load, uint64_t peak)
{
    if (peak == 0) return true;
    int bits = exponent_above(level_of(peak)) + ceil_log2(load.weight) + el_grid_scale(grid, load);
    int slack = grid.narrow ? NARROW_SLACK_BITS : WIDE_SLACK_BITS;
    return bits <= wide_addend_bits(load) && bits >= addend_bits(grid, load) - slack;
}

bool el_grid_fits_32_bits(el_grid grid, el_grid_load load, uint64_t peak)
{
    float magnitude;
    memcpy(&magnitude, &(uint32_t){(uint32_t)peak}, sizeof magnitude);
    double addend = ldexp((double)magnitude * (double)load.weight, el_grid_scale(grid, load));
    return (double)load.addends * (addend + 0.5) < 0x1p31;
}

el_grid el_grid_around(uint64_t peak)
{
    return (el_grid){.envelope = level_of(peak), .has_history = true};
}

/* It follows a small rise at once, so that few sums are sent twice. Of a spike it follows only
 * half, and it comes down by a quarter of the gap, so that the next steps keep their precision. */
el_grid el_grid_follow(el_grid grid, uint64_t peak)
{
    if (peak == 0) return grid;
    if (!grid.has_history) return el_grid_around(peak);
    int gap = level_of(peak) - grid.envelope;
    if (gap >= 0)
        grid.envelope += EL_MAX(EL_MIN(gap, NARROW_HEADROOM_BITS * QUARTERS), gap / 2);
    else
        grid.envelope += EL_MIN(-1, gap / 4);
    return grid;
}

double el_grid_small_limit(el_grid grid, el_grid_load load)
{
    grid.narrow = true;
    return ldexp(SMALL_GRID_STEPS * sqrt((double)load.addends), -el_grid_scale(grid, load));
}

el_grid el_grid_review(el_grid grid, el_value_counts counts, size_t count, bool afresh)
{
    bool has_zeros = (count - counts.nonzero) * VALUES_FOR_A_ZERO > count;
    if (has_zeros && !grid.narrow && !afresh) return grid;
    uint64_t harmless = (grid.narrow ? 2 : 1) * counts.nonzero / VALUES_FOR_A_SMALL_ONE;
    grid.narrow = counts.nonzero * VALUES_FOR_A_NONZERO_ONE >= count && counts.small <= harmless;
    return grid;
}

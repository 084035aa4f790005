#include "trainer/core/state/census.h"

#include "common/base/error.h"

bool el_holding_equal(el_holding a, el_holding b)
{
    return a.held == b.held && a.checksum == b.checksum;
}

/* Boyer and Moore's vote: if any checksum has a majority among those holders, it is this one. */
static el_holding find_candidate(const el_holding *ranks, size_t world, uint64_t held)
{
    el_holding candidate = {0};
    size_t lead = 0;
    for (size_t i = 0; i < world; i++) {
        if (ranks[i].held != held) continue;
        if (lead == 0) candidate = ranks[i];
        lead = el_holding_equal(ranks[i], candidate) ? lead + 1 : lead - 1;
    }
    return candidate;
}

el_census el_census_take(const el_holding *ranks, size_t world)
{
    uint64_t newest = 0;
    for (size_t i = 0; i < world; i++)
        newest = EL_MAX(newest, ranks[i].held);
    if (newest == 0) return (el_census){0};

    el_census census = {.best = find_candidate(ranks, world, newest)};
    size_t holders = 0;
    size_t agreeing = 0;
    for (size_t i = 0; i < world; i++) {
        holders += ranks[i].held == newest;
        if (el_holding_equal(ranks[i], census.best) && agreeing++ == 0) census.source = i;
    }
    if (2 * agreeing <= holders) return (el_census){.disputed = true};
    census.level = agreeing == world;
    return census;
}

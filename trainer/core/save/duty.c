#include "trainer/core/save/duty.h"

#include "common/base/text.h"

static bool leads_node(const el_generation *generation, size_t rank)
{
    return rank == 0 || !el_same(generation->seats[rank].node, generation->seats[rank - 1].node);
}

el_shard_duty el_shard_duty_of(const el_generation *generation, size_t rank, size_t replicas)
{
    size_t world = generation->world;
    EL_ASSERT(rank < world);
    if (replicas == 0)
        return (el_shard_duty){.shards = world,
                               .stores = 1,
                               .rank = rank,
                               .publishes = rank == 0,
                               .written = {rank, 1},
                               .kept = {0, world},
                               .own = {0, world}};
    size_t begin = rank;
    size_t end = rank + 1;
    while (!leads_node(generation, begin))
        begin--;
    while (end < world && !leads_node(generation, end))
        end++;
    /* The node keeps the shards of its own ranks and of the nodes before it. */
    size_t kept = 0;
    for (size_t nodes = 0; nodes < replicas && kept < world;)
        nodes += leads_node(generation, (end + world - ++kept) % world);
    size_t first = end + world - kept;
    size_t workers = end - begin;
    EL_ASSERT(workers > 0 && world > 0);
    size_t from = kept * (rank - begin) / workers;
    size_t to = kept * (rank - begin + 1) / workers;
    return (el_shard_duty){.shards = world,
                           .stores = el_generation_nodes(generation),
                           .rank = rank,
                           .publishes = rank == begin,
                           .written = {(first + from) % world, to - from},
                           .kept = {first % world, kept},
                           .own = {begin, workers}};
}

bool el_shard_duty_covers(const el_shard_duty *duty, el_shard_range range, size_t shard)
{
    return (shard + duty->shards - range.first) % duty->shards < range.count;
}

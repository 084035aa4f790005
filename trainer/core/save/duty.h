/* Which rank writes which shards, and who publishes. Pure.
 *
 * A save has one shard for each rank. Without replicas the nodes share one store: rank `r` writes
 * shard `r`, and rank 0 publishes. With replicas each node has a store, where its first rank
 * publishes, and shard `r` is kept by the node of rank `r` and by the nodes that follow it. Every
 * rank holds the whole state, so no shard travels during a save. */
#ifndef EL_CORE_SAVE_DUTY_H
#define EL_CORE_SAVE_DUTY_H

#include "common/protocol/generation.h"

/* `count` shards from `first` on, wrapping round after the last. */
typedef struct {
    size_t first, count;
} el_shard_range;

typedef struct {
    size_t shards, stores;
    size_t rank;
    bool publishes;         /* and prunes; it also reads its store for a restore */
    el_shard_range written; /* by this rank */
    el_shard_range kept;    /* by its store */
    el_shard_range own;     /* those of which its store has the first copy */
} el_shard_duty;

el_shard_duty el_shard_duty_of(const el_generation *generation, size_t rank, size_t replicas);
bool el_shard_duty_covers(const el_shard_duty *duty, el_shard_range range, size_t shard);

#endif

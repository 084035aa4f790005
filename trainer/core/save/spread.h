/* Checkpoints on nodes that may share no disk.
 *
 * With replicas, shard `r` is kept by the node of rank `r` and by the nodes that follow it. Every
 * rank holds the whole state, so no shard travels during a save. The group takes a save through two
 * gates: all shards are durable, and then all nodes have published. Only then does it count.
 *
 * Every rank of the group calls the functions that take a job. */
#ifndef EL_CORE_SAVE_SPREAD_H
#define EL_CORE_SAVE_SPREAD_H

#include "common/base/files.h"
#include "common/protocol/generation.h"
#include "elastic.h"
#include "storage/manifest.h"

/* spread.c */
/* Whether this is its node's first rank, which reads and prunes the node's folder. */
bool el_spread_leads_node(const el_generation *generation, size_t rank);
/* The rank writes *count shards from *first on, wrapping round after the last. */
void el_spread_place(const el_generation *generation, size_t rank, size_t replicas, size_t *first,
                     size_t *count);
/* When no rank is writing: lets the save through its gate. *stuck means that this rank is at
 * one, and will never pass because another writer has dropped out. */
el_status el_spread_advance(elastic_job *job, bool *stuck, el_error *err);

/* shared_disk.c */
/* Without replicas: EL_INVALID on a rank that is new to the run and does not see its folder. */
el_status el_shared_disk_check(elastic_job *job, el_error *err);

/* collect.c */
/* Zero is "nothing found". All but `bytes` is the same on every rank. */
typedef struct {
    bool found;
    el_manifest manifest; /* of the one found, or else the newest that more nodes may complete */
    el_path path;
    uint8_t *bytes;                     /* on rank 0 */
    char missing[EL_MESSAGE_BYTES / 2]; /* a line for each checkpoint that was passed over */
} el_collection;

/* Brings rank 0 the newest checkpoint of at least `min_step` that the nodes can complete. */
el_status el_collect(elastic_job *job, uint64_t min_step, el_collection *out, el_error *err);
void el_collection_deinit(el_collection *collection);

#endif

/* What one store holds of a checkpoint. With replicas that is only some of the shards, which users
 * know as a node's "part".
 *
 * No store gets a manifest until every shard is durable. So one manifest anywhere vouches for the
 * shards in the other stores, even those that were stopped before they published. */
#ifndef EL_STORAGE_LOCAL_SHARDS_H
#define EL_STORAGE_LOCAL_SHARDS_H

#include "storage/manifest.h"

typedef struct {
    const el_store *store;
    el_checkpoint_name name;
    el_manifest manifest; /* empty unless it is sound */
} el_local_shards;

/* Succeeds if this store has not published the checkpoint. Otherwise it fails as el_manifest_get
 * does, but the shards may still be used. el_local_shards_close must follow in any case. */
el_status el_local_shards_open(el_local_shards *local, const el_store *store,
                               const el_checkpoint_name *name, el_error *err);
void el_local_shards_close(el_local_shards *local);

/* In these three, `whole` is the checkpoint's manifest from any store. */
/* Whether this store has the shard, or ought to. */
bool el_local_shards_offer(const el_local_shards *local, const el_manifest *whole, size_t index);
/* The record that this store's copy must match. Copies have equal values, but LMDB does not promise
 * equal files. */
const el_shard_info *el_local_shards_record(const el_local_shards *local, const el_manifest *whole,
                                            size_t index);
/* As el_shard_get. */
el_status el_local_shards_get(const el_local_shards *local, const el_manifest *whole, size_t index,
                              uint8_t *state, el_error *err);

/* A list of shards for a message, such as "0, 3, 4". Zero is an empty one. */
typedef struct {
    char text[160];
    size_t count;
} el_shard_list;

void el_shard_list_add(el_shard_list *list, size_t index);

/* Whether the store lacks this shard by design. */
bool el_shard_is_remote(const el_store *store, const char *checkpoint, const el_manifest *manifest,
                        size_t index);
/* All such shards: none for a whole checkpoint. */
el_shard_list el_remote_shards(const el_store *store, const char *checkpoint,
                               const el_manifest *manifest);
/* Whether the checkpoint has a sound manifest, and some such shard. */
bool el_has_remote_shards(const el_store *store, const char *checkpoint);
/* EL_DAMAGED, with advice, if it has any. */
el_status el_refuse_remote_shards(const el_store *store, const char *checkpoint,
                                  const el_manifest *manifest, el_error *err);

#define EL_GATHER_ADVICE "`elastic-ckpt gather FOLDER... OUT` joins the nodes' work folders"

#endif

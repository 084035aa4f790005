/* One whole checkpoint in memory. A stored one stands alone, so it loads from anywhere and under
 * any name. */
#ifndef EL_STORAGE_CHECKPOINT_H
#define EL_STORAGE_CHECKPOINT_H

#include "storage/manifest.h"

/* Zero is an empty one. */
typedef struct {
    el_manifest manifest;
    uint8_t *bytes; /* the whole state, with zeros in the gaps */
} el_checkpoint;

void el_checkpoint_deinit(el_checkpoint *checkpoint);
/* Verifies and loads every file. Fails as el_manifest_get and el_shard_get do. */
el_status el_checkpoint_load(const el_store *store, const char *name, el_checkpoint *out,
                             el_error *err);
/* As el_shard_get, for one of the manifest's shards. */
el_status el_checkpoint_get_shard(const el_store *store, const char *name,
                                  const el_manifest *manifest, size_t index, uint8_t *state,
                                  el_error *err);
/* Empties the checkpoint into a snapshot. */
el_snapshot el_checkpoint_into_snapshot(el_checkpoint *checkpoint);

#endif

/* The folder in which a checkpoint is put together, by ranks that share nothing but the disk.
 *
 * It only ever moves forward: shards, each followed by its receipt; the manifest; no receipts; and
 * last the final name. Whoever creates the manifest takes those last steps. */
#ifndef EL_STORAGE_PARTIAL_H
#define EL_STORAGE_PARTIAL_H

#include "common/base/files.h"
#include "storage/manifest.h"

#define EL_PARTIAL_PREFIX ".partial-"

typedef struct {
    el_path folder;
    el_path final;
} el_partial;

/* Works out the paths for the checkpoint `final`, and touches nothing. */
el_status el_partial_init(el_partial *partial, const char *final, el_error *err);
/* Writes shard `index` of `count`, as el_shard_write does, and its receipt. A shard that has been
 * handed in already is left as it is. */
el_status el_partial_add_shard(const el_partial *partial, const el_layout *layout, size_t index,
                               size_t count, const uint8_t *share, const atomic_bool *cancelled,
                               el_error *err);
/* The same for a shard that several nodes keep. If some of them share this folder, the first to
 * claim it writes it, and for the others *out is left as it is. */
el_status el_partial_add_replica(const el_partial *partial, const el_shard *shard,
                                 const uint8_t *share, const atomic_bool *cancelled,
                                 el_shard_info *out, el_error *err);
/* Once every writer is done: puts this folder's own copies in manifest->shards, and marks the other
 * shards as being elsewhere. */
el_status el_partial_collect_replicas(const el_partial *partial, el_manifest *manifest,
                                      el_error *err);
/* Fills manifest->shards from the receipts; *all says whether every one is there. */
el_status el_partial_collect(const el_partial *partial, el_manifest *manifest, bool *all,
                             el_error *err);
/* Makes it a checkpoint. If another rank is doing so, or has, this does nothing and succeeds. */
el_status el_partial_publish(const el_partial *partial, const el_manifest *manifest, el_error *err);

#endif

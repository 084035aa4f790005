/* What one disk holds of a checkpoint whose shards are spread over several.
 *
 * No disk gets a manifest until every shard is durable. So one manifest anywhere vouches for the
 * shards in the others' folders, even those that were stopped before they took the final name. */
#ifndef EL_STORAGE_PART_H
#define EL_STORAGE_PART_H

#include "common/base/files.h"
#include "storage/manifest.h"

typedef struct {
    el_path folder;
    el_manifest manifest; /* empty unless it is sound */
} el_part;

/* Looks at the checkpoint `path`, or at its partial folder if there is only that. Succeeds if there
 * is neither. Otherwise it fails as el_manifest_read does, but the shards may still be used.
 * el_part_close must follow in any case. */
el_status el_part_open(el_part *part, const char *path, el_error *err);
void el_part_close(el_part *part);

/* In these three, `whole` is the manifest of any part of the same checkpoint. */
/* Whether the part has this shard, or ought to. */
bool el_part_offers(const el_part *part, const el_manifest *whole, size_t index);
/* The record that this part's copy must match. Copies have equal values, but LMDB does not promise
 * equal files. */
const el_shard_info *el_part_record(const el_part *part, const el_manifest *whole, size_t index);
/* Checks the copy, and then does as el_shard_read. */
el_status el_part_read(const el_part *part, const el_manifest *whole, size_t index, uint8_t *state,
                       el_error *err);

/* A list of shards for a message, such as "0, 3, 4". Zero is an empty one. */
typedef struct {
    char text[160];
    size_t count;
} el_shard_list;

void el_shard_list_add(el_shard_list *list, size_t index);

/* Whether the folder lacks this shard by design. */
bool el_part_lacks(const char *folder, const el_manifest *manifest, size_t index);
/* All such shards: none for a whole checkpoint. */
el_shard_list el_part_lacking(const char *folder, const el_manifest *manifest);
/* Whether the folder has a sound manifest, and lacks some shard by design. */
bool el_is_part(const char *folder);

#define EL_GATHER_ADVICE "`elastic-ckpt gather FOLDER... OUT` joins the nodes' work folders"

#endif

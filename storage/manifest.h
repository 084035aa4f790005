/* manifest.json: the file that makes a folder of shards a checkpoint. It ends in a checksum of its
 * own bytes, and nothing in it is believed without a check. */
#ifndef EL_STORAGE_MANIFEST_H
#define EL_STORAGE_MANIFEST_H

#include "storage/shard.h"

/* Zero is an empty one. */
typedef struct {
    uint64_t step;
    double time; /* Unix seconds */
    json_t *run;
    el_layout layout;
    el_shard_info *shards;
    size_t shard_count;
} el_manifest;

void el_manifest_deinit(el_manifest *manifest);
/* Every field but the checksum; NULL if out of memory. */
json_t *el_manifest_to_json(const el_manifest *manifest);
/* The text of the file. Free it. */
el_status el_manifest_encode(const el_manifest *manifest, char **out, el_error *err);
/* EL_INVALID unless a manifest of this layout and run would fit, also with the shards of the
 * largest world and with the scores of evaluations to come. */
el_status el_manifest_check_room(const el_layout *layout, json_t *run, el_error *err);
/* The reverse of el_manifest_encode, failing as el_manifest_get does. */
el_status el_manifest_decode(const char *text, el_manifest *out, el_error *err);

/* EL_DAMAGED if it is missing or unsound, and EL_INVALID if a later release wrote it. */
el_status el_manifest_get(const el_store *store, const char *checkpoint, el_manifest *out,
                          el_error *err);
/* The same for a checkpoint's folder, under any name. */
el_status el_manifest_read(const char *folder, el_manifest *out, el_error *err);
/* Commits the checkpoint. */
el_status el_manifest_publish(const el_store *store, const char *checkpoint,
                              const el_manifest *manifest, el_error *err);

#endif

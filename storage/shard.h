/* Shards in a store, and the records by which a manifest vouches for them. */
#ifndef EL_STORAGE_SHARD_H
#define EL_STORAGE_SHARD_H

#include "storage/shard_file.h"

enum { EL_SHARD_LIMIT = 99999 };

/* A shard's record. */
typedef struct {
    char file[32];
    uint64_t bytes;
    el_digest hash;
    bool elsewhere; /* other nodes keep it, and this store need not */
} el_shard_info;

/* A record with only the file's name. */
el_shard_info el_shard_named(size_t index, size_t count);

/* Makes the shard durable, reading as el_shard_file_write does. */
el_status el_shard_put(const el_store *store, const char *checkpoint, const el_shard *shard,
                       el_byte_source source, const atomic_bool *cancelled, el_shard_info *out,
                       el_error *err);
/* Fills in a named record from what the store has. */
el_status el_shard_measure(const el_store *store, const char *checkpoint, el_shard_info *info,
                           el_error *err);
/* EL_DAMAGED unless the store has the shard, with the recorded length. */
el_status el_shard_check_length(const el_store *store, const char *checkpoint,
                                const el_shard_info *info, el_error *err);
/* EL_DAMAGED unless it has the recorded length and hash; then does as el_shard_file_read. */
el_status el_shard_get(const el_store *store, const char *checkpoint, const el_shard *shard,
                       const el_shard_info *info, uint8_t *state, el_error *err);

/* NULL if out of memory. */
json_t *el_shard_info_to_json(const el_shard_info *info);
/* False unless `record` describes shard `index` of `count`. */
bool el_shard_info_from_json(const json_t *record, size_t index, size_t count, el_shard_info *out);

#endif

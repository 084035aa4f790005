/* One share of a state as a write-once LMDB file.
 *
 * LMDB has no checksums and crashes on a damaged file, so a shard's length and hash are kept
 * outside it, and el_shard_check must pass before el_shard_read opens it. */
#ifndef EL_STORAGE_SHARD_H
#define EL_STORAGE_SHARD_H

#include <stdatomic.h>

#include "storage/layout.h"

enum { EL_SHARD_LIMIT = 99999 };

/* What a receipt or a manifest records of a shard. */
typedef struct {
    char file[32];
    uint64_t bytes;
    el_digest hash;
    bool elsewhere; /* other nodes keep it, and this folder need not */
} el_shard_info;

/* A record with only the file's name. */
el_shard_info el_shard_named(size_t index, size_t count);

/* Shard `index` of the `count` in `folder`, which together hold `layout`. */
typedef struct {
    const char *folder;
    const el_layout *layout;
    size_t index;
    size_t count;
} el_shard;

/* EL_INVALID unless the LMDB that this process has loaded reads and writes our shards' format. */
el_status el_shard_check_library(el_error *err);

/* Writes the shard's el_layout_share, which starts at `share`, to the disk. Fails soon after
 * *cancelled is set. A failure leaves no file. */
el_status el_shard_write(const el_shard *shard, const uint8_t *share, const atomic_bool *cancelled,
                         el_shard_info *out, el_error *err);
/* EL_DAMAGED unless the file has the recorded length and hash. */
el_status el_shard_check(const char *folder, const el_shard_info *info, el_error *err);
/* Copies the share to its place in the whole `state`. Given NULL, only sees that it is all there.
 * EL_INVALID if LMDB refuses the file: as its hash is right, another version of LMDB wrote it. */
el_status el_shard_read(const el_shard *shard, uint8_t *state, el_error *err);

/* NULL if out of memory. */
json_t *el_shard_info_to_json(const el_shard_info *info);
/* False unless `record` describes shard `index` of `count`. */
bool el_shard_info_from_json(const json_t *record, size_t index, size_t count, el_shard_info *out);

/* The length of a file that a checkpoint must have: EL_DAMAGED if it is missing or no plain file,
 * and EL_IO if that cannot be told. */
el_status el_stored_length(const char *path, uint64_t *out, el_error *err);

#endif

/* A shard's format: one range of a state's bytes as a write-once LMDB file. */
#ifndef EL_STORAGE_SHARD_FILE_H
#define EL_STORAGE_SHARD_FILE_H

#include "storage/layout.h"
#include "storage/store/store.h"

/* Shard `index` of the `count` that together hold `layout`. Its range is el_layout_share. */
typedef struct {
    const el_layout *layout;
    size_t index;
    size_t count;
} el_shard;

/* EL_INVALID unless the LMDB that this process has loaded reads and writes our shards' format. */
el_status el_shard_check_library(el_error *err);

/* Reads each byte of the tensors in the shard's range once, a mebibyte at a time. Fails soon after
 * *cancelled is set. */
el_status el_shard_file_write(const el_local_file *file, const el_shard *shard,
                              el_byte_source source, const atomic_bool *cancelled, el_error *err);
/* `cancelled` may be NULL. */
el_status el_shard_file_hash(const el_local_file *file, const atomic_bool *cancelled,
                             uint64_t *out_bytes, el_digest *out_hash, el_error *err);
/* Copies the range to its place in the whole `state`. Given NULL, only sees that it is all there.
 * LMDB has no checksums and crashes on a damaged file, so check the hash first. If LMDB then
 * refuses the file, another version of it wrote that: EL_INVALID. */
el_status el_shard_file_read(const el_local_file *file, const el_shard *shard, uint8_t *state,
                             el_error *err);

#endif

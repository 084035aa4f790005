/* What one rank asks of the store for one save. These calls block, so only the saver's thread makes
 * them. */
#ifndef EL_CORE_SAVE_WRITING_H
#define EL_CORE_SAVE_WRITING_H

#include "storage/manifest.h"
#include "trainer/core/save/roll_call.h"

/* Zero is an empty one. */
typedef struct {
    el_checkpoint_name name;
    uint64_t order;
    el_shard_duty duty;
    el_manifest manifest;     /* its shards are filled in as it is published */
    el_shard_record *records; /* of every shard */
    el_byte_source source;    /* of this rank's shards */
} el_writing;

/* Makes room for the records; the manifest's layout and run, and `source`, are left to the caller.
 * el_writing_deinit must follow even if this fails. */
el_status el_writing_init(el_writing *writing, uint64_t order, el_token token,
                          const el_shard_duty *duty, el_error *err);
void el_writing_deinit(el_writing *writing);
/* The range of the state that is the `nth` of this rank's shards; returns that shard's index. */
size_t el_writing_range(const el_writing *writing, size_t nth, size_t *begin, size_t *end);
/* Of this rank's shards, not counting the gaps between tensors. */
size_t el_writing_payload_bytes(const el_writing *writing);

/* Makes this rank's shards durable, and fills in their records. */
el_status el_writing_put(el_writing *writing, const el_store *store, const atomic_bool *cancelled,
                         el_error *err);
/* Given all records. Refuses unless the store has every shard that it is to keep. */
el_status el_writing_publish(el_writing *writing, const el_store *store, el_error *err);

/* Whether the object is missing, after it has been given a moment to appear. Only for one that
 * another node is known to have put: some shared file systems show it late. */
bool el_stays_missing(const el_store *store, const char *checkpoint, const char *file);

enum { EL_APPEAR_PATIENCE_MS = 2000 };

#endif

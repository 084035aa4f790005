/* A manifest is written once, and may be older than the news that a faulty device has had a share
 * in its steps. That news is left beside it, in EL_DOUBT_NOTE_FILE: the first such step. */
#ifndef EL_STORAGE_DOUBT_NOTE_H
#define EL_STORAGE_DOUBT_NOTE_H

#include "storage/manifest.h"

/* Durably, in every checkpoint of step `from` or later, published or not, but for those that come
 * after more than `rollbacks`. A note of an earlier step stays. */
el_status el_doubt_note_put(const el_store *store, uint64_t rollbacks, uint64_t from,
                            el_error *err);
/* *out_from is 0 if that checkpoint has no note. */
el_status el_doubt_note_get(const el_store *store, const char *checkpoint, uint64_t *out_from,
                            el_error *err);
/* Makes the manifest's run say what a note of `from` does, unless that is 0. */
el_status el_doubt_note_apply(el_manifest *manifest, uint64_t from, el_error *err);

#endif

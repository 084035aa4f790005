/* Removing old checkpoints. */
#ifndef EL_STORAGE_PRUNE_H
#define EL_STORAGE_PRUNE_H

#include "storage/store/store.h"

/* Given a checkpoint that has just been published, keeps it and the `keep` - 1 undamaged ones
 * before it (all, if `keep` is 0), and removes older ones and the unpublished ones up to its step.
 * Never touches a later step. With `spare_best`, the best checkpoint stays however old it is. */
el_status el_prune(const el_store *store, const char *published, size_t keep, bool spare_best,
                   el_error *err);

#endif

/* Removing old checkpoints. */
#ifndef EL_STORAGE_PRUNE_H
#define EL_STORAGE_PRUNE_H

#include "storage/store/store.h"

typedef struct {
    size_t keep; /* the newest undamaged ones; 0 for all */
    /* However old they are, these stay too: */
    bool spare_best;
    uint64_t trusted_steps[3]; /* for each but 0, the newest one that is not beyond it */
} el_prune_rules;

/* Given a checkpoint that has just been published, removes the older ones that the rules do not
 * keep, and the unpublished ones up to its step. Never touches a later one, or one set aside. */
el_status el_prune(const el_store *store, const char *published, el_prune_rules rules,
                   el_error *err);

#endif

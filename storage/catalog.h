/* The published checkpoints of a store, newest first, and what their manifests say of them. */
#ifndef EL_STORAGE_CATALOG_H
#define EL_STORAGE_CATALOG_H

#include "storage/manifest.h"

#define EL_CHECKPOINTS_FOLDER "checkpoints"

/* Each further listing means that a whole checkpoint was saved and pruned while a reader read. */
enum { EL_LISTING_LIMIT = 100 };
enum { EL_TIE_BREAKS = 6 };

typedef struct {
    el_checkpoint_name name;
    uint64_t step;
    bool damaged;      /* an earlier load found it so, and left a note in it */
    int64_t tie_break; /* orders checkpoints of one step */
    uint64_t order;    /* as in el_order_of */
    bool doubted;      /* it has a note, as in doubt_note.h */
} el_catalog_entry;

/* Zero is an empty one. */
typedef struct {
    el_catalog_entry *entries;
    size_t count;
    size_t set_aside; /* not listed, since the run has gone back to before them */
} el_catalog;

/* The store of a run. */
el_status el_work_dir_store(const char *work_dir, el_store *out, el_error *err);

/* Goes by names, and reads no manifest except to order two checkpoints of one step. After a
 * rollback it reads the newest, to see what is set aside. */
el_status el_catalog_list(const el_store *store, el_catalog *out, el_error *err);
/* The same from a listing that is at hand. */
el_status el_catalog_from_listing(const el_store *store, const el_store_listing *listing,
                                  el_catalog *out, el_error *err);
void el_catalog_deinit(el_catalog *catalog);
/* NULL if it is not listed. */
const el_catalog_entry *el_catalog_find(const el_catalog *catalog, const char *name);
/* Takes an entry off the list, if it is there. */
void el_catalog_drop(el_catalog *catalog, const char *name);
/* The newest checkpoint that is not known to be damaged. Its step is 0 if there is none, or if the
 * store cannot be listed; loading or saving will then say why. */
el_catalog_entry el_catalog_newest(const el_store *store);

/* EL_DAMAGED unless the manifest has the step by which its checkpoint is listed. */
el_status el_catalog_check_name(const el_store *store, const el_catalog_entry *entry,
                                const el_manifest *manifest, el_error *err);
/* Below EL_TIE_BREAKS. Of one step, a checkpoint is newer if it has been evaluated, and then if the
 * program has ended the job there. One from a later release is the newest, so that no load passes
 * over it, and one that cannot be read the oldest. */
int64_t el_catalog_tie_break(const el_store *store, const char *name);
/* The newest checkpoint whose manifest is sound, silently passing over others and reading no shard.
 * *out stays empty if there is none. EL_INVALID if a later release wrote it. */
el_status el_catalog_peek(const el_store *store, el_manifest *out, el_checkpoint_name *out_name,
                          el_error *err);
/* Leaves a note of `damage` in the checkpoint, or removes the note if that is NULL. Notes only save
 * work, so a failure is not reported. */
void el_catalog_note_damage(const el_store *store, const char *name, const char *damage);

/* Nothing marks the best checkpoint but its own manifest, so there is no link or second copy for a
 * crash to leave wrong. A later best has a better score, so the newest one wins. */
/* The step of the run's best evaluation, as this checkpoint knows it; -1 if it knows none. */
int64_t el_catalog_best_step(const el_store *store, const el_catalog_entry *entry);
/* Whether it was the best of its run when it was saved. */
bool el_catalog_was_best(const el_store *store, const el_catalog_entry *entry);
/* The newest such entry from `first` on that is not known to be damaged, or NULL. */
const el_catalog_entry *el_catalog_best(const el_store *store, const el_catalog *catalog,
                                        size_t first);

#endif

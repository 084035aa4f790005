/* The checkpoints of a work folder: finding them, loading the newest good one, and pruning.
 *
 * A checkpoint is written in WORK_DIR/checkpoints/.partial-NAME and renamed to NAME when it is
 * whole, where NAME is step-<step>-<generation token>. So a folder under such a name that fails
 * its checks is damaged, never merely unfinished. */
#ifndef EL_STORAGE_CATALOG_H
#define EL_STORAGE_CATALOG_H

#include "common/base/files.h"
#include "common/base/random.h"
#include "storage/checkpoint.h"
#include "storage/layout.h"

#define EL_CHECKPOINTS_FOLDER "checkpoints"

typedef struct {
    char name[64];
    uint64_t step;
    bool damaged;      /* an earlier load found it so, and left a note in it */
    int64_t tie_break; /* private: orders checkpoints of one step */
} el_catalog_entry;

typedef struct {
    el_catalog_entry *entries; /* newest first */
    size_t count;
} el_catalog;

/* Lists by name, and opens no file except to order two checkpoints of one step (the one that has
 * been evaluated is the newer). A missing folder gives an empty list. */
el_status el_catalog_list(const char *work_dir, el_catalog *out, el_error *err);
/* The same, given the folder that holds the checkpoints. */
el_status el_catalog_list_folder(const char *folder, el_catalog *out, el_error *err);
void el_catalog_deinit(el_catalog *catalog);
/* Takes an entry off the list, if it is there. */
void el_catalog_drop(el_catalog *catalog, const char *name);
el_status el_catalog_path(el_path *out, const char *work_dir, const char *name, el_error *err);
/* The path that a save of this step in this generation will have. */
el_status el_catalog_new_path(el_path *out, const char *work_dir, uint64_t step, el_token token,
                              el_error *err);

/* Whether a listed checkpoint has been pruned since, which explains any failure to read it. */
bool el_catalog_is_gone(const char *path);
/* EL_DAMAGED unless the checkpoint at `path` holds the step by which it is listed. */
el_status el_catalog_check_name(const el_catalog_entry *entry, const char *path,
                                const el_manifest *manifest, el_error *err);

/* The "run" object of the newest checkpoint whose manifest is sound, silently passing over others
 * and reading no shard; NULL if there is none. EL_INVALID if a later release wrote it. */
el_status el_catalog_peek(const char *work_dir, json_t **out_run, el_path *out_path, el_error *err);

/* Verifies and loads the newest good checkpoint whose step is at least `min_step`; *found says
 * whether there was one. Each damaged one draws a warning that names the file, and a note. One
 * node's part of a checkpoint draws only the warning.
 *
 * With a `min_step` of 0 the caller has nothing else to go on: checkpoints with a note are tried
 * again (and lose it if they load), and if all are damaged the result is EL_DAMAGED. Otherwise
 * those with a note are passed over unread. One from a later release is always EL_INVALID. */
el_status el_catalog_load(const char *work_dir, uint64_t min_step, el_snapshot *out,
                          el_path *out_path, bool *found, el_error *err);

/* Loads what a user named: a work folder (its newest good checkpoint), its checkpoints folder, or
 * one checkpoint. Writes nothing there, and copes with a run that prunes meanwhile. */
el_status el_catalog_load_source(const char *source, el_snapshot *out, el_path *out_path,
                                 el_error *err);

/* The same, keeping the whole manifest. */
el_status el_catalog_open_source(const char *source, el_checkpoint *out, el_path *out_path,
                                 el_error *err);
/* The path of a work folder's checkpoint of this step; else EL_INVALID, with the steps it has. */
el_status el_catalog_find_step(const char *source, uint64_t step, el_path *out, el_error *err);
/* The path of a work folder's best checkpoint: the newest one that was the best of its run when it
 * was saved. Warns if the run has had a better score; EL_INVALID if there is no such checkpoint. */
el_status el_catalog_find_best(const char *source, el_path *out, el_error *err);
/* Whether this checkpoint in `folder` was the best of its run when it was saved. */
bool el_catalog_was_best(const char *folder, const el_catalog_entry *entry);
/* The newest such entry from `first` on that is not known to be damaged, or NULL. */
const el_catalog_entry *el_catalog_best(const char *folder, const el_catalog *catalog,
                                        size_t first);
/* The folder that a source stands for: one checkpoint if *single, or else one that holds them. */
el_status el_catalog_locate(const char *source, el_path *out, bool *single, el_error *err);

/* Given a checkpoint that has just become complete, keeps it and the `keep` - 1 undamaged ones
 * before it (all, if `keep` is 0), and removes older ones and the leftovers of saves up to its
 * step. Never touches a later step, or a folder whose name is not ours. With `spare_best`, the best
 * checkpoint stays however old it is. */
el_status el_catalog_prune(const char *work_dir, const char *complete_path, size_t keep,
                           bool spare_best, el_error *err);
/* Removes the partial folder of a save that has been given up. `path` is from el_catalog_new_path.
 */
el_status el_catalog_abandon(const char *path, el_error *err);

#endif

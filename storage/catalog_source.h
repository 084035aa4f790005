/* Checkpoints that a user names as a source: a work folder, its checkpoints folder, or one
 * checkpoint. Nothing is written there, and a run may be pruning it meanwhile. */
#ifndef EL_STORAGE_CATALOG_SOURCE_H
#define EL_STORAGE_CATALOG_SOURCE_H

#include "storage/catalog.h"
#include "storage/checkpoint.h"

/* The store that a source stands for. If *single, that is one checkpoint, whose name is "". */
el_status el_catalog_locate(const char *source, el_store *out, bool *single, el_error *err);

/* Verifies and loads the checkpoint, or of several the newest good one. Each damaged one draws a
 * warning that names the file, and if all are, the result is EL_DAMAGED. One from a later release
 * is always EL_INVALID. */
el_status el_catalog_open_source(const char *source, el_checkpoint *out, el_path *out_path,
                                 el_error *err);
/* The same, keeping only the state. */
el_status el_catalog_load_source(const char *source, el_snapshot *out, el_path *out_path,
                                 el_error *err);

/* The path of a work folder's checkpoint of this step; else EL_INVALID, with the steps it has. */
el_status el_catalog_find_step(const char *source, uint64_t step, el_path *out, el_error *err);
/* The path of a work folder's best checkpoint. Warns if the run has had a better score; EL_INVALID
 * if there is no such checkpoint. */
el_status el_catalog_find_best(const char *source, el_path *out, el_error *err);

/* EL_DAMAGED, saying why none of a store's checkpoints loads. */
el_status el_catalog_refuse_all(const el_store *store, bool any_remote_shards, el_error *err);

#endif

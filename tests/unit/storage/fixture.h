/* A made-up training state, and ways to save and to spoil it. */
#ifndef EL_TESTS_STORAGE_FIXTURE_H
#define EL_TESTS_STORAGE_FIXTURE_H

#include "support.h"

#include "storage/catalog_source.h"
#include "storage/store/folder.h"
#include "trainer/core/save/load.h"

/* Tensors of several types and roles, with gaps, a scalar and an empty one. "fc.weight" has
 * `weight_count` elements. The values depend on the step. */
el_snapshot make_state(uint64_t step, uint64_t weight_count);
void assert_same_state(const el_snapshot *actual, const el_snapshot *expected);

el_store store_of(const char *work_dir);
/* Saves it in so many shards, and gives the checkpoint's path. */
el_path save_state(const char *work_dir, const el_snapshot *state, el_token token, size_t shards);
/* Saves a small state of this step in two shards. */
el_path save_step(const char *work_dir, uint64_t step);
/* As a lone worker does that has nothing else to go on. el_loaded_deinit must follow. */
el_status load_newest(const char *work_dir, uint64_t min_step, el_loaded *out, el_error *err);

el_path path_in(const char *folder, const char *name);
bool has_file(const char *folder, const char *name);
size_t count_files(const char *folder);
char *read_text(const char *path);
void flip_bit(const char *folder, const char *name, size_t bit);
/* Replaces the first `from` in the manifest, and makes its checksum right again. */
void edit_manifest(const char *folder, const char *from, const char *to);
void mark_as_later_release(const char *folder);

#endif

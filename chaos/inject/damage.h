/* Damages checkpoints on disk, as a failing drive would. */
#ifndef EL_CHAOS_INJECT_DAMAGE_H
#define EL_CHAOS_INJECT_DAMAGE_H

#include "common/base/files.h"

/* Whether the work folder has a good checkpoint to fall back on, besides its newest. */
bool el_damage_is_survivable(const char *work_dir);
/* Changes a byte in a shard of each checkpoint of the newest step. Nothing may be saving.
 * Gives the last of them by name. */
el_status el_damage_newest(const char *work_dir, el_path *out, el_error *err);
/* Whether a worker has marked that checkpoint as damaged. */
bool el_damage_was_found(const char *work_dir, const el_path *checkpoint);

#endif

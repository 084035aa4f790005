/* What outlasts the rotation of an events file, in a file beside it: every event but the steps, and
 * a line for each run of those. It is only ever replaced as a whole. */
#ifndef EL_COMMON_WORKDIR_EVENT_HISTORY_H
#define EL_COMMON_WORKDIR_EVENT_HISTORY_H

#include "common/base/error.h"

#define EL_HISTORY_SUFFIX ".history"

/* Beyond this, the oldest lines go. */
enum { EL_HISTORY_LIMIT_BYTES = 16 << 20 };

/* Adds the events file at `path` to its history. Doing so twice adds nothing twice. */
el_status el_event_history_extend(const char *path, el_error *err);

#endif

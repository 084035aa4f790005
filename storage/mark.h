/* An empty file under a fresh name, by which processes tell whether they see one work folder. */
#ifndef EL_STORAGE_MARK_H
#define EL_STORAGE_MARK_H

#include <stdbool.h>

#include "common/base/random.h"

/* The mark's name, or 0 if it cannot be made. */
el_token el_mark_leave(const char *work_dir);
/* False if it is there, and also if the disk cannot tell. */
bool el_mark_is_absent(const char *work_dir, el_token mark);
/* Whether it was still there. */
bool el_mark_remove(const char *work_dir, el_token mark);

#endif

/* Feeds a node's events file into a history as the file grows. */
#ifndef EL_CHAOS_TRACE_EVENT_TAIL_H
#define EL_CHAOS_TRACE_EVENT_TAIL_H

#include "chaos/trace/trace.h"
#include "common/base/channel.h"

/* Start with {.fd = -1}. */
typedef struct {
    int fd;
    el_lines lines;
} el_follower;

void el_follower_deinit(el_follower *follower);
/* Adds the whole lines that are new since the last call. The file need not exist yet. */
el_status el_follower_read(el_follower *follower, const char *work_dir, el_history *history,
                           size_t node, el_error *err);

#endif

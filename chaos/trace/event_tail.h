/* Feeds a node's events file into a trace as the file grows. */
#ifndef EL_CHAOS_TRACE_EVENT_TAIL_H
#define EL_CHAOS_TRACE_EVENT_TAIL_H

#include "chaos/trace/trace.h"
#include "common/base/channel.h"

/* Start with {.fd = -1}. */
typedef struct {
    int fd;
    el_lines lines;
} el_event_tail;

void el_event_tail_deinit(el_event_tail *tail);
/* Adds the whole lines that are new since the last call. The file need not exist yet. */
el_status el_event_tail_read(el_event_tail *tail, const char *work_dir, el_trace *trace,
                             size_t node, el_error *err);

#endif

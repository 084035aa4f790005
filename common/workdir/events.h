/* A node's events file: WORK_DIR/events/NODE.jsonl, appended to as things happen, and
 * rotated. No call touches the file itself, or waits long for it. */
#ifndef EL_COMMON_WORKDIR_EVENTS_H
#define EL_COMMON_WORKDIR_EVENTS_H

#include <jansson.h>
#include <stdint.h>

#include "common/base/async_writer.h"
#include "common/base/files.h"

typedef struct {
    el_async_writer *writer; /* NULL until opened; events are then dropped */
    el_path name;            /* within the work folder */
} el_events;

el_status el_events_open(el_events *events, const char *work_dir, const char *node, el_error *err);
void el_events_close(el_events *events);
/* Adds the time to `event`, an object with an "event" field, writes it and releases it. A record
 * that cannot be written draws a warning but never stops training. */
void el_events_write(el_events *events, json_t *event);
/* Logs so many lines of some output as lost, if they are any. */
void el_events_output_lost(el_events *events, const char *output, uint64_t lines);
/* Does that for the console and for this file, as each write does too. */
void el_events_note_losses(el_events *events);

/* A node's last words, as an event and as a message. `already`: the job was complete before this
 * node came. `saved`: the state of `step` is in a checkpoint. `work_dir` is NULL for a
 * plain program, of whose checkpoints we know nothing. */
void el_events_finished(el_events *events, const char *work_dir, int64_t step, const char *digest,
                        bool already);
void el_events_left(el_events *events, const char *work_dir, int64_t step, bool saved,
                    bool job_goes_on);

#endif

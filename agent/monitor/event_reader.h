/* A whole run, read from the events files of its work folder, which may still be growing. */
#ifndef EL_MONITOR_EVENT_READER_H
#define EL_MONITOR_EVENT_READER_H

#include "agent/monitor/timeline.h"

typedef struct el_event_reader el_event_reader;

/* Reads nothing yet. */
el_status el_event_reader_create(const char *work_dir, el_event_reader **out, el_error *err);
void el_event_reader_destroy(el_event_reader *reader);

/* Reads what is new, until `deadline_ms` of el_now_ms at the latest; *complete says whether that
 * was all. Lines that are no events, or longer than 1 MiB, are passed over. */
el_status el_event_reader_update(el_event_reader *reader, uint64_t deadline_ms, bool *complete,
                                 el_error *err);

const el_job_progress *el_event_reader_tally(const el_event_reader *reader);
const el_timeline *el_event_reader_timeline(const el_event_reader *reader);

#endif

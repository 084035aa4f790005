/* A job at one moment, as the JSON that `elastic-ctl status --json` prints. The dashboard, the
 * metrics and the text for a terminal are all made from it. docs/operating.md lists its fields. */
#ifndef EL_MONITOR_STATUS_H
#define EL_MONITOR_STATUS_H

#include "agent/monitor/progress.h"
#include "rendezvous/view.h"

/* Both give NULL if out of memory. `progress` is an agent's answer, or NULL; the result shares its
 * fields. `view` is NULL if etcd has never answered. */
json_t *el_status_of_job(const char *job_id, const el_view *view, json_t *progress, double now);
/* From a run's events alone, which cannot tell whether it is still going. */
json_t *el_status_of_folder(const char *name, const el_job_progress *progress, double now);

#endif

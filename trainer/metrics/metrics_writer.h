/* Writes a work folder's metrics on a thread of its own, so that a full, failing or frozen disk
 * costs a warning and never a step. Calls only queue their work, and come from one thread. */
#ifndef EL_TRAINER_METRICS_METRICS_WRITER_H
#define EL_TRAINER_METRICS_METRICS_WRITER_H

#include "common/base/error.h"
#include "elastic.h"

typedef struct el_scribe el_scribe;

/* Touches no file yet. */
el_status el_scribe_create(const char *work_dir, el_scribe **out, el_error *err);
/* Waits for what is queued, but for no more than `patience_ms`. Accepts NULL. */
void el_scribe_destroy(el_scribe *scribe, uint64_t patience_ms);

/* Adds whole lines to the file `name` within the work folder, after `heading` if it is empty.
 * `heading` must be a constant. Lines that cannot be written are lost. */
void el_scribe_append(el_scribe *scribe, const char *name, const char *heading, const char *lines);
/* Has the TensorBoard file show this history. What cannot be written now is made up for later. */
void el_scribe_plot(el_scribe *scribe, const elastic_point *history, size_t count);

#endif

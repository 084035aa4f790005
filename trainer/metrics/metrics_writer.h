/* Writes a work folder's metrics through an el_async_writer. Calls only queue their work, and come
 * from one thread. */
#ifndef EL_TRAINER_METRICS_METRICS_WRITER_H
#define EL_TRAINER_METRICS_METRICS_WRITER_H

#include "common/base/error.h"
#include "elastic.h"

typedef struct el_metrics_writer el_metrics_writer;

/* Touches no file yet. */
el_status el_metrics_writer_create(const char *work_dir, el_metrics_writer **out, el_error *err);
/* Waits for what is queued, but for no more than `timeout_ms`. Accepts NULL. */
void el_metrics_writer_destroy(el_metrics_writer *writer, uint64_t timeout_ms);

/* Adds whole lines to the file `name` within the work folder, after `heading` if it is empty.
 * `heading` must be a constant. Lines that cannot be written are lost. */
void el_metrics_writer_append(el_metrics_writer *writer, const char *name, const char *heading,
                              const char *lines);
/* Has the TensorBoard file show this history. What cannot be written now is made up for later. */
void el_metrics_writer_plot(el_metrics_writer *writer, const elastic_point *history, size_t count);

#endif

/* Writes files in one folder on a thread of its own, so that a full, failing or frozen disk costs a
 * warning and never a step. Calls only queue their work, which is done in order, and come from one
 * thread. */
#ifndef EL_COMMON_BASE_ASYNC_WRITER_H
#define EL_COMMON_BASE_ASYNC_WRITER_H

#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"

typedef struct el_async_writer el_async_writer;

/* Touches no file yet. `subject` is a constant in the plural for warnings, such as "metrics". */
el_status el_async_writer_create(const char *folder, const char *subject, el_async_writer **out,
                                 el_error *err);
/* Waits for what is queued, but for no more than `timeout_ms`. False if the thread is still at
 * work, so that the `user` of its tasks must never be released. Accepts NULL. */
bool el_async_writer_destroy(el_async_writer *writer, uint64_t timeout_ms);

/* Adds whole lines to the file `name` within the folder, after `heading` if it is empty. `heading`
 * must be a constant. Lines that cannot be written, or for which the queue has no room, are lost.
 */
void el_async_writer_append(el_async_writer *writer, const char *name, const char *heading,
                            const char *lines);

/* Any other kind of writing. */
typedef struct el_write_task el_write_task;
struct el_write_task {
    el_status (*run)(const el_write_task *task, const char *folder, el_error *err);
    void *user;
    size_t position;   /* for `run` */
    const void *bytes; /* are copied, and then aligned for any type */
    size_t count;
};

/* False only if memory runs out: it is for the caller to bound the number of its tasks. */
bool el_async_writer_submit(el_async_writer *writer, const el_write_task *task);

#endif

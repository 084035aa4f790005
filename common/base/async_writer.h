/* Writes files in one folder through a spool, so that a full, failing or frozen disk costs a
 * warning and never a step. Calls only queue their work, which is done in order, and are
 * thread-safe. No file stays open, so one that has been deleted is made again. */
#ifndef EL_COMMON_BASE_ASYNC_WRITER_H
#define EL_COMMON_BASE_ASYNC_WRITER_H

#include "common/base/spool.h"

#define EL_ROTATED_SUFFIX ".1"

enum { EL_LOG_ROTATE_BYTES = 128 << 20 };

typedef struct el_async_writer el_async_writer;

/* Touches no file yet. `subject` is a constant in the plural for warnings, such as "metrics". */
el_status el_async_writer_create(const char *folder, const char *subject, el_async_writer **out,
                                 el_error *err);
/* Waits for what is queued, as el_spool_drain does. False if the thread is still at work, so that
 * the `user` of its tasks must never be released. Accepts NULL. */
bool el_async_writer_destroy(el_async_writer *writer, uint64_t patience_ms);
/* To wait on, and to ask for what was lost. */
el_spool *el_async_writer_spool(el_async_writer *writer);

/* Zero is the default for every field but `name`. */
typedef struct {
    const char *name;    /* within the folder; missing folders in between are made */
    const char *heading; /* a constant with which the file begins */
    /* A file of this size gets EL_ROTATED_SUFFIX, in place of the last such, and another begins. */
    size_t rotate_bytes;
    el_status (*before_rotating)(const char *path, el_error *err);
    bool is_rare; /* see EL_SPOOL_RARE_LINES */
} el_append_options;

/* Lines that cannot be written, or for which the queue has no room, are lost and counted. */
void el_async_writer_append(el_async_writer *writer, const el_append_options *file,
                            const char *lines, size_t bytes);

/* Any other kind of work. */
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

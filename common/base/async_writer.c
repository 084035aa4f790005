#include "common/base/async_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/log.h"
#include "common/base/thread.h"

enum { QUEUE_LIMIT_BYTES = 16 << 20, WARN_EVERY_MS = 600000 };

typedef struct entry entry;
struct entry {
    entry *next;
    el_write_task task;
    _Alignas(max_align_t) char bytes[];
};

struct el_async_writer {
    el_path folder;
    const char *subject;
    pthread_t thread;
    bool warned_of_backlog;  /* the caller's */
    uint64_t quiet_until_ms; /* the thread's */

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    entry *queue, **end;
    size_t queued_bytes;
    bool closing, closed;
};

static el_status open_file(const el_path *path, int *out_fd, el_error *err)
{
    const int flags = O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC;
    *out_fd = open(path->text, flags, 0666);
    if (*out_fd < 0 && errno == ENOENT) {
        /* One level only, so that a work folder that has been deleted is not brought back. */
        el_path parent;
        el_path_parent(&parent, path->text);
        if (mkdir(parent.text, 0777) == 0 || errno == EEXIST)
            *out_fd = open(path->text, flags, 0666);
    }
    return *out_fd >= 0 ? EL_OK : el_fail_errno(err, EL_IO, "cannot write %s", path->text);
}

/* A network file system may report a failed write only now. */
static el_status close_file(int fd, bool written, const el_path *path, el_error *err)
{
    int cause = errno;
    if (close(fd) == 0 && written) return EL_OK;
    if (!written) errno = cause;
    return el_fail_errno(err, EL_IO, "cannot write %s", path->text);
}

/* Takes back a part of a line, which would run into the next one. */
static bool append_whole(int fd, const char *heading, const char *lines)
{
    struct stat before;
    if (fstat(fd, &before) != 0) return false;
    if ((before.st_size > 0 || el_write_all(fd, heading, strlen(heading))) &&
        el_write_all(fd, lines, strlen(lines)))
        return true;
    int cause = errno;
    if (ftruncate(fd, before.st_size) == 0 || errno == EINVAL) errno = cause;
    return false;
}

/* The task's bytes are the file's name and, from `position` on, the lines. */
static el_status append(const el_write_task *task, const char *folder, el_error *err)
{
    const char *name = task->bytes;
    el_path path;
    int fd;
    EL_TRY(el_path_join(&path, folder, name, err));
    EL_TRY(open_file(&path, &fd, err));
    return close_file(fd, append_whole(fd, task->user, name + task->position), &path, err);
}

static void run_task(el_async_writer *self, const el_write_task *task)
{
    el_error err;
    if (task->run(task, self->folder.text, &err) == EL_OK || el_now_ms() < self->quiet_until_ms)
        return;
    self->quiet_until_ms = el_now_ms() + WARN_EVERY_MS;
    el_warn("%s; training goes on, but %s are being lost", err.message, self->subject);
}

static void *run(void *argument)
{
    el_async_writer *self = argument;
    pthread_mutex_lock(&self->lock);
    while (self->queue || !self->closing) {
        entry *first = self->queue;
        if (!first) {
            pthread_cond_wait(&self->changed, &self->lock);
            continue;
        }
        self->queue = first->next;
        if (!self->queue) self->end = &self->queue;
        self->queued_bytes -= sizeof *first + first->task.count;
        pthread_mutex_unlock(&self->lock);
        run_task(self, &first->task);
        free(first);
        pthread_mutex_lock(&self->lock);
    }
    self->closed = true;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

el_status el_async_writer_create(const char *folder, const char *subject, el_async_writer **out,
                                 el_error *err)
{
    el_async_writer *self = malloc(sizeof *self);
    if (!self) return el_fail_nomem(err, "starting to write files");
    *self = (el_async_writer){.subject = subject,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .changed = PTHREAD_COND_INITIALIZER,
                              .end = &self->queue};
    el_status status = el_path_format(&self->folder, err, "%s", folder);
    if (status == EL_OK) status = el_thread_start(&self->thread, run, self, "write files", err);
    if (status != EL_OK) {
        free(self);
        return status;
    }
    *out = self;
    return EL_OK;
}

bool el_async_writer_destroy(el_async_writer *writer, uint64_t timeout_ms)
{
    if (!writer) return true;
    uint64_t deadline_ms = el_now_ms() + timeout_ms;
    pthread_mutex_lock(&writer->lock);
    writer->closing = true;
    pthread_cond_broadcast(&writer->changed);
    for (bool in_time = true; in_time && !writer->closed;)
        in_time = el_cond_wait_until(&writer->changed, &writer->lock, deadline_ms);
    bool closed = writer->closed;
    pthread_mutex_unlock(&writer->lock);
    if (!closed) {
        /* The thread is stuck in the kernel, and keeps its memory until the process ends. */
        el_warn("the last %s were not written: %s is too slow", writer->subject,
                writer->folder.text);
        pthread_detach(writer->thread);
        return false;
    }
    pthread_join(writer->thread, NULL);
    free(writer);
    return true;
}

static void warn_of_backlog(el_async_writer *self)
{
    if (self->warned_of_backlog) return;
    self->warned_of_backlog = true;
    el_warn("%s does not keep up; training goes on, but %s are being lost", self->folder.text,
            self->subject);
}

/* Leaves the bytes to be filled in. NULL if out of memory. */
static entry *create_entry(const el_write_task *task)
{
    entry *created = malloc(sizeof *created + task->count);
    if (!created) return NULL;
    *created = (entry){.task = *task};
    created->task.bytes = created->bytes;
    return created;
}

static void enqueue(el_async_writer *self, entry *last)
{
    pthread_mutex_lock(&self->lock);
    *self->end = last;
    self->end = &last->next;
    self->queued_bytes += sizeof *last + last->task.count;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

static bool is_full(el_async_writer *self)
{
    pthread_mutex_lock(&self->lock);
    bool full = self->queued_bytes > QUEUE_LIMIT_BYTES;
    pthread_mutex_unlock(&self->lock);
    return full;
}

void el_async_writer_append(el_async_writer *writer, const char *name, const char *heading,
                            const char *lines)
{
    size_t name_bytes = strlen(name) + 1;
    size_t line_bytes = strlen(lines) + 1;
    el_write_task task = {.run = append,
                          .user = (void *)heading,
                          .position = name_bytes,
                          .count = name_bytes + line_bytes};
    entry *last = is_full(writer) ? NULL : create_entry(&task);
    if (!last) {
        warn_of_backlog(writer);
        return;
    }
    memcpy(last->bytes, name, name_bytes);
    memcpy(last->bytes + name_bytes, lines, line_bytes);
    enqueue(writer, last);
}

bool el_async_writer_submit(el_async_writer *writer, const el_write_task *task)
{
    entry *last = create_entry(task);
    if (!last) {
        warn_of_backlog(writer);
        return false;
    }
    memcpy(last->bytes, task->bytes, task->count);
    enqueue(writer, last);
    return true;
}

#include "common/base/async_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/log.h"
#include "common/base/text.h"

enum { WARN_EVERY_MS = 600000, ROTATE_RETRY_MS = 60000 };

struct el_async_writer {
    el_path folder;
    const char *subject;
    el_spool *spool;
    atomic_bool warned_of_backlog;
    uint64_t quiet_until_ms, rotate_from_ms; /* the thread's */
};

/* The head of lines in the spool. It has no padding, as heads are compared by their bytes. */
typedef struct {
    const char *heading;
    size_t rotate_bytes;
    el_status (*before_rotating)(const char *path, el_error *err);
    char name[PATH_MAX];
} destination;

/* Never the writer's own folder, so that a work folder that has been deleted is not brought back.
 */
static void make_parents(el_path path, size_t folder_length)
{
    for (char *slash = path.text + folder_length; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        (void)mkdir(path.text, 0777);
        *slash = '/';
    }
}

typedef struct {
    size_t file_bytes;
    uint64_t kept_lines; /* if not all were */
} append_result;

/* Takes back a part of a line, which would run into the next one. */
static bool append_whole(int fd, const char *heading, const char *text, size_t bytes,
                         append_result *out)
{
    struct stat before;
    if (fstat(fd, &before) != 0) return false;
    out->file_bytes = (size_t)before.st_size + bytes;
    if ((before.st_size > 0 || !heading || el_write_all(fd, heading, strlen(heading))) &&
        el_write_all(fd, text, bytes))
        return true;
    int cause = errno;
    if (ftruncate(fd, before.st_size) == 0 || errno == EINVAL) errno = cause;
    return false;
}

/* A disk that has no room for all the lines may have some for a few. */
static void append_what_fits(int fd, const char *heading, const el_spool_item *lines,
                             append_result *out)
{
    const char *next = lines->body;
    const char *end = next + lines->body_bytes;
    for (const char *newline; (newline = memchr(next, '\n', (size_t)(end - next)));) {
        out->kept_lines += append_whole(fd, heading, next, (size_t)(newline + 1 - next), out);
        next = newline + 1;
    }
}

static el_status write_file(const el_path *path, const el_spool_item *lines, append_result *out,
                            el_error *err)
{
    const destination *to = lines->head;
    const int flags = O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC;
    int fd = open(path->text, flags, 0666);
    if (fd < 0 && errno == ENOENT) {
        make_parents(*path, strlen(path->text) - strlen(to->name) - 1);
        fd = open(path->text, flags, 0666);
    }
    if (fd < 0) return el_fail_errno(err, EL_IO, "cannot write %s", path->text);
    bool written = append_whole(fd, to->heading, lines->body, lines->body_bytes, out);
    int cause = errno;
    if (!written) append_what_fits(fd, to->heading, lines, out);
    /* A network file system may report a failed write only now. */
    if (close(fd) == 0 && written) return EL_OK;
    if (!written) errno = cause;
    return el_fail_errno(err, EL_IO, "cannot write %s", path->text);
}

static el_status rotate(const destination *to, const el_path *path, el_error *err)
{
    el_path rotated;
    EL_TRY(el_path_format(&rotated, err, "%s" EL_ROTATED_SUFFIX, path->text));
    if (to->before_rotating) {
        (void)unlink(rotated.text); /* on a full disk, this makes room */
        EL_TRY(to->before_rotating(path->text, err));
    }
    if (rename(path->text, rotated.text) == 0) return EL_OK;
    return el_fail_errno(err, EL_IO, "cannot rename %s", path->text);
}

static el_status append(el_async_writer *self, const el_spool_item *lines, append_result *out,
                        el_error *err)
{
    const destination *to = lines->head;
    el_path path;
    EL_TRY(el_path_join(&path, self->folder.text, to->name, err));
    EL_TRY(write_file(&path, lines, out, err));
    if (to->rotate_bytes == 0 || out->file_bytes < to->rotate_bytes ||
        el_now_ms() < self->rotate_from_ms)
        return EL_OK;
    if (rotate(to, &path, err) == EL_OK) {
        el_spool_item nothing = *lines;
        nothing.body_bytes = 0;
        (void)write_file(&path, &nothing, out, err);
        return EL_OK;
    }
    if (self->rotate_from_ms == 0) el_warn("%s; %s keeps growing", err->message, path.text);
    self->rotate_from_ms = el_now_ms() + ROTATE_RETRY_MS;
    return EL_OK;
}

static el_status run_task(const el_async_writer *self, const el_spool_item *item, el_error *err)
{
    el_write_task task = *(const el_write_task *)item->head;
    task.bytes = item->body;
    return task.run(&task, self->folder.text, err);
}

static bool write_item(void *user, const el_spool_item *item, uint64_t *out_kept)
{
    el_async_writer *self = user;
    el_error err;
    append_result result = {0};
    el_status status = item->kind == EL_SPOOL_TASK ? run_task(self, item, &err)
                                                   : append(self, item, &result, &err);
    *out_kept = result.kept_lines;
    if (status == EL_OK) return true;
    if (el_now_ms() < self->quiet_until_ms) return false;
    self->quiet_until_ms = el_now_ms() + WARN_EVERY_MS;
    el_warn("%s; training goes on, but %s are being lost", err.message, self->subject);
    return false;
}

static void tell_of_loss(void *user, uint64_t lines)
{
    el_async_writer *self = user;
    self->warned_of_backlog = false;
    el_warn("%s are being written again; %" PRIu64 " line%s could not be", self->subject, lines,
            el_plural(lines));
}

el_status el_async_writer_create(const char *folder, const char *subject, el_async_writer **out,
                                 el_error *err)
{
    el_async_writer *self = malloc(sizeof *self);
    if (!self) return el_fail_nomem(err, "starting to write files");
    *self = (el_async_writer){.subject = subject};
    el_status status = el_path_format(&self->folder, err, "%s", folder);
    if (status == EL_OK)
        status =
            el_spool_create(&(el_spool_sink){write_item, tell_of_loss, self}, &self->spool, err);
    if (status != EL_OK) {
        free(self);
        return status;
    }
    *out = self;
    return EL_OK;
}

bool el_async_writer_destroy(el_async_writer *writer, uint64_t patience_ms)
{
    if (!writer) return true;
    if (el_spool_destroy(writer->spool, patience_ms)) {
        free(writer);
        return true;
    }
    el_warn("the last %s were not written: %s is too slow", writer->subject, writer->folder.text);
    return false;
}

el_spool *el_async_writer_spool(el_async_writer *writer)
{
    return writer->spool;
}

static bool add(el_async_writer *self, const el_spool_item *item)
{
    if (el_spool_add(self->spool, item)) return true;
    if (!atomic_exchange(&self->warned_of_backlog, true))
        el_warn("%s does not keep up; training goes on, but %s are being lost", self->folder.text,
                self->subject);
    return false;
}

void el_async_writer_append(el_async_writer *writer, const el_append_options *file,
                            const char *lines, size_t bytes)
{
    destination to = {file->heading, file->rotate_bytes, file->before_rotating, ""};
    el_copy(to.name, sizeof to.name, file->name);
    (void)add(writer,
              &(el_spool_item){file->is_rare ? EL_SPOOL_RARE_LINES : EL_SPOOL_LINES, &to, lines,
                               offsetof(destination, name) + strlen(to.name) + 1, bytes});
}

bool el_async_writer_submit(el_async_writer *writer, const el_write_task *task)
{
    return add(writer, &(el_spool_item){EL_SPOOL_TASK, task, task->count > 0 ? task->bytes : "",
                                        sizeof *task, task->count});
}

#include "trainer/metrics/metrics_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/log.h"
#include "common/base/thread.h"
#include "trainer/metrics/curve.h"

enum { QUEUE_LIMIT_BYTES = 16 << 20, WARN_EVERY_MS = 600000 };

typedef struct order order;
struct order {
    order *next;
    const char *heading; /* NULL for points of the curve */
    size_t first;        /* the number of the first of those */
    size_t bytes;
    _Alignas(elastic_point) char data[]; /* the points, or a file's name, a NUL, lines and a NUL */
};

struct el_metrics_writer {
    el_path work_dir;
    pthread_t thread;

    /* The caller's. */
    size_t plotted;
    elastic_point last_plotted;
    bool warned_of_backlog;

    /* The thread's. */
    el_curve curve;
    uint64_t quiet_until_ms;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    order *queue, **end;
    size_t queued_bytes;
    bool closing, closed;
};

static el_status open_file(const el_metrics_writer *self, const char *name, el_path *path,
                           int *out_fd, el_error *err)
{
    EL_TRY(el_path_join(path, self->work_dir.text, name, err));
    const int flags = O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC;
    *out_fd = open(path->text, flags, 0666);
    if (*out_fd < 0 && errno == ENOENT) {
        /* A work folder that has been deleted is not brought back. */
        el_path folder;
        el_path_parent(&folder, path->text);
        if (mkdir(folder.text, 0777) == 0 || errno == EEXIST)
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

static el_status append(const el_metrics_writer *self, const order *o, el_error *err)
{
    el_path path;
    int fd;
    EL_TRY(open_file(self, o->data, &path, &fd, err));
    return close_file(fd, append_whole(fd, o->heading, o->data + strlen(o->data) + 1), &path, err);
}

static el_status plot(el_metrics_writer *self, const order *o, el_error *err)
{
    el_curve *curve = &self->curve;
    if (o->first > curve->count) return el_fail_nomem(err, "keeping the curve for TensorBoard");
    EL_TRY(el_curve_set(curve, o->first, (const elastic_point *)o->data,
                        o->bytes / sizeof(elastic_point), err));
    el_path folder;
    EL_TRY(el_path_join(&folder, self->work_dir.text, "tensorboard", err));
    return el_curve_write(curve, folder.text, err);
}

static void carry_out(el_metrics_writer *self, const order *o)
{
    el_error err;
    el_status status = o->heading ? append(self, o, &err) : plot(self, o, &err);
    if (status == EL_OK || el_now_ms() < self->quiet_until_ms) return;
    self->quiet_until_ms = el_now_ms() + WARN_EVERY_MS;
    el_warn("%s; training goes on, but metrics are being lost", err.message);
}

static void *run(void *argument)
{
    el_metrics_writer *self = argument;
    pthread_mutex_lock(&self->lock);
    while (self->queue || !self->closing) {
        order *o = self->queue;
        if (!o) {
            pthread_cond_wait(&self->changed, &self->lock);
            continue;
        }
        self->queue = o->next;
        if (!self->queue) self->end = &self->queue;
        self->queued_bytes -= sizeof *o + o->bytes;
        pthread_mutex_unlock(&self->lock);
        carry_out(self, o);
        free(o);
        pthread_mutex_lock(&self->lock);
    }
    self->closed = true;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

el_status el_metrics_writer_create(const char *work_dir, el_metrics_writer **out, el_error *err)
{
    el_metrics_writer *self = malloc(sizeof *self);
    if (!self) return el_fail_nomem(err, "starting to write metrics");
    *self = (el_metrics_writer){.lock = PTHREAD_MUTEX_INITIALIZER,
                                .changed = PTHREAD_COND_INITIALIZER,
                                .end = &self->queue};
    el_status status = el_path_format(&self->work_dir, err, "%s", work_dir);
    if (status == EL_OK) status = el_thread_start(&self->thread, run, self, "write metrics", err);
    if (status != EL_OK) {
        free(self);
        return status;
    }
    *out = self;
    return EL_OK;
}

void el_metrics_writer_destroy(el_metrics_writer *writer, uint64_t timeout_ms)
{
    if (!writer) return;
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
        el_warn("the last metrics were not written: %s is too slow", writer->work_dir.text);
        pthread_detach(writer->thread);
        return;
    }
    pthread_join(writer->thread, NULL);
    el_curve_deinit(&writer->curve);
    free(writer);
}

/* NULL if the order has to be dropped. The limit is on text: points never outgrow the history. */
static order *create_order(el_metrics_writer *self, const char *heading, size_t bytes)
{
    pthread_mutex_lock(&self->lock);
    bool full = heading && self->queued_bytes > QUEUE_LIMIT_BYTES;
    pthread_mutex_unlock(&self->lock);
    order *o = full ? NULL : malloc(sizeof *o + bytes);
    if (o) {
        *o = (order){.heading = heading, .bytes = bytes};
    } else if (!self->warned_of_backlog) {
        el_warn("%s does not keep up; training goes on, but metrics are being lost",
                self->work_dir.text);
        self->warned_of_backlog = true;
    }
    return o;
}

static void submit(el_metrics_writer *self, order *o)
{
    pthread_mutex_lock(&self->lock);
    *self->end = o;
    self->end = &o->next;
    self->queued_bytes += sizeof *o + o->bytes;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

void el_metrics_writer_append(el_metrics_writer *writer, const char *name, const char *heading,
                              const char *lines)
{
    size_t name_bytes = strlen(name) + 1;
    size_t line_bytes = strlen(lines) + 1;
    order *o = create_order(writer, heading, name_bytes + line_bytes);
    if (!o) return;
    memcpy(o->data, name, name_bytes);
    memcpy(o->data + name_bytes, lines, line_bytes);
    submit(writer, o);
}

/* A step that is trained again has another time, so one point tells two histories apart. */
static bool extends_plotted(const el_metrics_writer *self, const elastic_point *history,
                            size_t count)
{
    if (self->plotted == 0 || self->plotted > count) return false;
    const elastic_point *point = &history[self->plotted - 1];
    return point->time == self->last_plotted.time && point->step == self->last_plotted.step;
}

void el_metrics_writer_plot(el_metrics_writer *writer, const elastic_point *history, size_t count)
{
    size_t first = extends_plotted(writer, history, count) ? writer->plotted : 0;
    order *o = first < count ? create_order(writer, NULL, (count - first) * sizeof *history) : NULL;
    if (!o) return;
    o->first = first;
    memcpy(o->data, history + first, o->bytes);
    submit(writer, o);
    writer->plotted = count;
    writer->last_plotted = history[count - 1];
}

#include "trainer/metrics/metrics_writer.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/async_writer.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "trainer/metrics/curve.h"

struct el_metrics_writer {
    el_async_writer *files;
    el_curve curve; /* only the writing thread touches it */
    size_t plotted;
    elastic_point last_plotted;
};

el_status el_metrics_writer_create(const char *work_dir, el_metrics_writer **out, el_error *err)
{
    el_metrics_writer *self = calloc(1, sizeof *self);
    if (!self) return el_fail_nomem(err, "starting to write metrics");
    el_status status = el_async_writer_create(work_dir, "metrics", &self->files, err);
    if (status != EL_OK) {
        free(self);
        return status;
    }
    *out = self;
    return EL_OK;
}

void el_metrics_writer_destroy(el_metrics_writer *writer, uint64_t timeout_ms)
{
    if (!writer || !el_async_writer_destroy(writer->files, timeout_ms)) return;
    el_curve_deinit(&writer->curve);
    free(writer);
}

void el_metrics_writer_append(el_metrics_writer *writer, const char *name, const char *heading,
                              const char *lines)
{
    /* A table is a result of the run, which only its owner may delete. */
    const el_append_options file = {
        name, heading, .rotate_bytes = el_ends_with(name, ".log") ? EL_LOG_ROTATE_BYTES : 0};
    el_async_writer_append(writer->files, &file, lines, strlen(lines));
}

/* The task's bytes are the points from number `position` on. */
static el_status write_points(const el_write_task *task, const char *work_dir, el_error *err)
{
    el_metrics_writer *self = task->user;
    if (task->position > self->curve.count)
        return el_fail_nomem(err, "keeping the curve for TensorBoard");
    EL_TRY(el_curve_set(&self->curve, task->position, task->bytes,
                        task->count / sizeof(elastic_point), err));
    el_path folder;
    EL_TRY(el_path_join(&folder, work_dir, "tensorboard", err));
    return el_curve_write(&self->curve, folder.text, err);
}

/* A step that is trained again has another time, so one point tells two histories apart. */
static bool extends_plotted(const el_metrics_writer *self, const elastic_point *history,
                            size_t count)
{
    if (self->plotted == 0 || self->plotted > count) return false;
    const elastic_point *point = &history[self->plotted - 1];
    return point->time == self->last_plotted.time && point->step == self->last_plotted.step;
}

/* Only new points are queued, so the queue never outgrows the history. */
void el_metrics_writer_plot(el_metrics_writer *writer, const elastic_point *history, size_t count)
{
    size_t first = extends_plotted(writer, history, count) ? writer->plotted : 0;
    if (first == count) return;
    el_write_task task = {.run = write_points,
                          .user = writer,
                          .position = first,
                          .bytes = history + first,
                          .count = (count - first) * sizeof *history};
    if (!el_async_writer_submit(writer->files, &task)) return;
    writer->plotted = count;
    writer->last_plotted = history[count - 1];
}

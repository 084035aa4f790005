#include "trainer/app/reporter.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/workdir/workdir.h"
#include "trainer/metrics/curve.h"
#include "trainer/metrics/device_stats.h"
#include "trainer/metrics/metrics_writer.h"
#include "trainer/metrics/progress_bar.h"

enum { LINE_BYTES = 320, CLOSE_TIMEOUT_MS = 5000 };

struct el_reporter {
    el_reporter_config config;
    el_progress_bar bar;
    el_metrics_writer *writer; /* these two are NULL if there is nothing to write for them */
    el_device_stats *stats;
    double attempt_seconds;
    uint64_t last_step, last_world;
    struct {
        uint64_t first_batch; /* of those that this worker has seen in a row */
        double began_seconds;
    } epoch;
};

static el_status open_outputs(el_reporter *self, el_error *err)
{
    if (self->config.evaluate_only) return EL_OK;
    EL_TRY(el_metrics_writer_create(self->config.work_dir, &self->writer, err));
    if (!self->config.file->metrics.csv) return EL_OK;
    self->stats = el_device_stats_create(self->config.gpu);
    return self->stats ? EL_OK : el_fail_nomem(err, "starting to report");
}

el_status el_reporter_create(const el_reporter_config *config, el_reporter **out, el_error *err)
{
    el_reporter *reporter = calloc(1, sizeof *reporter);
    if (!reporter) return el_fail_nomem(err, "starting to report");
    reporter->config = *config;
    el_progress_bar_init(&reporter->bar);
    el_status status = open_outputs(reporter, err);
    if (status != EL_OK) {
        el_reporter_destroy(reporter);
        return status;
    }
    *out = reporter;
    return EL_OK;
}

void el_reporter_destroy(el_reporter *reporter)
{
    if (!reporter) return;
    el_progress_bar_deinit(&reporter->bar);
    el_metrics_writer_destroy(reporter->writer, CLOSE_TIMEOUT_MS);
    el_device_stats_destroy(reporter->stats);
    free(reporter);
}

static void write_log(const el_reporter *self, const char *text)
{
    char name[LINE_BYTES];
    char line[2 * LINE_BYTES] = "";
    time_t now = time(NULL);
    struct tm parts;
    if (!gmtime_r(&now, &parts) || strftime(line, sizeof line, "%F %T  ", &parts) == 0)
        *line = '\0';
    el_append(line, sizeof line, "%s\n", text);
    el_format(name, sizeof name, "logs/%s.log", elastic_node(self->config.job));
    el_metrics_writer_append(self->writer, name, EL_LOG_HEADING, line);
}

/* To standard error and to the log. */
static EL_PRINTF(2) void announce(const el_reporter *self, const char *format, ...)
{
    char text[LINE_BYTES];
    va_list args;
    va_start(args, format);
    el_vformat(text, sizeof text, format, args);
    va_end(args);
    el_log("%s", text);
    write_log(self, text);
}

static void plot(const el_reporter *self)
{
    size_t count;
    const elastic_point *history = elastic_history(self->config.job, &count);
    if (self->config.file->metrics.tensorboard)
        el_metrics_writer_plot(self->writer, history, count);
}

/* Every rank records, since any may come to be the one that plots: the first on each disk. */
static void record(const el_reporter *self, const elastic_task *task, const el_outcome *outcome)
{
    const float values[ELASTIC_POINT_VALUES] = {
        [EL_CURVE_LOSS] = (float)outcome->loss,
        [EL_CURVE_TOP1] = (float)outcome->top1,
        [EL_CURVE_RATE_OR_TOP5] =
            (float)(task->kind == ELASTIC_TRAIN ? outcome->rate : outcome->top5)};
    elastic_record(self->config.job, values);
    if ((self->config.file->checkpoint.replicas > 0 ? task->local_rank : task->rank) == 0)
        plot(self);
}

static void append_cell(char *row, size_t size, int64_t value)
{
    el_append(row, size, ",");
    if (value >= 0) el_append(row, size, "%" PRId64, value);
}

static void write_row(el_reporter *self, const elastic_task *task, const el_outcome *outcome,
                      double seconds)
{
    char name[64];
    char row[LINE_BYTES];
    el_format(name, sizeof name, "metrics/rank-%" PRIu64 ".csv", task->rank);
    el_format(row, sizeof row,
              "%.3f,%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%.6f,%.9g,%.4f,%.4f,%.9g,%.1f",
              el_unix_seconds(), task->step, task->epoch, task->step_in_epoch, task->world, seconds,
              outcome->loss, outcome->top1, outcome->top5, outcome->rate,
              (double)task->samples / seconds);
    el_device_reading reading = el_device_stats_read(self->stats);
    size_t planned = self->config.planned_bytes;
    append_cell(row, sizeof row, reading.gpu_percent);
    append_cell(row, sizeof row, planned > 0 ? (int64_t)planned : -1);
    append_cell(row, sizeof row, reading.memory_bytes);
    el_append(row, sizeof row, "\n");
    el_metrics_writer_append(self->writer, name, EL_CSV_HEADING, row);
}

static void log_step(const el_reporter *self, const elastic_task *task, const el_outcome *outcome)
{
    const el_job_file *file = self->config.file;
    char text[LINE_BYTES];
    if (task->step != self->last_step + 1 || task->world != self->last_world) {
        el_format(text, sizeof text,
                  "training from step %" PRIu64 " with %" PRIu64 " worker%s on %" PRIu64 " node%s",
                  task->step, task->world, el_plural(task->world), task->nodes,
                  el_plural(task->nodes));
        write_log(self, text);
    }
    if (file->metrics.log_every_steps == 0 || task->step % file->metrics.log_every_steps != 0)
        return;
    el_format(text, sizeof text,
              "epoch %" PRIu64 "/%" PRIu64 "  batch %" PRIu64 "/%" PRIu64 "  step %" PRIu64
              "  loss %.4f  top1 %.2f%%  top5 %.2f%%  lr %.4g  %.0f images/s",
              task->epoch, file->epochs, task->step_in_epoch, task->steps_per_epoch, task->step,
              outcome->loss, outcome->top1, outcome->top5, outcome->rate,
              el_progress_bar_samples_per_second(&self->bar));
    write_log(self, text);
}

static void time_epoch(el_reporter *self, const elastic_task *task, double seconds)
{
    /* A survivor may miss one commit, and copy it from a peer. */
    bool follows = self->last_step > 0 && task->step > self->last_step &&
                   task->step - self->last_step <= EL_MIN(2, task->step_in_epoch - 1);
    if (!follows) {
        self->epoch.first_batch = task->step_in_epoch;
        self->epoch.began_seconds = el_now_seconds() - seconds;
    }
    if (task->step_in_epoch < task->steps_per_epoch) return;
    char part[64] = "";
    if (self->epoch.first_batch > 1)
        el_format(part, sizeof part, " from batch %" PRIu64, self->epoch.first_batch);
    announce(self, "epoch %" PRIu64 "/%" PRIu64 "  trained in %.1f s%s", task->epoch,
             self->config.file->epochs, el_now_seconds() - self->epoch.began_seconds, part);
}

static void show_progress(el_reporter *self, const elastic_task *task, double loss, double seconds)
{
    el_progress_bar_step step = {.epoch = task->epoch,
                                 .epochs = self->config.file->epochs,
                                 .step = task->step,
                                 .total_steps = task->total_steps,
                                 .step_in_epoch = task->step_in_epoch,
                                 .steps_per_epoch = task->steps_per_epoch,
                                 .samples = task->samples,
                                 .nodes = task->nodes,
                                 .loss = loss,
                                 .seconds = seconds};
    if (el_progress_bar_update(&self->bar, &step, el_now_seconds()))
        el_progress_bar_show(&self->bar);
}

void el_reporter_attempt(el_reporter *reporter, double seconds)
{
    reporter->attempt_seconds += seconds;
}

void el_reporter_step(el_reporter *reporter, const elastic_task *task, const el_outcome *outcome)
{
    double seconds = EL_MAX(reporter->attempt_seconds + outcome->seconds, 1e-6);
    reporter->attempt_seconds = 0;
    record(reporter, task, outcome);
    if (reporter->stats) write_row(reporter, task, outcome, seconds);
    if (task->local_rank != 0) return;
    show_progress(reporter, task, outcome->loss, seconds);
    log_step(reporter, task, outcome);
    time_epoch(reporter, task, seconds);
    reporter->last_step = task->step;
    reporter->last_world = task->world;
}

static void describe_best(const el_reporter *self, char *out, size_t size)
{
    elastic_score best;
    *out = '\0';
    if (elastic_best(self->config.job, &best))
        el_format(out, size, "best %.2f%% in epoch %" PRIu64, best.score, best.epoch);
}

el_status el_reporter_evaluation(el_reporter *reporter, const elastic_task *task,
                                 const el_outcome *outcome, el_error *err)
{
    if (!reporter->config.evaluate_only) record(reporter, task, outcome);
    if (task->local_rank != 0) return EL_OK;
    char score[160];
    el_format(score, sizeof score, "top1 %.2f%%  top5 %.2f%%  loss %.4f  samples %" PRIu64,
              outcome->top1, outcome->top5, outcome->loss, outcome->samples);
    if (outcome->samples < task->samples)
        el_append(score, sizeof score, " (%" PRIu64 " left out)", task->samples - outcome->samples);
    if (reporter->config.evaluate_only) {
        if (puts(score) >= 0 && fflush(stdout) == 0) return EL_OK;
        return el_fail_errno(err, EL_IO, "cannot write the score to standard output");
    }
    char best[64];
    describe_best(reporter, best, sizeof best);
    announce(reporter, "epoch %" PRIu64 "/%" PRIu64 "  evaluation: %s  %s", task->epoch,
             reporter->config.file->epochs, score, best);
    return EL_OK;
}

/* Whoever was plotting may have died before its last points, so every node checks the curve. */
void el_reporter_finish(el_reporter *reporter, const elastic_task *task)
{
    if (reporter->config.evaluate_only || task->local_rank != 0) return;
    plot(reporter);
    if (reporter->last_step == 0) return;
    char best[64];
    char text[LINE_BYTES];
    describe_best(reporter, best, sizeof best);
    el_format(text, sizeof text, "finished after step %" PRIu64 "%s%s", task->step,
              *best ? "  " : "", best);
    write_log(reporter, text);
}

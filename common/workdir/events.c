#include "common/workdir/events.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/console.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/workdir/event_history.h"

enum { ROTATE_BYTES = 32 << 20, CLOSE_PATIENCE_MS = 5000 };

/* Makes the file, or ends a line that a crash has torn. The task's bytes are the file's name. */
static el_status prepare(const el_write_task *task, const char *work_dir, el_error *err)
{
    el_path path;
    EL_TRY(el_path_join(&path, work_dir, "events", err));
    EL_TRY(el_make_folder(path.text, err));
    EL_TRY(el_path_join(&path, work_dir, task->bytes, err));
    int fd = open(path.text, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (fd < 0) return el_fail_errno(err, EL_IO, "cannot write %s", path.text);
    off_t size = lseek(fd, 0, SEEK_END);
    char last;
    bool is_torn = size > 0 && pread(fd, &last, 1, size - 1) == 1 && last != '\n';
    el_status status = !is_torn || el_write_all(fd, "\n", 1)
                           ? EL_OK
                           : el_fail_errno(err, EL_IO, "cannot write %s", path.text);
    close(fd);
    return status;
}

el_status el_events_open(el_events *events, const char *work_dir, const char *node, el_error *err)
{
    EL_TRY(el_path_format(&events->name, err, "events/%s.jsonl", node));
    EL_TRY(el_async_writer_create(work_dir, "events", &events->writer, err));
    const char *name = events->name.text;
    const el_write_task task = {.run = prepare, .bytes = name, .count = strlen(name) + 1};
    if (el_async_writer_submit(events->writer, &task)) return EL_OK;
    return el_fail_nomem(err, "opening the events");
}

void el_events_close(el_events *events)
{
    if (!events->writer) return;
    if (el_spool_drain(el_async_writer_spool(events->writer), CLOSE_PATIENCE_MS))
        el_events_note_losses(events);
    (void)el_async_writer_destroy(events->writer, CLOSE_PATIENCE_MS);
    events->writer = NULL;
}

/* Releases `event`. Steps are too many to wait for. */
static void write_line(const el_events *events, json_t *event)
{
    const el_append_options file = {.name = events->name.text,
                                    .rotate_bytes = ROTATE_BYTES,
                                    .before_rotating = el_event_history_extend,
                                    .is_rare = !el_same(el_json_text(event, "event"), "step")};
    /* Nine digits give back any float exactly. The time needs more, so it is spliced in. */
    char *fields = event ? json_dumps(event, JSON_REAL_PRECISION(9)) : NULL;
    char *line;
    int length =
        fields ? asprintf(&line, "{\"time\": %.6f, %s\n", el_unix_seconds(), fields + 1) : -1;
    free(fields);
    json_decref(event);
    if (length < 0) return;
    el_async_writer_append(events->writer, &file, line, (size_t)length);
    free(line);
    if (file.is_rare) el_spool_settle(el_async_writer_spool(events->writer));
}

void el_events_output_lost(el_events *events, const char *output, uint64_t lines)
{
    if (events->writer && lines > 0)
        write_line(events, json_pack("{s:s, s:s, s:I}", "event", "output_lost", "output", output,
                                     "lines", (json_int_t)lines));
}

void el_events_note_losses(el_events *events)
{
    if (!events->writer) return;
    el_events_output_lost(events, "events",
                          el_spool_take_lost(el_async_writer_spool(events->writer)));
    el_events_output_lost(events, "stdout", el_console_take_lost(STDOUT_FILENO));
    el_events_output_lost(events, "stderr", el_console_take_lost(STDERR_FILENO));
}

void el_events_write(el_events *events, json_t *event)
{
    el_events_note_losses(events);
    if (events->writer)
        write_line(events, event);
    else
        json_decref(event);
}

void el_events_finished(el_events *events, const char *work_dir, int64_t step, const char *digest,
                        bool already)
{
    el_events_write(events, json_pack("{s:s, s:I, s:s}", "event", "finished", "step",
                                      (json_int_t)step, "digest", digest));
    el_log("the job %s after step %" PRId64 ", with weights %s in %s%s",
           already ? "had already finished" : "finished", step, digest, work_dir,
           already ? "\nTo train on, raise the epochs; to start over, give another work folder, or "
                     "add --fresh (in Python, fresh=True)."
                   : "");
}

void el_events_left(el_events *events, const char *work_dir, int64_t step, bool saved,
                    bool job_goes_on)
{
    el_events_write(events, json_pack("{s:s, s:I, s:b}", "event", "left", "step", (json_int_t)step,
                                      "job_goes_on", job_goes_on));
    if (job_goes_on)
        el_log("this node has left; the job goes on without it");
    else if (!work_dir)
        el_log("stopped");
    else if (saved && step > 0)
        el_log("stopped; step %" PRId64 " is saved in %s. To resume, run the same command again, "
               "without --fresh.",
               step, work_dir);
    else
        el_log("stopped. Running the same command again keeps every step that is saved in %s and "
               "trains the rest; leave out --fresh.",
               work_dir);
}

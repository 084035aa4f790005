#include "common/workdir/events.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/log.h"

static bool ends_mid_line(int fd)
{
    off_t size = lseek(fd, 0, SEEK_END);
    char last;
    return size > 0 && pread(fd, &last, 1, size - 1) == 1 && last != '\n';
}

el_status el_events_open(el_events *events, const char *work_dir, const char *node, el_error *err)
{
    el_path folder;
    EL_TRY(el_path_join(&folder, work_dir, "events", err));
    EL_TRY(el_make_folder(folder.text, err));
    EL_TRY(el_path_format(&events->path, err, "%s/%s.jsonl", folder.text, node));
    events->fd = open(events->path.text, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (events->fd < 0) return el_fail_errno(err, EL_IO, "cannot write %s", events->path.text);
    events->torn = ends_mid_line(events->fd);
    return EL_OK;
}

void el_events_close(el_events *events)
{
    el_close(&events->fd);
}

static bool write_line(const el_events *events, const json_t *event)
{
    /* Nine digits give back any float exactly. The time needs more, so it is spliced in. */
    char *fields = event ? json_dumps(event, JSON_REAL_PRECISION(9)) : NULL;
    char *line;
    int length = fields ? asprintf(&line, "%s{\"time\": %.6f, %s\n", events->torn ? "\n" : "",
                                   el_unix_seconds(), fields + 1)
                        : -1;
    free(fields);
    if (length < 0) {
        errno = ENOMEM;
        return false;
    }
    bool written = el_write_all(events->fd, line, (size_t)length);
    free(line);
    return written;
}

void el_events_write(el_events *events, json_t *event)
{
    if (events->fd >= 0) {
        bool written = write_line(events, event);
        if (!written && !events->failing)
            el_warn("cannot write %s: %s; events are being lost", events->path.text,
                    strerror(errno));
        events->failing = !written;
        events->torn = !written && ends_mid_line(events->fd);
    }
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

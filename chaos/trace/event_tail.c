#include "chaos/trace/event_tail.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "common/base/files.h"

void el_event_tail_deinit(el_event_tail *tail)
{
    el_close(&tail->fd);
    el_lines_deinit(&tail->lines);
}

static el_status read_on(el_event_tail *tail, el_trace *trace, size_t node, el_error *err)
{
    while (el_lines_read(&tail->lines, tail->fd)) {
        for (json_t *event; (event = el_lines_take(&tail->lines));) {
            el_status status = el_trace_add_event(trace, node, event, err);
            json_decref(event);
            if (status != EL_OK) return status;
        }
    }
    return EL_OK;
}

/* By rotation, or after a purge. */
static bool is_replaced(int fd, const char *path)
{
    struct stat held, named;
    return fstat(fd, &held) == 0 && stat(path, &named) == 0 && held.st_ino != named.st_ino;
}

el_status el_event_tail_read(el_event_tail *tail, const char *work_dir, el_trace *trace,
                             size_t node, el_error *err)
{
    el_path path;
    EL_TRY(el_path_format(&path, err, "%s/events/%s.jsonl", work_dir, trace->nodes[node].name));
    if (tail->fd >= 0 && is_replaced(tail->fd, path.text)) {
        EL_TRY(read_on(tail, trace, node, err));
        el_close(&tail->fd);
    }
    if (tail->fd < 0) tail->fd = open(path.text, O_RDONLY | O_CLOEXEC);
    if (tail->fd >= 0) return read_on(tail, trace, node, err);
    return errno == ENOENT ? EL_OK : el_fail_errno(err, EL_IO, "cannot read %s", path.text);
}

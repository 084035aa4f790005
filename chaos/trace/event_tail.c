#include "chaos/trace/event_tail.h"

#include <errno.h>
#include <fcntl.h>

#include "common/base/files.h"

void el_follower_deinit(el_follower *follower)
{
    el_close(&follower->fd);
    el_lines_deinit(&follower->lines);
}

el_status el_follower_read(el_follower *follower, const char *work_dir, el_history *history,
                           size_t node, el_error *err)
{
    if (follower->fd < 0) {
        el_path path;
        EL_TRY(
            el_path_format(&path, err, "%s/events/%s.jsonl", work_dir, history->nodes[node].name));
        follower->fd = open(path.text, O_RDONLY | O_CLOEXEC);
        if (follower->fd < 0)
            return errno == ENOENT ? EL_OK : el_fail_errno(err, EL_IO, "cannot read %s", path.text);
    }
    while (el_lines_read(&follower->lines, follower->fd)) {
        for (json_t *event; (event = el_lines_take(&follower->lines));) {
            el_status status = el_history_add_event(history, node, event, err);
            json_decref(event);
            if (status != EL_OK) return status;
        }
    }
    return EL_OK;
}

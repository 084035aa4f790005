#include "storage/mark.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "common/base/text.h"
#include "common/workdir/workdir.h"

static bool find_path(el_path *out, const char *work_dir, el_token mark)
{
    char name[32];
    el_error ignored;
    el_format(name, sizeof name, "mark-%" PRIx64, (uint64_t)mark);
    return el_workdir_lock_path(out, work_dir, name, &ignored) == EL_OK;
}

el_token el_mark_leave(const char *work_dir)
{
    el_token mark = el_token_create();
    el_path path;
    if (!find_path(&path, work_dir, mark)) return 0;
    int fd = open(path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0) return 0;
    el_close(&fd);
    return mark;
}

bool el_mark_is_absent(const char *work_dir, el_token mark)
{
    el_path path;
    return find_path(&path, work_dir, mark) && !el_exists(path.text) && errno == ENOENT;
}

bool el_mark_remove(const char *work_dir, el_token mark)
{
    el_path path;
    return find_path(&path, work_dir, mark) && unlink(path.text) == 0;
}

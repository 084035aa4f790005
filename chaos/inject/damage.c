#include "chaos/inject/damage.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/text.h"

typedef struct {
    const char *work_dir;
    DIR *folder;
    el_path path; /* this and the next two describe the present checkpoint */
    int64_t step;
    bool marked;
} walk;

/* Start with {.work_dir = ...}, and go on until it returns false. */
static bool next_checkpoint(walk *w)
{
    el_error ignored;
    if (!w->folder && el_path_join(&w->path, w->work_dir, "checkpoints", &ignored) == EL_OK)
        w->folder = opendir(w->path.text);
    if (!w->folder) return false;
    for (const struct dirent *entry; (entry = readdir(w->folder));) {
        el_path note;
        if (!el_starts_with(entry->d_name, "step-") ||
            el_path_format(&w->path, &ignored, "%s/checkpoints/%s", w->work_dir, entry->d_name) !=
                EL_OK ||
            el_path_join(&note, w->path.text, "damaged.txt", &ignored) != EL_OK)
            continue;
        w->step = strtoll(entry->d_name + strlen("step-"), NULL, 10);
        w->marked = el_exists(note.text);
        return true;
    }
    closedir(w->folder);
    return false;
}

/* The highest step below `limit` that has a good checkpoint, or -1. */
static int64_t newest_below(const char *work_dir, int64_t limit)
{
    int64_t newest = -1;
    for (walk w = {.work_dir = work_dir}; next_checkpoint(&w);)
        if (!w.marked && w.step < limit) newest = EL_MAX(newest, w.step);
    return newest;
}

bool el_damage_is_survivable(const char *work_dir)
{
    return newest_below(work_dir, newest_below(work_dir, INT64_MAX)) >= 0;
}

static bool flip_middle_byte(int folder_fd, const char *name)
{
    int fd = openat(folder_fd, name, O_RDWR | O_CLOEXEC);
    off_t middle = fd >= 0 ? lseek(fd, 0, SEEK_END) / 2 : 0;
    uint8_t byte = 0;
    bool done = middle > 0 && pread(fd, &byte, 1, middle) == 1 &&
                pwrite(fd, &(uint8_t){byte ^ 1U}, 1, middle) == 1;
    el_close(&fd);
    return done;
}

static el_status damage(const char *checkpoint, el_error *err)
{
    DIR *folder = opendir(checkpoint);
    if (!folder) return el_fail_errno(err, EL_IO, "cannot read %s", checkpoint);
    bool done = false;
    for (const struct dirent *entry; !done && (entry = readdir(folder));)
        done =
            el_ends_with(entry->d_name, ".lmdb") && flip_middle_byte(dirfd(folder), entry->d_name);
    closedir(folder);
    return done ? EL_OK : el_fail(err, EL_IO, "cannot change any shard in %s", checkpoint);
}

el_status el_damage_newest(const char *work_dir, el_path *out, el_error *err)
{
    int64_t step = newest_below(work_dir, INT64_MAX);
    el_status status = EL_OK;
    *out = (el_path){0};
    for (walk w = {.work_dir = work_dir}; next_checkpoint(&w);) {
        if (status != EL_OK || w.step != step || w.marked) continue;
        status = damage(w.path.text, err);
        if (strcmp(w.path.text, out->text) > 0) *out = w.path;
    }
    return status;
}

bool el_damage_was_found(const char *work_dir, const el_path *checkpoint)
{
    bool found = false;
    for (walk w = {.work_dir = work_dir}; next_checkpoint(&w);)
        found |= w.marked && el_same(w.path.text, checkpoint->text);
    return found;
}

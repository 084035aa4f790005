#include "common/workdir/workdir.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "common/base/async_writer.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/workdir/event_history.h"

enum { LOCK_WAIT_MS = 20000, TOUCH_EVERY_S = 3600 };

el_status el_workdir_default(el_path *out, const char *job_path, el_error *err)
{
    const char *name = el_path_name(job_path);
    size_t length = strlen(name);
    const char *dot = strrchr(name, '.');
    if (dot && dot > name && (el_same(dot, ".json") || el_same(dot, ".py")))
        length = (size_t)(dot - name);
    return el_path_format(out, err, "runs/%.*s", (int)length, name);
}

/* A folder that the user has made keeps its permissions. */
static el_status make_private(const char *work_dir, el_error *err)
{
    if (el_is_folder(work_dir)) return EL_OK;
    el_path path;
    el_path parent;
    EL_TRY(el_path_resolve(&path, work_dir, err));
    el_path_parent(&parent, path.text);
    EL_TRY(el_make_folder(parent.text, err));
    if (mkdir(path.text, 0700) == 0 || errno == EEXIST) return EL_OK;
    return el_fail_errno(err, EL_IO, "cannot make %s", path.text);
}

el_status el_workdir_lock_path(el_path *out, const char *work_dir, const char *name, el_error *err)
{
    el_path folder;
    EL_TRY(el_path_join(&folder, work_dir, EL_LOCKS_FOLDER, err));
    if (make_private(work_dir, err) != EL_OK || el_make_folder(folder.text, err) != EL_OK) {
        el_error_prefix(err, "cannot use %s as the work folder", work_dir);
        return err->status = EL_INVALID;
    }
    return el_path_join(out, folder.text, name, err);
}

el_status el_workdir_lock(const char *work_dir, const char *name, int operation, int *out_fd,
                          el_error *err)
{
    el_path path;
    EL_TRY(el_workdir_lock_path(&path, work_dir, name, err));
    int fd = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (fd < 0) return el_fail_errno(err, EL_INVALID, "cannot use the work folder: %s", path.text);

    el_status status = EL_OK;
    uint64_t deadline_ms = el_now_ms() + LOCK_WAIT_MS;
    while (fd >= 0 && flock(fd, operation | LOCK_NB) != 0) {
        if (errno == ENOSYS || errno == ENOLCK || errno == EOPNOTSUPP)
            status = el_fail_errno(
                err, EL_INVALID,
                "cannot use %s as the work folder, as its file system has no flock", work_dir);
        else if (errno != EWOULDBLOCK)
            status = el_fail_errno(err, EL_IO, "cannot lock %s", path.text);
        else if (el_now_ms() > deadline_ms)
            status = el_fail(err, EL_IO, "another process has held %s for %d s", path.text,
                             LOCK_WAIT_MS / 1000);
        if (status != EL_OK || (operation & LOCK_NB))
            el_close(&fd);
        else
            el_sleep_seconds(0.002);
    }
    if (status == EL_OK) *out_fd = fd;
    return status;
}

bool el_workdir_lock_is_gone(const char *path, int fd)
{
    struct stat named, held;
    if (stat(path, &named) != 0) return errno == ENOENT || errno == ESTALE;
    if (fstat(fd, &held) != 0) return errno == ESTALE;
    return named.st_dev != held.st_dev || named.st_ino != held.st_ino;
}

static int touch(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    (void)info, (void)kind, (void)walk;
    (void)utimensat(AT_FDCWD, path, NULL, AT_SYMLINK_NOFOLLOW); /* what is purged is put back */
    return 0;
}

/* All nodes go by one file's age, so one of them does it for all. */
void el_workdir_touch_locks(const char *work_dir)
{
    el_path folder, live;
    el_error ignored;
    struct stat info;
    if (el_path_join(&folder, work_dir, EL_LOCKS_FOLDER, &ignored) == EL_OK &&
        el_path_join(&live, folder.text, "live", &ignored) == EL_OK &&
        stat(live.text, &info) == 0 && (double)info.st_mtime + TOUCH_EVERY_S < el_unix_seconds())
        (void)nftw(folder.text, touch, 4, FTW_PHYS);
}

static el_status pick_archive(el_path *out, const char *work_dir, el_error *err)
{
    char stamp[32];
    time_t now = time(NULL);
    struct tm parts;
    if (!gmtime_r(&now, &parts) || strftime(stamp, sizeof stamp, "%Y%m%dT%H%M%SZ", &parts) == 0)
        return el_fail(err, EL_IO, "the clock gives no date");
    EL_TRY(el_path_format(out, err, "%s/earlier/%s", work_dir, stamp));
    for (int again = 2; el_exists(out->text); again++)
        EL_TRY(el_path_format(out, err, "%s/earlier/%s-%d", work_dir, stamp, again));
    return EL_OK;
}

/* A file that ends before its opening does counts too, from `least_bytes` on. */
static bool is_file_like(const char *path, const char *ending, const char *opening,
                         ssize_t least_bytes)
{
    int fd = el_ends_with(path, ending) ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    char start[32];
    ssize_t length = fd >= 0 ? read(fd, start, EL_MIN(strlen(opening), sizeof start)) : -1;
    el_close(&fd);
    return length >= least_bytes && memcmp(start, opening, (size_t)length) == 0;
}

static bool is_events_file(const char *path)
{
    const char *opening = "{\"time\": ";
    return is_file_like(path, ".jsonl", opening, 0) ||
           is_file_like(path, ".jsonl" EL_ROTATED_SUFFIX, opening, 1) ||
           is_file_like(path, ".jsonl" EL_HISTORY_SUFFIX, opening, 1);
}

static bool is_metrics_file(const char *path)
{
    return is_file_like(path, ".csv", EL_CSV_HEADING, 1);
}

/* An empty one may be where a shell is sending this very command's output. */
static bool is_log(const char *path)
{
    return is_file_like(path, ".log", EL_LOG_HEADING, 1) ||
           is_file_like(path, ".log" EL_ROTATED_SUFFIX, EL_LOG_HEADING, 1);
}

static bool is_curve(const char *path)
{
    return el_starts_with(el_path_name(path), EL_CURVE_NAME);
}

/* step-<step>-<token>, behind a hidden prefix while it is being written or removed. */
static bool is_checkpoint(const char *path)
{
    return fnmatch("?(.+([a-z])-)step-+([0-9])-+([0-9a-f])", el_path_name(path), FNM_EXTMATCH) == 0;
}

/* <digest of the data>-<sample> */
static bool is_bad_image_note(const char *path)
{
    return fnmatch("+([0-9a-f])-+([0-9])", el_path_name(path), FNM_EXTMATCH) == 0;
}

/* The folders that a run fills. Users keep files of their own under such names too. */
typedef struct {
    const char *name;
    bool (*is_ours)(const char *path);
} run_part;

static const run_part PARTS[] = {{"events", is_events_file},
                                 {"bad-images", is_bad_image_note},
                                 {"checkpoints", is_checkpoint},
                                 {"metrics", is_metrics_file},
                                 {"logs", is_log},
                                 {"tensorboard", is_curve}};

static int is_not_dots(const struct dirent *entry)
{
    return !el_same(entry->d_name, ".") && !el_same(entry->d_name, "..");
}

static el_status move_into(const char *folder, const char *path, el_error *err)
{
    el_path to;
    EL_TRY(el_path_join(&to, folder, el_path_name(path), err));
    EL_TRY(el_make_folder(folder, err));
    if (rename(path, to.text) == 0) return EL_OK;
    return el_fail_errno(err, EL_IO, "cannot move %s to %s", path, to.text);
}

/* A folder that is all ours moves in one step, which a crash cannot leave half done. */
static el_status move_entries(const run_part *part, const char *folder, struct dirent **entries,
                              size_t count, const char *archive, el_error *err)
{
    el_path path;
    size_t ours = 0;
    for (size_t i = 0; i < count; i++) {
        EL_TRY(el_path_join(&path, folder, entries[i]->d_name, err));
        ours += part->is_ours(path.text);
    }
    if (ours > 0 && ours == count) return move_into(archive, folder, err);
    el_path target;
    EL_TRY(el_path_join(&target, archive, part->name, err));
    for (size_t i = 0; i < count; i++) {
        EL_TRY(el_path_join(&path, folder, entries[i]->d_name, err));
        if (part->is_ours(path.text)) EL_TRY(move_into(target.text, path.text, err));
    }
    return EL_OK;
}

static el_status move_part(const run_part *part, const char *work_dir, const char *archive,
                           el_error *err)
{
    el_path folder;
    EL_TRY(el_path_join(&folder, work_dir, part->name, err));
    if (!el_is_folder(folder.text)) return EL_OK;
    struct dirent **entries;
    int count = scandir(folder.text, &entries, is_not_dots, versionsort);
    if (count < 0) return el_fail_errno(err, EL_IO, "cannot list %s", folder.text);
    el_status status = move_entries(part, folder.text, entries, (size_t)count, archive, err);
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
    return status;
}

el_status el_workdir_move_run_aside(const char *work_dir, el_error *err)
{
    el_path archive;
    EL_TRY(pick_archive(&archive, work_dir, err));
    for (size_t i = 0; i < EL_COUNT(PARTS); i++)
        EL_TRY(move_part(&PARTS[i], work_dir, archive.text, err));
    if (el_exists(archive.text)) el_log("moved the earlier run to %s", archive.text);
    return EL_OK;
}

bool el_workdir_has_checkpoint(const char *work_dir)
{
    el_path path;
    el_error ignored;
    if (el_path_join(&path, work_dir, "checkpoints", &ignored) != EL_OK) return false;
    DIR *folder = opendir(path.text);
    if (!folder) return false;
    bool found = false;
    for (const struct dirent *entry; !found && (entry = readdir(folder));)
        found = entry->d_name[0] != '.' && is_checkpoint(entry->d_name);
    closedir(folder);
    return found;
}

el_status el_workdir_check_outside(const char *work_dir, const char *source, el_error *err)
{
    el_path sought;
    el_path folder;
    EL_TRY(el_path_resolve(&sought, source, err));
    EL_TRY(el_path_resolve(&folder, work_dir, err));
    bool held = el_same(sought.text, folder.text);
    for (size_t i = 0; i < EL_COUNT(PARTS) && !held; i++) {
        el_path part;
        EL_TRY(el_path_join(&part, work_dir, PARTS[i].name, err));
        EL_TRY(el_path_resolve(&folder, part.text, err));
        if (!el_starts_with(sought.text, folder.text)) continue;
        char next = sought.text[strlen(folder.text)];
        held = next == '\0' || next == '/';
    }
    if (!held) return EL_OK;
    return el_fail(err, EL_INVALID,
                   "the starting point %s is part of the run in %s, which --fresh would move aside."
                   "\nTo start from it, give another --work-dir; to go on with that run, leave out "
                   "both --fresh and the starting point.",
                   source, work_dir);
}

static el_status stop_mark(el_path *out, const char *work_dir, const char *job_id, el_error *err)
{
    return el_path_format(out, err, "%s/" EL_LOCKS_FOLDER "/stopped-%s", work_dir, job_id);
}

el_status el_workdir_mark_stopped(const char *work_dir, const char *job_id, el_error *err)
{
    el_path path;
    EL_TRY(el_workdir_lock_path(&path, work_dir, "", err));
    EL_TRY(stop_mark(&path, work_dir, job_id, err));
    return el_replace_file(path.text, "", 0, err);
}

el_status el_workdir_unmark_stopped(const char *work_dir, const char *job_id, el_error *err)
{
    el_path path;
    EL_TRY(stop_mark(&path, work_dir, job_id, err));
    if (unlink(path.text) == 0 || errno == ENOENT) return EL_OK;
    return el_fail_errno(err, EL_IO, "cannot remove %s", path.text);
}

bool el_workdir_is_stopped(const char *work_dir, const char *job_id)
{
    el_path path;
    el_error ignored;
    return stop_mark(&path, work_dir, job_id, &ignored) == EL_OK && el_exists(path.text);
}

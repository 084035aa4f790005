#include "trainer/metrics/curve.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "common/workdir/workdir.h"
#include "trainer/metrics/tfevents.h"

enum { BLOCK_BYTES = 32 << 10, ATTEMPT_LIMIT = 16 };

typedef enum { FILE_EQUAL, FILE_DIFFERS, FILE_FAILED } file_state;

void el_curve_deinit(el_curve *curve)
{
    free(curve->points);
    *curve = (el_curve){0};
}

el_status el_curve_set(el_curve *curve, size_t first, const elastic_point *points, size_t count,
                       el_error *err)
{
    EL_ASSERT(first <= curve->count && count > 0);
    if (first + count > curve->capacity) {
        size_t capacity = 2 * (first + count);
        elastic_point *grown = reallocarray(curve->points, capacity, sizeof *grown);
        if (!grown) return el_fail_nomem(err, "keeping the curve for TensorBoard");
        curve->points = grown;
        curve->capacity = capacity;
    }
    memcpy(curve->points + first, points, count * sizeof *points);
    curve->count = first + count;
    if (first < curve->done) curve->done = curve->done_bytes = 0;
    return EL_OK;
}

static size_t encode(uint8_t *out, const elastic_point *point)
{
    bool training = point->kind == ELASTIC_TRAIN;
    const el_tf_scalar scalars[] = {
        {training ? "train/loss" : "test/loss", point->values[EL_CURVE_LOSS]},
        {training ? "train/top1" : "test/top1", point->values[EL_CURVE_TOP1]},
        {training ? "train/lr" : "test/top5", point->values[EL_CURVE_RATE_OR_TOP5]}};
    return el_tf_scalars(out, point->time, point->step, scalars, EL_COUNT(scalars));
}

/* A file that merely goes further is left alone, as another writer may be ahead of this one. */
static file_state extend(int fd, size_t offset, const uint8_t *block, size_t bytes)
{
    uint8_t found[BLOCK_BYTES];
    ssize_t got = pread(fd, found, bytes, (off_t)offset);
    if (got < 0) return FILE_FAILED;
    if (memcmp(found, block, (size_t)got) != 0) return FILE_DIFFERS;
    off_t end = (off_t)offset + got;
    bool written =
        lseek(fd, end, SEEK_SET) == end && el_write_all(fd, block + got, bytes - (size_t)got);
    return written ? FILE_EQUAL : FILE_FAILED;
}

/* FILE_FAILED comes with errno. */
static file_state catch_up(el_curve *curve, int fd)
{
    struct stat info;
    if (fstat(fd, &info) != 0) return FILE_FAILED;
    if ((size_t)info.st_size < curve->done_bytes) curve->done = curve->done_bytes = 0;
    while (curve->done < curve->count) {
        uint8_t block[BLOCK_BYTES];
        size_t next = curve->done;
        size_t bytes = next == 0 ? el_tf_heading(block, curve->points->time) : 0;
        while (next < curve->count && bytes + EL_TF_MAX_RECORD_BYTES <= sizeof block)
            bytes += encode(block + bytes, &curve->points[next++]);
        file_state state = extend(fd, curve->done_bytes, block, bytes);
        if (state != FILE_EQUAL) return state;
        curve->done = next;
        curve->done_bytes += bytes;
    }
    return FILE_EQUAL;
}

/* The number that ends the name of a curve's file: 0 if it has none, and -1 for any other file. */
static int64_t stamp_of(const char *name)
{
    int64_t stamp;
    if (el_same(name, EL_CURVE_NAME)) return 0;
    return el_starts_with(name, EL_CURVE_NAME ".") &&
                   el_parse_integer(name + sizeof EL_CURVE_NAME, &stamp) && stamp < INT64_MAX
               ? EL_MAX(stamp, -1)
               : -1;
}

/* Takes the folder's newest file, or "" if it has none, and removes the others. */
static bool take_newest(el_curve *curve, DIR *folder)
{
    *curve->name = '\0';
    curve->done = curve->done_bytes = 0;
    rewinddir(folder);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (stamp_of(entry->d_name) < 0) continue;
        bool is_newer = stamp_of(entry->d_name) > stamp_of(curve->name);
        const char *older = is_newer ? curve->name : entry->d_name;
        if (*older && unlinkat(dirfd(folder), older, 0) != 0 && errno != ENOENT) return false;
        if (is_newer) el_copy(curve->name, sizeof curve->name, entry->d_name);
    }
    return true;
}

/* Leaves the present file for one that another writer has made meanwhile, or else for a new one. */
static bool change_file(el_curve *curve, DIR *folder)
{
    int64_t left = stamp_of(curve->name);
    if (!take_newest(curve, folder)) return false;
    if (stamp_of(curve->name) > left) return true;
    char name[sizeof curve->name];
    el_format(name, sizeof name, EL_CURVE_NAME ".%016" PRId64,
              EL_MAX((int64_t)(el_unix_seconds() * 1e6), left + 1));
    int fd = openat(dirfd(folder), name, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    return fd >= 0 && close(fd) == 0 && take_newest(curve, folder);
}

static file_state write_file(el_curve *curve, DIR *folder)
{
    int fd = openat(dirfd(folder), curve->name, O_RDWR | O_CLOEXEC);
    if (fd < 0) return errno == ENOENT ? FILE_DIFFERS : FILE_FAILED;
    file_state state = catch_up(curve, fd);
    int cause = errno;
    /* A network file system may report a failed write only now. */
    if (close(fd) != 0 && state == FILE_EQUAL) return FILE_FAILED;
    errno = cause;
    return state;
}

el_status el_curve_write(el_curve *curve, const char *folder, el_error *err)
{
    DIR *entries = opendir(folder);
    if (!entries && errno == ENOENT && (mkdir(folder, 0777) == 0 || errno == EEXIST))
        entries = opendir(folder);
    if (!entries) return el_fail_errno(err, EL_IO, "cannot write %s", folder);
    file_state state = write_file(curve, entries);
    for (int attempt = 0; state == FILE_DIFFERS && attempt < ATTEMPT_LIMIT; attempt++)
        state = change_file(curve, entries) ? write_file(curve, entries) : FILE_FAILED;
    el_status status = EL_OK;
    if (state == FILE_FAILED)
        status = el_fail_errno(err, EL_IO, "cannot write %s/%s", folder, curve->name);
    if (state == FILE_DIFFERS)
        status = el_fail(err, EL_IO, "something else keeps writing another curve to %s", folder);
    (void)closedir(entries);
    return status;
}

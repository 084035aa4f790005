#include "storage/store/staging.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#define ZFS_MAGIC 0x2fc12fc1

/* Lists the local kinds, since a cluster file system that nobody thought of must not pass. */
static bool is_local(const char *folder)
{
    static const uint32_t kinds[] = {EXT4_SUPER_MAGIC,     XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
                                     F2FS_SUPER_MAGIC,     ZFS_MAGIC,       TMPFS_MAGIC,
                                     OVERLAYFS_SUPER_MAGIC};
    struct statfs info;
    if (statfs(folder, &info) != 0) return false;
    for (size_t i = 0; i < EL_COUNT(kinds); i++)
        if ((uint32_t)info.f_type == kinds[i]) return true;
    return false;
}

el_status el_staging_open(el_staging *staging, const char *path, el_error *err)
{
    el_path folder;
    el_path_parent(&folder, path);
    staging->fd = -1;
    if (is_local(folder.text)) return el_path_format(&staging->path, err, "%s", path);
    staging->fd = memfd_create("shard", MFD_CLOEXEC);
    if (staging->fd < 0) return el_fail_errno(err, EL_IO, "cannot make a local copy of %s", path);
    return el_path_format(&staging->path, err, "/proc/self/fd/%d", staging->fd);
}

static el_status pour(int in, const char *from, int out, const char *to,
                      const atomic_bool *cancelled, el_error *err)
{
    uint8_t block[65536];
    while (!cancelled || !*cancelled) {
        ssize_t got = read(in, block, sizeof block);
        if (got < 0 && errno == EINTR) continue;
        if (got < 0) return el_fail_errno(err, EL_IO, "cannot read %s", from);
        if (got == 0 ? fsync(out) != 0 : !el_write_all(out, block, (size_t)got))
            return el_fail_errno(err, EL_IO, "cannot write %s", to);
        if (got == 0) return EL_OK;
    }
    return el_fail(err, EL_PEER_LOST, "writing %s was cancelled", to);
}

el_status el_copy_file(const char *from, const char *to, const atomic_bool *cancelled,
                       el_error *err)
{
    int in = open(from, O_RDONLY | O_CLOEXEC);
    if (in < 0) return el_fail_errno(err, EL_IO, "cannot read %s", from);
    int out = open(to, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    el_status status = out < 0 ? el_fail_errno(err, EL_IO, "cannot write %s", to)
                               : pour(in, from, out, to, cancelled, err);
    el_close(&in);
    el_close(&out);
    return status;
}

el_status el_staging_fetch(const el_staging *staging, const char *path, el_error *err)
{
    return staging->fd < 0 ? EL_OK : el_copy_file(path, staging->path.text, NULL, err);
}

el_status el_staging_store(const el_staging *staging, const char *path,
                           const atomic_bool *cancelled, el_error *err)
{
    if (staging->fd < 0) return el_sync_path(path, err);
    return el_copy_file(staging->path.text, path, cancelled, err);
}

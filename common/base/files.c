#include "common/base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/random.h"
#include "common/base/text.h"

el_status el_path_format(el_path *out, el_error *err, const char *format, ...)
{
    el_path path;
    va_list args;
    va_start(args, format);
    bool fitted = el_vformat(path.text, sizeof path.text, format, args);
    va_end(args);
    *out = path;
    if (fitted) return EL_OK;
    return el_fail(err, EL_INVALID, "%.100s...: a path may have at most %d bytes", path.text,
                   PATH_MAX - 1);
}

el_status el_path_join(el_path *out, const char *folder, const char *name, el_error *err)
{
    return el_path_format(out, err, "%s%s%s", folder, el_ends_with(folder, "/") ? "" : "/", name);
}

el_status el_path_resolve(el_path *out, const char *path, el_error *err)
{
    el_path rest;
    EL_TRY(el_path_format(&rest, err, "%s", path));
    if (!realpath(path[0] == '/' ? "/" : ".", out->text))
        return el_fail_errno(err, EL_IO, "cannot find the current folder");
    char *position;
    for (char *name = strtok_r(rest.text, "/", &position); name;
         name = strtok_r(NULL, "/", &position)) {
        el_path joined;
        EL_TRY(el_path_join(&joined, out->text, name, err));
        if (!realpath(joined.text, out->text)) *out = joined;
    }
    return EL_OK;
}

void el_path_parent(el_path *out, const char *path)
{
    const char *slash = strrchr(path, '/');
    if (slash)
        el_format(out->text, sizeof out->text, "%.*s", EL_MAX((int)(slash - path), 1), path);
    else
        el_copy(out->text, sizeof out->text, ".");
}

const char *el_path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool el_is_url(const char *text)
{
    return el_starts_with(text, "https://") || el_starts_with(text, "http://") ||
           el_starts_with(text, "hf:");
}

bool el_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

bool el_is_folder(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

el_status el_make_folder(const char *path, el_error *err)
{
    el_path part;
    EL_TRY(el_path_format(&part, err, "%s/", path));
    for (char *slash = strchr(part.text + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(part.text, 0777) != 0) {
            int cause = errno == EEXIST ? ENOTDIR : errno;
            if (!el_is_folder(part.text)) {
                errno = cause;
                return el_fail_errno(err, EL_IO, "cannot make the folder %s", part.text);
            }
        }
        *slash = '/';
    }
    return EL_OK;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    (void)info, (void)kind, (void)walk;
    return remove(path) == 0 || errno == ENOENT ? 0 : -1;
}

el_status el_remove_tree(const char *path, el_error *err)
{
    if (nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT) return EL_OK;
    return el_fail_errno(err, EL_IO, "cannot remove %s", path);
}

el_status el_sync_path(const char *path, el_error *err)
{
    el_status status = EL_OK;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    /* Some network file systems cannot sync a folder, and say so with EINVAL. */
    if (fd < 0 || (fsync(fd) != 0 && errno != EINVAL))
        status = el_fail_errno(err, EL_IO, "cannot flush %s to the disk", path);
    el_close(&fd);
    return status;
}

bool el_write_all(int fd, const void *bytes, size_t count)
{
    const char *next = bytes;
    while (count > 0) {
        ssize_t wrote = write(fd, next, count);
        if (wrote < 0 && errno == EINTR) continue;
        if (wrote < 0) return false;
        next += wrote;
        count -= (size_t)wrote;
    }
    return true;
}

void el_close(int *fd)
{
    if (*fd >= 0) close(*fd);
    *fd = -1;
}

/* Reads to the end instead of trusting the size, which pipes and /proc do not have. */
static el_status read_to_end(int fd, size_t limit_bytes, el_status blame, char **text, size_t *used,
                             el_error *err)
{
    size_t capacity = 0;
    for (;;) {
        if (*used == capacity) {
            capacity = 2 * capacity + 4096;
            char *grown = realloc(*text, capacity + 1);
            if (!grown) return el_fail_nomem(err, "reading it");
            *text = grown;
        }
        ssize_t got = read(fd, *text + *used, capacity - *used);
        if (got < 0 && errno == EINTR) continue;
        if (got < 0) return el_fail_errno(err, blame, "cannot read it");
        *used += (size_t)got;
        (*text)[*used] = '\0';
        if (*used > limit_bytes)
            return el_fail(err, blame, "it is larger than the limit of %zu bytes", limit_bytes);
        if (got == 0) return EL_OK;
    }
}

el_status el_read_file(const char *path, size_t limit_bytes, el_status blame, char **out,
                       size_t *out_bytes, el_error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return el_fail_errno(err, blame, "%s", path);
    char *text = NULL;
    size_t used = 0;
    el_status status = read_to_end(fd, limit_bytes, blame, &text, &used, err);
    close(fd);
    if (status != EL_OK) {
        free(text);
        el_error_prefix(err, "%s", path);
        return status;
    }
    *out = text;
    *out_bytes = used;
    return EL_OK;
}

#define OWN_DESCRIPTORS "/proc/self/fd"

el_status el_atomic_file_open(el_atomic_file *draft, const char *path, el_error *err)
{
    EL_TRY(el_path_format(&draft->path, err, "%s", path));
    EL_TRY(el_path_format(&draft->draft, err, "%s.%" PRIx64 ".tmp", path, el_token_create()));
    el_path folder;
    el_path_parent(&folder, path);
    draft->fd =
        el_exists(OWN_DESCRIPTORS) ? open(folder.text, O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666) : -1;
    draft->nameless = draft->fd >= 0;
    if (!draft->nameless)
        draft->fd = open(draft->draft.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    return draft->fd >= 0 ? EL_OK : el_fail_errno(err, EL_IO, "cannot write %s", path);
}

el_status el_atomic_file_write(el_atomic_file *draft, const void *bytes, size_t count,
                               el_error *err)
{
    if (el_write_all(draft->fd, bytes, count)) return EL_OK;
    return el_fail_errno(err, EL_IO, "cannot write %s", draft->path.text);
}

/* A link cannot replace a file, so the draft gets a name of its own first. */
static bool name_draft(const el_atomic_file *draft)
{
    char link[64];
    el_format(link, sizeof link, OWN_DESCRIPTORS "/%d", draft->fd);
    return !draft->nameless ||
           linkat(AT_FDCWD, link, AT_FDCWD, draft->draft.text, AT_SYMLINK_FOLLOW) == 0;
}

el_status el_atomic_file_close(el_atomic_file *draft, el_status status, el_error *err)
{
    if (status == EL_OK && (fsync(draft->fd) != 0 || !name_draft(draft) ||
                            rename(draft->draft.text, draft->path.text) != 0))
        status = el_fail_errno(err, EL_IO, "cannot write %s", draft->path.text);
    el_close(&draft->fd);
    if (status != EL_OK) unlink(draft->draft.text);
    return status;
}

el_status el_replace_file(const char *path, const void *bytes, size_t count, el_error *err)
{
    el_atomic_file draft;
    EL_TRY(el_atomic_file_open(&draft, path, err));
    return el_atomic_file_close(&draft, el_atomic_file_write(&draft, bytes, count, err), err);
}

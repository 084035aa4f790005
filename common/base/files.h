/* Files and folders. Every error names its path, and every descriptor is close-on-exec. */
#ifndef EL_COMMON_BASE_FILES_H
#define EL_COMMON_BASE_FILES_H

#include <limits.h>
#include <stdbool.h>

#include "common/base/error.h"

enum { EL_JOB_FILE_LIMIT_BYTES = 1 << 20 };

typedef struct {
    char text[PATH_MAX];
} el_path;

/* Fails if the path is too long. The arguments may point into `out`. */
el_status el_path_format(el_path *out, el_error *err, const char *format, ...) EL_PRINTF(3);
el_status el_path_join(el_path *out, const char *folder, const char *name, el_error *err);
/* The absolute path without links, as far as it exists yet. */
el_status el_path_resolve(el_path *out, const char *path, el_error *err);
/* The folder that holds `path`; "." if it names none. */
void el_path_parent(el_path *out, const char *path);
const char *el_path_name(const char *path);

/* Whether it is no path at all, but an HTTP URL or hf:OWNER/NAME. */
bool el_is_url(const char *text);
bool el_exists(const char *path);
bool el_is_folder(const char *path);
/* Makes the folder and any missing parents. */
el_status el_make_folder(const char *path, el_error *err);
/* Removes a file or a whole folder, following no links. A missing one is no error. */
el_status el_remove_tree(const char *path, el_error *err);
/* Flushes a file, or a folder's entries, to the disk. */
el_status el_sync_path(const char *path, el_error *err);

/* Returns false, with errno set, unless every byte was written. */
bool el_write_all(int fd, const void *bytes, size_t count);
/* Closes the descriptor unless it is negative, and sets it to -1. */
void el_close(int *fd);

/* Reads a whole file of at most `limit_bytes`, and adds a NUL. Free the result. Failures other
 * than for lack of memory have the status `blame`. */
el_status el_read_file(const char *path, size_t limit_bytes, el_status blame, char **out,
                       size_t *out_bytes, el_error *err);

/* A file that takes the place of `path` only once it is whole and on the disk. Until then it has no
 * name, where the file system allows that, so that not even SIGKILL leaves a part behind. */
typedef struct {
    int fd;
    bool nameless;
    el_path path;
    el_path draft;
} el_atomic_file;

el_status el_atomic_file_open(el_atomic_file *draft, const char *path, el_error *err);
el_status el_atomic_file_write(el_atomic_file *draft, const void *bytes, size_t count,
                               el_error *err);
/* Publishes an open draft if `status` is EL_OK and removes it otherwise; returns the outcome. */
el_status el_atomic_file_close(el_atomic_file *draft, el_status status, el_error *err);
/* The three calls above in one. */
el_status el_replace_file(const char *path, const void *bytes, size_t count, el_error *err);

#endif

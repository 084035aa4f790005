#include "storage/store/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/fault_point.h"
#include "common/base/text.h"
#include "storage/store/staging.h"

#define UNPUBLISHED_PREFIX ".partial-"
/* What follows a file's name until it is whole. */
#define DRAFT_FORMAT "%s.%" PRIx64 ".tmp"

static el_status folder_of(const el_store *store, const char *checkpoint, bool unpublished,
                           el_path *out, el_error *err)
{
    if (!*checkpoint) return el_path_format(out, err, "%s", store->location.text);
    char name[NAME_MAX + 1];
    el_format(name, sizeof name, "%s%s", unpublished ? UNPUBLISHED_PREFIX : "", checkpoint);
    return el_path_join(out, store->location.text, name, err);
}

static bool is_missing(const char *path)
{
    return !el_exists(path) && errno == ENOENT;
}

/* The folder that has the checkpoint's files now, or is to get them. */
static el_status find_folder(const el_store *store, const char *checkpoint, el_path *out,
                             bool *unpublished, el_error *err)
{
    EL_TRY(folder_of(store, checkpoint, false, out, err));
    *unpublished = *checkpoint && is_missing(out->text);
    return *unpublished ? folder_of(store, checkpoint, true, out, err) : EL_OK;
}

static el_status write_draft(const char *draft, const char *path, const el_file_callback *writer,
                             const atomic_bool *cancelled, el_error *err)
{
    el_staging staging;
    EL_TRY(el_staging_open(&staging, draft, err));
    el_status status = writer->run(writer->user, &(el_local_file){staging.path.text, path}, err);
    if (status == EL_OK) status = el_staging_store(&staging, draft, cancelled, err);
    el_close(&staging.fd);
    if (status == EL_OK && cancelled && *cancelled)
        return el_fail(err, EL_PEER_LOST, "writing %s was cancelled", path);
    return status;
}

static el_status put_empty(const char *folder, const char *path, el_error *err)
{
    int fd = el_make_folder(folder, err) == EL_OK
                 ? open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)
                 : -1;
    if (fd >= 0) {
        el_close(&fd);
        return EL_OK;
    }
    bool lasts = errno == EACCES || errno == EPERM || errno == EROFS || errno == ENOTDIR;
    el_status status = lasts ? EL_INVALID : EL_IO;
    return el_fail_errno(err, status, "cannot write in %s", folder);
}

static el_status put(const el_store *store, const el_store_key *key, const el_file_callback *writer,
                     const atomic_bool *cancelled, el_error *err)
{
    (void)el_fault_point(EL_POINT_STORE_CALLED);
    el_path folder, path, draft;
    bool unpublished;
    EL_TRY(find_folder(store, key->checkpoint, &folder, &unpublished, err));
    EL_TRY(el_path_join(&path, folder.text, key->file, err));
    EL_TRY(el_path_format(&draft, err, DRAFT_FORMAT, path.text, el_token_create()));
    if (!writer) return put_empty(folder.text, path.text, err);
    if (unpublished || !*key->checkpoint) EL_TRY(el_make_folder(folder.text, err));

    el_status status = write_draft(draft.text, path.text, writer, cancelled, err);
    if (status == EL_OK && rename(draft.text, path.text) != 0)
        status = el_fail_errno(err, EL_IO, "cannot write %s", path.text);
    if (status != EL_OK) {
        unlink(draft.text);
        return status;
    }
    /* Another node's manifest may come to rely on these names before this folder has its own. */
    EL_TRY(el_sync_path(folder.text, err));
    return el_sync_path(store->location.text, err);
}

/* Goes by the descriptor, as another publisher may rename the folder meanwhile. Sets errno. */
static bool write_manifest(int folder, const char *text)
{
    char draft[64];
    el_format(draft, sizeof draft, DRAFT_FORMAT, EL_MANIFEST_FILE, el_token_create());
    int fd = openat(folder, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0) return false;
    bool written = el_write_all(fd, text, strlen(text)) && fsync(fd) == 0 &&
                   renameat(folder, draft, folder, EL_MANIFEST_FILE) == 0;
    int cause = errno;
    el_close(&fd);
    if (!written) unlinkat(folder, draft, 0);
    errno = cause;
    return written;
}

static el_status take_final_name(const char *from, const char *to, const char *manifest,
                                 el_error *err)
{
    int folder = open(from, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 && errno == ENOENT)
        return el_fail(err, EL_IO, "%s was removed before it was complete", from);
    el_status status = folder >= 0 && write_manifest(folder, manifest)
                           ? EL_OK
                           : el_fail_errno(err, EL_IO, "cannot write %s/" EL_MANIFEST_FILE, from);
    el_close(&folder);
    EL_TRY(status);
    EL_TRY(el_sync_path(from, err));
    (void)el_fault_point(EL_POINT_SAVE_PUBLISHING);
    return rename(from, to) == 0 ? EL_OK : el_fail_errno(err, EL_IO, "cannot rename %s", from);
}

/* Ages go by the checkpoint that has just been published, so by the file server's own clock. */
static void remove_stale_marks(const el_store *store, const char *published)
{
    enum { STALE_S = 600 };
    struct stat now, mark;
    DIR *stream = stat(published, &now) == 0 ? opendir(store->location.text) : NULL;
    if (!stream) return;
    for (const struct dirent *item; (item = readdir(stream));)
        if (el_starts_with(item->d_name, EL_MARK_PREFIX) &&
            fstatat(dirfd(stream), item->d_name, &mark, AT_SYMLINK_NOFOLLOW) == 0 &&
            mark.st_mtime + STALE_S < now.st_mtime)
            (void)unlinkat(dirfd(stream), item->d_name, 0); /* or else at the next save */
    closedir(stream);
}

static el_status publish(const el_store *store, const char *checkpoint, const char *manifest,
                         el_error *err)
{
    (void)el_fault_point(EL_POINT_STORE_CALLED);
    el_path from, to;
    EL_TRY(folder_of(store, checkpoint, true, &from, err));
    EL_TRY(folder_of(store, checkpoint, false, &to, err));
    el_status status = take_final_name(from.text, to.text, manifest, err);
    if (status != EL_OK && !el_store_has(store, checkpoint, EL_MANIFEST_FILE)) return status;
    remove_stale_marks(store, to.text);
    /* The new name must be on the disk before any older checkpoint is removed. */
    return el_sync_path(store->location.text, err);
}

el_status el_stored_length(const char *path, uint64_t *out, el_error *err)
{
    struct stat info;
    if (stat(path, &info) != 0) {
        if (errno == ENOENT) return el_fail(err, EL_DAMAGED, "%s is missing", path);
        return el_fail_errno(err, EL_IO, "cannot read %s", path);
    }
    if (!S_ISREG(info.st_mode)) return el_fail(err, EL_DAMAGED, "%s is not a plain file", path);
    *out = (uint64_t)info.st_size;
    return EL_OK;
}

static void reopen(const char *folder)
{
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    el_close(&fd);
}

/* An NFS client remembers for up to a minute that a name was missing. Opening a folder makes it ask
 * the server about that folder, and forget such names if it has changed. */
static void forget_missing_names(const el_store *store, const char *checkpoint)
{
    el_path path;
    el_error ignored;
    el_path_parent(&path, store->location.text);
    reopen(path.text);
    reopen(store->location.text);
    for (int unpublished = 0; *checkpoint && unpublished < 2; unpublished++)
        if (folder_of(store, checkpoint, unpublished, &path, &ignored) == EL_OK) reopen(path.text);
}

static el_status read_file(const char *path, const el_file_callback *reader, el_error *err)
{
    el_staging staging;
    EL_TRY(el_staging_open(&staging, path, err));
    el_status status = el_staging_fetch(&staging, path, err);
    if (status == EL_OK)
        status = reader->run(reader->user, &(el_local_file){staging.path.text, path}, err);
    el_close(&staging.fd);
    return status;
}

/* Sets *may_be_stale if a second look may find what this one did not. */
static el_status get_once(const el_store *store, const el_store_key *key,
                          const el_file_callback *reader, uint64_t *out_bytes, bool *may_be_stale,
                          el_error *err)
{
    el_path path;
    bool unpublished;
    *may_be_stale = true;
    EL_TRY(find_folder(store, key->checkpoint, &path, &unpublished, err));
    if (unpublished && (!key->file || el_same(key->file, EL_MANIFEST_FILE)))
        return el_fail(err, EL_DAMAGED, "%s is missing",
                       el_store_show(store, key->checkpoint, key->file).text);
    if (!key->file) {
        *out_bytes = 0;
        if (el_exists(path.text)) return EL_OK;
        el_status status = errno == ENOENT ? EL_DAMAGED : EL_IO;
        return el_fail_errno(err, status, "cannot read %s", path.text);
    }
    EL_TRY(el_path_join(&path, path.text, key->file, err));
    EL_TRY(el_stored_length(path.text, out_bytes, err));
    el_status status = reader ? read_file(path.text, reader, err) : EL_OK;
    /* It may have been published under the reader's hands. */
    *may_be_stale = status != EL_OK && unpublished && is_missing(path.text);
    return status;
}

static el_status get(const el_store *store, const el_store_key *key, const el_file_callback *reader,
                     uint64_t *out_bytes, el_error *err)
{
    /* A look can miss once for NFS's cache, and once for the rename that publishes. */
    enum { LOOKS = 3 };
    (void)el_fault_point(EL_POINT_STORE_CALLED);
    for (int look = 1;; look++) {
        bool may_be_stale;
        el_status status = get_once(store, key, reader, out_bytes, &may_be_stale, err);
        if (status == EL_OK || !may_be_stale || look == LOOKS) return status;
        forget_missing_names(store, key->checkpoint);
    }
}

static el_status add_if_ours(const el_store *store, const char *name, el_store_listing *listing,
                             el_error *err)
{
    el_store_entry entry = {.published = !el_starts_with(name, UNPUBLISHED_PREFIX)};
    const char *plain = name + (entry.published ? 0 : strlen(UNPUBLISHED_PREFIX));
    if (!el_checkpoint_name_parse(plain, &entry.name, &entry.order)) return EL_OK;
    el_path path;
    EL_TRY(el_path_join(&path, store->location.text, name, err));
    /* One that has just been pruned stays listed: its successor may be missing from this listing,
     * and failing to open it is what tells a reader to list again. */
    struct stat info;
    if (!el_is_folder(path.text) && lstat(path.text, &info) == 0) return EL_OK;
    el_path note;
    EL_TRY(el_path_join(&note, path.text, EL_DAMAGE_NOTE_FILE, err));
    entry.damaged = el_exists(note.text);
    EL_TRY(el_path_join(&note, path.text, EL_DOUBT_NOTE_FILE, err));
    entry.doubted = el_exists(note.text);
    return el_store_listing_add(listing, &entry, err);
}

static el_status list(const el_store *store, el_store_listing *out, el_error *err)
{
    const char *folder = store->location.text;
    (void)el_fault_point(EL_POINT_STORE_CALLED);
    (void)el_fault_point(EL_POINT_STORE_LISTING);
    DIR *stream = opendir(folder);
    if (!stream && errno == ENOENT) {
        forget_missing_names(store, "");
        stream = opendir(folder);
    }
    if (!stream && errno != ENOENT) return el_fail_errno(err, EL_IO, "cannot list %s", folder);
    el_store_listing listing = {0};
    el_status status = EL_OK;
    while (stream && status == EL_OK) {
        errno = 0;
        const struct dirent *item = readdir(stream);
        if (!item && errno == 0) break;
        status = item ? add_if_ours(store, item->d_name, &listing, err)
                      : el_fail_errno(err, EL_IO, "cannot list %s", folder);
    }
    if (stream) closedir(stream);
    if (status == EL_OK)
        *out = listing;
    else
        free(listing.entries);
    return status;
}

/* Moves the folder to an unpublished name that is nobody's before emptying it. So neither a kill
 * nor a publisher that is still at work can leave half a checkpoint under a good name. */
static el_status remove_checkpoint(const el_store *store, const el_store_key *key, el_error *err)
{
    el_checkpoint_name name;
    uint64_t order;
    if (!el_checkpoint_name_parse(key->checkpoint, &name, &order))
        return el_fail(err, EL_INVALID, "%s is not the name of a checkpoint", key->checkpoint);
    el_path path, doomed;
    EL_TRY(folder_of(store, name.text, key->unpublished, &path, err));
    EL_TRY(
        folder_of(store, el_checkpoint_named(order, el_token_create()).text, true, &doomed, err));
    if (rename(path.text, doomed.text) != 0)
        return errno == ENOENT ? EL_OK : el_fail_errno(err, EL_IO, "cannot remove %s", path.text);
    (void)el_fault_point(EL_POINT_SAVE_PRUNING);
    return el_remove_tree(doomed.text, err);
}

static el_status remove_object(const el_store *store, const el_store_key *key, el_error *err)
{
    (void)el_fault_point(EL_POINT_STORE_CALLED);
    if (!key->file) return remove_checkpoint(store, key, err);
    el_path path;
    bool unpublished;
    EL_TRY(find_folder(store, key->checkpoint, &path, &unpublished, err));
    EL_TRY(el_path_join(&path, path.text, key->file, err));
    return el_remove_tree(path.text, err);
}

el_store el_store_in_folder(const char *folder)
{
    static const el_store_ops ops = {put, publish, get, list, remove_object};
    el_store store = {.ops = &ops};
    /* A name that is cut here leaves no room for any file's, so every call refuses it. */
    el_copy(store.location.text, sizeof store.location.text, folder);
    return store;
}

#include "common/protocol/secret.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/log.h"
#include "common/base/net.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/workdir/workdir.h"

enum { SHORTEST_BYTES = 16, LONGEST_BYTES = 4096 };

/* Without this libsodium's functions still work, only not from several threads at once. */
static bool start_sodium(void)
{
    return sodium_init() >= 0;
}

el_status el_secret_from_text(el_secret *out, const char *text, size_t bytes, const char *origin,
                              el_error *err)
{
    if (bytes >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0) text += 3, bytes -= 3;
    while (bytes > 0 && isspace((unsigned char)text[bytes - 1]))
        bytes--;
    while (bytes > 0 && isspace((unsigned char)*text))
        text++, bytes--;
    if (bytes < SHORTEST_BYTES || bytes > LONGEST_BYTES)
        return el_fail(err, EL_INVALID,
                       "%s: a secret has %d to %d bytes; `openssl rand -hex 32` makes a good one",
                       origin, SHORTEST_BYTES, LONGEST_BYTES);
    if (!start_sodium() || crypto_hash_sha256(out->key, (const uint8_t *)text, bytes) != 0)
        return el_fail(err, EL_IO, "libsodium cannot start");
    return EL_OK;
}

static el_status read_file(el_secret *out, const char *path, el_error *err)
{
    char *text;
    size_t bytes;
    EL_TRY(el_read_file(path, 2 * LONGEST_BYTES, EL_INVALID, &text, &bytes, err));
    el_status status = el_secret_from_text(out, text, bytes, path, err);
    sodium_memzero(text, bytes);
    free(text);
    return status;
}

static bool anyone_can_reach(const char *path)
{
    el_path folder;
    struct stat info;
    if (!realpath(path, folder.text)) return false;
    for (char *slash; (slash = strrchr(folder.text, '/')) != folder.text;) {
        *slash = '\0';
        if (stat(folder.text, &info) != 0 || !(info.st_mode & S_IXOTH)) return false;
    }
    return true;
}

el_status el_secret_from_file(el_secret *out, const char *path, el_error *err)
{
    struct stat info;
    bool exposed = stat(path, &info) == 0 && S_ISREG(info.st_mode) &&
                   (info.st_mode & (S_IROTH | S_IWOTH)) && anyone_can_reach(path);
    if (exposed && (info.st_mode & S_IWOTH))
        return el_fail(err, EL_INVALID, "any user can change %s; run chmod 600 on it", path);
    EL_TRY(read_file(out, path, err));
    /* In a container, where that is the usual mode of a mounted secret, there are no others. */
    if (exposed) el_warn("any user of this machine can read %s; give it the mode 600 or 440", path);
    return EL_OK;
}

el_status el_secret_from_user(el_secret *out, const char *file, bool *found, el_error *err)
{
    char *text = getenv(EL_SECRET_VARIABLE);
    *found = file || text;
    if (file)
        EL_TRY(el_secret_from_file(out, file, err));
    else if (text)
        EL_TRY(el_secret_from_text(out, text, strlen(text), EL_SECRET_VARIABLE, err));
    if (text) explicit_bzero(text, strlen(text)); /* /proc would go on showing it */
    return unsetenv(EL_SECRET_VARIABLE) == 0 ? EL_OK : el_fail_errno(err, EL_IO, "unsetenv");
}

static int open_draft(el_path *draft, const char *path)
{
    el_format(draft->text, sizeof draft->text, "%s.%" PRIx64, path, el_token_create());
    return open(draft->text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
}

static el_status write_private(const char *path, const char *text, size_t bytes, el_error *err)
{
    el_path draft;
    int fd = open_draft(&draft, path);
    bool made =
        fd >= 0 && el_write_all(fd, text, bytes) && fsync(fd) == 0 && rename(draft.text, path) == 0;
    el_status status = made ? EL_OK : el_fail_errno(err, EL_INVALID, "cannot create %s", path);
    if (fd >= 0 && !made) (void)unlink(draft.text);
    el_close(&fd);
    return status;
}

static el_status write_random(const char *path, el_error *err)
{
    if (!start_sodium()) return el_fail(err, EL_IO, "libsodium cannot start");
    el_secret random;
    char text[EL_KEY_TEXT_BYTES];
    randombytes_buf(random.key, sizeof random.key);
    el_secret_encode(&random, text);
    return write_private(path, text, strlen(text), err);
}

/* A lock picks the one who makes it, because not every file system has hard links. */
static el_status create_once(const char *work_dir, const char *path, el_error *err)
{
    int lock;
    EL_TRY(el_workdir_lock(work_dir, "making-secret", LOCK_EX, &lock, err));
    el_status status = el_exists(path) ? EL_OK : write_random(path, err);
    el_close(&lock);
    return status;
}

/* Some mounts, such as NFS with squashed users, give our files another owner than ourselves. */
static bool is_our_owner(uid_t owner, const char *path)
{
    if (owner == geteuid()) return true;
    el_path draft;
    struct stat info;
    int fd = open_draft(&draft, path);
    if (fd < 0) return false;
    bool same = fstat(fd, &info) == 0 && info.st_uid == owner;
    close(fd);
    (void)unlink(draft.text);
    return same;
}

static el_status make_private(const char *path, el_error *err)
{
    struct stat info;
    if (lstat(path, &info) != 0) return el_fail_errno(err, EL_INVALID, "%s", path);
    if (!S_ISREG(info.st_mode)) return el_fail(err, EL_INVALID, "%s is not a plain file", path);
    if (!is_our_owner(info.st_uid, path))
        return el_fail(err, EL_INVALID,
                       "%s belongs to another user (%u), who may know it; run as that user, or "
                       "delete it while no node is running",
                       path, info.st_uid);
    if ((info.st_mode & 0077) == 0) return EL_OK;
    /* A mount with one mode for all files may ignore this or refuse it, so the outcome decides. */
    (void)chmod(path, 0600);
    if (lstat(path, &info) == 0 && (info.st_mode & 0007) == 0) return EL_OK;
    return el_fail(err, EL_INVALID, "the file system lets every user read %s", path);
}

bool el_secret_is_in_work_folder(const char *work_dir, const char *name)
{
    el_path path;
    return el_format(path.text, sizeof path.text, "%s/" EL_LOCKS_FOLDER "/%s", work_dir, name) &&
           el_exists(path.text);
}

el_status el_secret_from_work_folder(el_secret *out, const char *work_dir, const char *name,
                                     el_error *err)
{
    el_path path;
    EL_TRY(el_workdir_lock_path(&path, work_dir, name, err));
    if (!el_exists(path.text)) EL_TRY(create_once(work_dir, path.text, err));
    if (make_private(path.text, err) == EL_OK) return read_file(out, path.text, err);
    if (el_same(name, EL_SECRET_FILE))
        el_append(err->message, sizeof err->message,
                  ".\nA secret can also be given as --secret-file or " EL_SECRET_VARIABLE ".");
    return err->status;
}

el_status el_secret_keep(el_secret_copy *copy, const char *work_dir, el_error *err)
{
    el_path path;
    EL_TRY(el_path_join(&path, work_dir, EL_LOCKS_FOLDER "/" EL_SECRET_FILE, err));
    bool is_there = el_exists(path.text);
    if (!is_there && errno != ENOENT) return el_fail_errno(err, EL_IO, "%s", path.text);
    if (is_there) {
        char *text;
        size_t bytes;
        if (copy->bytes == 0) EL_TRY(make_private(path.text, err));
        EL_TRY(el_read_file(path.text, sizeof copy->text, EL_IO, &text, &bytes, err));
        if (copy->bytes == 0) memcpy(copy->text, text, copy->bytes = bytes);
        is_there = bytes == copy->bytes && memcmp(text, copy->text, bytes) == 0;
        sodium_memzero(text, bytes);
        free(text);
    }
    if (is_there || copy->bytes == 0) return EL_OK;
    return write_private(path.text, copy->text, copy->bytes, err);
}

bool el_secret_equal(const el_secret *a, const el_secret *b)
{
    return sodium_memcmp(a->key, b->key, sizeof a->key) == 0;
}

el_secret el_secret_derive(const el_secret *secret, const char *purpose)
{
    el_secret derived;
    EL_ASSERT(crypto_auth_hmacsha256(derived.key, (const uint8_t *)purpose, strlen(purpose) + 1,
                                     secret->key) == 0);
    return derived;
}

void el_secret_encode(const el_secret *secret, char out[EL_KEY_TEXT_BYTES])
{
    sodium_bin2hex(out, EL_KEY_TEXT_BYTES, secret->key, sizeof secret->key);
}

bool el_secret_decode(el_secret *out, const char *text)
{
    size_t bytes;
    return start_sodium() &&
           sodium_hex2bin(out->key, sizeof out->key, text, strlen(text), NULL, &bytes, NULL) == 0 &&
           bytes == sizeof out->key;
}

uint32_t el_secret_fingerprint(const el_secret *secret)
{
    el_secret code = el_secret_derive(secret, "fingerprint");
    return (uint32_t)el_get_u64(code.key);
}

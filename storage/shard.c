#include "storage/shard.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <lmdb.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/fault_point.h"
#include "common/base/files.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "storage/staging.h"

enum {
    MEBIBYTE = 1 << 20,
    PIECE_LIMIT_BYTES = MEBIBYTE,
    /* A transaction holds a second copy of its values in memory until it is committed. */
    COMMIT_BYTES = 2 * MEBIBYTE,
};

/* What the `slow` fault adds to each transaction. */
#define SLOW_DISK_SECONDS 0.1

/* Walks over the pieces of one share: the parts of tensors that are stored under one key each. */
typedef struct {
    const el_layout *layout;
    size_t share_begin, share_end;
    size_t tensor;
    size_t offset, bytes; /* of the current piece, within the whole state */
    char key[EL_TENSOR_NAME_LIMIT + 24];
} piece_walk;

static piece_walk walk_share(const el_shard *shard)
{
    piece_walk walk = {.layout = shard->layout};
    el_layout_share(shard->layout, shard->index, shard->count, &walk.share_begin, &walk.share_end);
    walk.offset = walk.share_begin;
    return walk;
}

static bool next_piece(piece_walk *walk)
{
    size_t done = walk->offset + walk->bytes;
    for (; walk->tensor < walk->layout->count; walk->tensor++) {
        const el_tensor_info *tensor = &walk->layout->tensors[walk->tensor];
        size_t begin = EL_MAX(done, tensor->offset);
        size_t end = EL_MIN(walk->share_end, tensor->offset + tensor->bytes);
        if (begin >= end) continue;
        walk->offset = begin;
        walk->bytes = EL_MIN(end - begin, PIECE_LIMIT_BYTES);
        el_format(walk->key, sizeof walk->key, "%s@%016zu", tensor->name, begin - tensor->offset);
        return true;
    }
    return false;
}

el_shard_info el_shard_named(size_t index, size_t count)
{
    el_shard_info info = {0};
    el_format(info.file, sizeof info.file, "shard-%05zu-of-%05zu.lmdb", index, count);
    return info;
}

static el_status shard_path(el_path *out, const el_shard *shard, el_error *err)
{
    el_shard_info info = el_shard_named(shard->index, shard->count);
    return el_path_join(out, shard->folder, info.file, err);
}

el_status el_shard_check_library(el_error *err)
{
    enum { PREVIEW_OF_1_0 = 90 };
    int major, minor, patch;
    mdb_version(&major, &minor, &patch);
    if (major == 0 && minor == 9 && patch < PREVIEW_OF_1_0) return EL_OK;
    return el_fail(err, EL_INVALID,
                   "checkpoints need LMDB version 0.9, but this process has loaded %d.%d.%d, whose "
                   "files are of another format; install 0.9, or put it first in LD_LIBRARY_PATH",
                   major, minor, patch);
}

/* Returns an LMDB result. Close *env even if it fails. */
static int open_env(const char *path, unsigned flags, size_t map_bytes, MDB_env **env)
{
    int fd = -1;
    int result = mdb_env_create(env);
    if (result == 0) result = mdb_env_set_mapsize(*env, map_bytes);
    if (result == 0) result = mdb_env_open(*env, path, flags | MDB_NOSUBDIR | MDB_NOLOCK, 0666);
    if (result == 0) result = mdb_env_get_fd(*env, &fd);
    if (result == 0 && fcntl(fd, F_SETFD, FD_CLOEXEC) != 0) result = errno;
    return result;
}

/* The map cannot grow, but costs no disk. So allow amply for keys, half-empty pages and the copies
 * of them that each commit leaves. */
static size_t map_bytes_for(const piece_walk *walk)
{
    size_t payload = walk->share_end - walk->share_begin + walk->layout->count * 4096;
    return (4 * (payload / MEBIBYTE) + 64) * MEBIBYTE;
}

/* Stores the next few pieces in one transaction, and clears *more after the last. */
static int put_batch(MDB_env *env, piece_walk *walk, const uint8_t *share, bool *more)
{
    MDB_txn *txn;
    MDB_dbi table;
    int result = mdb_txn_begin(env, NULL, 0, &txn);
    if (result != 0) return result;
    result = mdb_dbi_open(txn, NULL, 0, &table);
    for (size_t held = 0; result == 0 && held < COMMIT_BYTES; held += walk->bytes) {
        *more = next_piece(walk);
        if (!*more) break;
        MDB_val key = {strlen(walk->key), walk->key};
        MDB_val value = {walk->bytes, (void *)(share + (walk->offset - walk->share_begin))};
        result = mdb_put(txn, table, &key, &value, 0);
    }
    if (result == 0) return mdb_txn_commit(txn);
    mdb_txn_abort(txn);
    return result;
}

/* Lets the disk work while the next pieces are stored. The final sync reports any failure. */
static void start_writeback(MDB_env *env)
{
    int fd;
    if (mdb_env_get_fd(env, &fd) == 0) (void)sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
}

static int build_env(const char *path, const el_shard *shard, const uint8_t *share,
                     const atomic_bool *cancelled)
{
    piece_walk walk = walk_share(shard);
    MDB_env *env = NULL;
    int result = open_env(path, MDB_NOSYNC, map_bytes_for(&walk), &env);
    for (bool more = true; result == 0 && more;) {
        result = *cancelled ? ECANCELED : put_batch(env, &walk, share, &more);
        start_writeback(env);
        if (el_fault_point(EL_POINT_SAVE_WRITING) == EL_SLOW_DOWN)
            el_sleep_seconds(SLOW_DISK_SECONDS);
    }
    if (result == 0) result = mdb_env_sync(env, 1);
    mdb_env_close(env);
    return result;
}

static el_status write_file(const char *path, const el_shard *shard, const uint8_t *share,
                            const atomic_bool *cancelled, el_error *err)
{
    /* LMDB would add to what a killed writer left. */
    if (unlink(path) != 0 && errno != ENOENT)
        return el_fail_errno(err, EL_IO, "cannot write %s", path);

    el_staging staging;
    EL_TRY(el_staging_open(&staging, path, err));
    int result = build_env(staging.path.text, shard, share, cancelled);
    el_status status = result == 0 ? el_staging_store(&staging, path, cancelled, err) : EL_IO;
    el_close(&staging.fd);
    if (result == 0) return status;
    /* LMDB reports a short write as EIO. */
    return el_fail(err, EL_IO, "cannot write %s: %s%s", path, mdb_strerror(result),
                   result == EIO ? " (the disk may be full)" : "");
}

/* Uses read, not a mapping, so that a bad disk gives an error instead of a signal. Returns an errno
 * value. */
static int hash_stream(int fd, const atomic_bool *cancelled, el_hasher *hasher, uint64_t *length)
{
    uint8_t block[65536];
    while (!cancelled || !*cancelled) {
        ssize_t got = read(fd, block, sizeof block);
        if (got < 0 && errno == EINTR) continue;
        if (got <= 0) return got < 0 ? errno : 0;
        el_hasher_add(hasher, block, (size_t)got);
        *length += (uint64_t)got;
    }
    return ECANCELED;
}

/* Fills in the length and the hash. `cancelled` may be NULL. */
static el_status measure_file(const char *path, const atomic_bool *cancelled, el_shard_info *info,
                              el_error *err)
{
    el_hasher *hasher = el_hasher_create();
    if (!hasher) return el_fail_nomem(err, "hashing a shard");
    info->bytes = 0;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    int cause = fd < 0 ? errno : hash_stream(fd, cancelled, hasher, &info->bytes);
    el_close(&fd);
    info->hash = el_hasher_finish(hasher);
    errno = cause;
    return cause == 0 ? EL_OK : el_fail_errno(err, EL_IO, "cannot read %s", path);
}

el_status el_shard_write(const el_shard *shard, const uint8_t *share, const atomic_bool *cancelled,
                         el_shard_info *out, el_error *err)
{
    EL_ASSERT(shard->count <= EL_SHARD_LIMIT);
    el_path path;
    EL_TRY(el_shard_check_library(err));
    EL_TRY(shard_path(&path, shard, err));
    el_shard_info info = el_shard_named(shard->index, shard->count);
    el_status status = write_file(path.text, shard, share, cancelled, err);
    if (status == EL_OK) status = measure_file(path.text, cancelled, &info, err);
    if (status == EL_OK)
        *out = info;
    else
        unlink(path.text);
    return status;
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

el_status el_shard_check(const char *folder, const el_shard_info *info, el_error *err)
{
    el_path path;
    el_shard_info found;
    EL_TRY(el_path_join(&path, folder, info->file, err));
    EL_TRY(el_stored_length(path.text, &found.bytes, err));
    if (found.bytes != info->bytes)
        return el_fail(err, EL_DAMAGED, "%s is damaged: it has %" PRIu64 " bytes, not %" PRIu64,
                       path.text, found.bytes, info->bytes);
    EL_TRY(measure_file(path.text, NULL, &found, err));
    if (!el_same(found.hash.text, info->hash.text))
        return el_fail(err, EL_DAMAGED, "%s is damaged: its hash is not the one in the manifest",
                       path.text);
    return EL_OK;
}

static int get_pieces(MDB_txn *txn, piece_walk *walk, uint8_t *state)
{
    MDB_dbi table;
    int result = mdb_dbi_open(txn, NULL, 0, &table);
    while (result == 0 && next_piece(walk)) {
        MDB_val key = {strlen(walk->key), walk->key};
        MDB_val value;
        result = mdb_get(txn, table, &key, &value);
        if (result == 0 && value.mv_size != walk->bytes) result = MDB_NOTFOUND;
        if (result == 0 && state) memcpy(state + walk->offset, value.mv_data, walk->bytes);
    }
    return result;
}

static int read_env(const char *path, piece_walk *walk, uint8_t *state)
{
    MDB_env *env = NULL;
    MDB_txn *txn = NULL;
    /* Too small a map is raised to what the file uses; the default is the writer's ample one. */
    int result = open_env(path, MDB_RDONLY, 1, &env);
    if (result == 0) result = mdb_txn_begin(env, NULL, MDB_RDONLY, &txn);
    if (result == 0) result = get_pieces(txn, walk, state);
    mdb_txn_abort(txn);
    mdb_env_close(env);
    return result;
}

el_status el_shard_read(const el_shard *shard, uint8_t *state, el_error *err)
{
    el_path path;
    el_staging staging;
    EL_TRY(el_shard_check_library(err));
    EL_TRY(shard_path(&path, shard, err));
    EL_TRY(el_staging_open(&staging, path.text, err));
    piece_walk walk = walk_share(shard);
    el_status status = el_staging_fetch(&staging, path.text, err);
    int result = status == EL_OK ? read_env(staging.path.text, &walk, state) : 0;
    el_close(&staging.fd);

    if (result == 0) return status;
    if (result == MDB_NOTFOUND)
        return el_fail(err, EL_DAMAGED, "%s is damaged: it lacks the %zu bytes of %s", path.text,
                       walk.bytes, walk.key);
    /* LMDB's own codes are negative, and the system's positive. */
    if (result < 0)
        return el_fail(err, EL_INVALID,
                       "%s is intact, but was written with another version of LMDB or on another "
                       "kind of machine, and %s refuses it (%s); export it where it was written",
                       path.text, mdb_version(NULL, NULL, NULL), mdb_strerror(result));
    return el_fail(err, EL_IO, "cannot read %s: %s", path.text, mdb_strerror(result));
}

json_t *el_shard_info_to_json(const el_shard_info *info)
{
    return json_pack("{s:s, s:I, s:s, s:o*}", "file", info->file, "bytes", (json_int_t)info->bytes,
                     "hash", info->hash.text, "elsewhere", info->elsewhere ? json_true() : NULL);
}

bool el_shard_info_from_json(const json_t *record, size_t index, size_t count, el_shard_info *out)
{
    el_shard_info info = el_shard_named(index, count);
    int64_t bytes = el_json_integer(record, "bytes");
    const char *hash = el_json_text(record, "hash");
    if (!el_same(el_json_text(record, "file"), info.file) || bytes <= 0 ||
        strlen(hash) != EL_DIGEST_DIGITS)
        return false;
    info.bytes = (uint64_t)bytes;
    info.elsewhere = el_json_flag(record, "elsewhere");
    el_copy(info.hash.text, sizeof info.hash.text, hash);
    *out = info;
    return true;
}

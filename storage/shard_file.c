#include "storage/shard_file.h"

#include <errno.h>
#include <fcntl.h>
#include <lmdb.h>
#include <string.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/fault_point.h"
#include "common/base/files.h"
#include "common/base/text.h"

enum {
    MEBIBYTE = 1 << 20,
    PIECE_LIMIT_BYTES = MEBIBYTE,
    /* A transaction holds a second copy of its values in memory until it is committed. */
    COMMIT_BYTES = 2 * MEBIBYTE,
    SOURCE_FAILED = -1, /* beside LMDB's results */
};

/* What the `slow` fault adds to each transaction. */
#define SLOW_DISK_SECONDS 0.1

/* Walks over the pieces of one shard: the parts of tensors that are stored under one key each. */
typedef struct {
    const el_layout *layout;
    size_t begin, end;
    size_t tensor;
    size_t offset, bytes; /* of the current piece, within the whole state */
    char key[EL_TENSOR_NAME_LIMIT + 24];
} piece_walk;

static piece_walk walk_shard(const el_shard *shard)
{
    piece_walk walk = {.layout = shard->layout};
    el_layout_share(shard->layout, shard->index, shard->count, &walk.begin, &walk.end);
    walk.offset = walk.begin;
    return walk;
}

static bool next_piece(piece_walk *walk)
{
    size_t done = walk->offset + walk->bytes;
    for (; walk->tensor < walk->layout->count; walk->tensor++) {
        const el_tensor_info *tensor = &walk->layout->tensors[walk->tensor];
        size_t begin = EL_MAX(done, tensor->offset);
        size_t end = EL_MIN(walk->end, tensor->offset + tensor->bytes);
        if (begin >= end) continue;
        walk->offset = begin;
        walk->bytes = EL_MIN(end - begin, PIECE_LIMIT_BYTES);
        el_format(walk->key, sizeof walk->key, "%s@%016zu", tensor->name, begin - tensor->offset);
        return true;
    }
    return false;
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
    size_t payload = walk->end - walk->begin + walk->layout->count * 4096;
    return (4 * (payload / MEBIBYTE) + 64) * MEBIBYTE;
}

/* Stores the next few pieces in one transaction, and clears *more after the last. */
static int put_batch(MDB_env *env, piece_walk *walk, el_byte_source source, bool *more,
                     el_error *err)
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
        MDB_val value = {walk->bytes, NULL};
        result = mdb_put(txn, table, &key, &value, MDB_RESERVE);
        if (result == 0 && source.read(source.user, walk->offset, walk->offset + walk->bytes,
                                       value.mv_data, err) != EL_OK)
            result = SOURCE_FAILED;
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

static int build_env(const char *path, const el_shard *shard, el_byte_source source,
                     const atomic_bool *cancelled, el_error *err)
{
    piece_walk walk = walk_shard(shard);
    MDB_env *env = NULL;
    int result = open_env(path, MDB_NOSYNC, map_bytes_for(&walk), &env);
    for (bool more = true; result == 0 && more;) {
        result = *cancelled ? ECANCELED : put_batch(env, &walk, source, &more, err);
        start_writeback(env);
        if (el_fault_point(EL_POINT_SAVE_WRITING) == EL_SLOW_DOWN)
            el_sleep_seconds(SLOW_DISK_SECONDS);
    }
    if (result == 0) result = mdb_env_sync(env, 1);
    mdb_env_close(env);
    return result;
}

el_status el_shard_file_write(const el_local_file *file, const el_shard *shard,
                              el_byte_source source, const atomic_bool *cancelled, el_error *err)
{
    EL_TRY(el_shard_check_library(err));
    int result = build_env(file->path, shard, source, cancelled, err);
    if (result == 0) return EL_OK;
    if (result == SOURCE_FAILED && !*cancelled) return err->status;
    if (result == SOURCE_FAILED || result == ECANCELED)
        return el_fail(err, EL_PEER_LOST, "writing %s was cancelled", file->name);
    /* LMDB reports a short write as EIO. */
    el_status status = result == ENOMEM ? EL_NOMEM : EL_IO;
    return el_fail(err, status, "cannot write %s: %s%s", file->name, mdb_strerror(result),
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

el_status el_shard_file_hash(const el_local_file *file, const atomic_bool *cancelled,
                             uint64_t *out_bytes, el_digest *out_hash, el_error *err)
{
    el_hasher *hasher = el_hasher_create();
    if (!hasher) return el_fail_nomem(err, "hashing a shard");
    uint64_t bytes = 0;
    int fd = open(file->path, O_RDONLY | O_CLOEXEC);
    int cause = fd < 0 ? errno : hash_stream(fd, cancelled, hasher, &bytes);
    el_close(&fd);
    el_digest hash = el_hasher_finish(hasher);
    if (cause == ECANCELED)
        return el_fail(err, EL_PEER_LOST, "hashing %s was cancelled", file->name);
    errno = cause;
    if (cause != 0) return el_fail_errno(err, EL_IO, "cannot read %s", file->name);
    *out_bytes = bytes;
    *out_hash = hash;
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

el_status el_shard_file_read(const el_local_file *file, const el_shard *shard, uint8_t *state,
                             el_error *err)
{
    EL_TRY(el_shard_check_library(err));
    piece_walk walk = walk_shard(shard);
    int result = read_env(file->path, &walk, state);
    if (result == 0) return EL_OK;
    if (result == MDB_NOTFOUND)
        return el_fail(err, EL_DAMAGED, "%s is damaged: it lacks the %zu bytes of %s", file->name,
                       walk.bytes, walk.key);
    /* LMDB's own codes are negative, and the system's positive. */
    if (result < 0)
        return el_fail(err, EL_INVALID,
                       "%s is intact, but was written with another version of LMDB or on another "
                       "kind of machine, and %s refuses it (%s); export it where it was written",
                       file->name, mdb_version(NULL, NULL, NULL), mdb_strerror(result));
    return el_fail(err, EL_IO, "cannot read %s: %s", file->name, mdb_strerror(result));
}

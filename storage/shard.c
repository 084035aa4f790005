#include "storage/shard.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/json.h"
#include "common/base/text.h"

el_shard_info el_shard_named(size_t index, size_t count)
{
    el_shard_info info = {0};
    el_format(info.file, sizeof info.file, "shard-%05zu-of-%05zu.lmdb", index, count);
    return info;
}

typedef struct {
    const el_shard *shard;
    el_byte_source source;
    const atomic_bool *cancelled;
    el_shard_info info;
} shard_put;

static el_status write_file(void *user, const el_local_file *file, el_error *err)
{
    shard_put *put = user;
    EL_TRY(el_shard_file_write(file, put->shard, put->source, put->cancelled, err));
    return el_shard_file_hash(file, put->cancelled, &put->info.bytes, &put->info.hash, err);
}

el_status el_shard_put(const el_store *store, const char *checkpoint, const el_shard *shard,
                       el_byte_source source, const atomic_bool *cancelled, el_shard_info *out,
                       el_error *err)
{
    EL_ASSERT(shard->count <= EL_SHARD_LIMIT);
    shard_put put = {shard, source, cancelled, el_shard_named(shard->index, shard->count)};
    const el_store_key key = {.checkpoint = checkpoint, .file = put.info.file};
    EL_TRY(store->ops->put(store, &key, &(el_file_callback){write_file, &put}, cancelled, err));
    *out = put.info;
    return EL_OK;
}

static el_status hash_file(void *user, const el_local_file *file, el_error *err)
{
    el_shard_info *info = user;
    return el_shard_file_hash(file, NULL, &info->bytes, &info->hash, err);
}

el_status el_shard_measure(const el_store *store, const char *checkpoint, el_shard_info *info,
                           el_error *err)
{
    uint64_t bytes;
    const el_store_key key = {.checkpoint = checkpoint, .file = info->file};
    return store->ops->get(store, &key, &(el_file_callback){hash_file, info}, &bytes, err);
}

el_status el_shard_check_length(const el_store *store, const char *checkpoint,
                                const el_shard_info *info, el_error *err)
{
    uint64_t bytes;
    EL_TRY(el_store_length(store, checkpoint, info->file, &bytes, err));
    if (bytes == info->bytes) return EL_OK;
    return el_fail(err, EL_DAMAGED, "%s is damaged: it has %" PRIu64 " bytes, not %" PRIu64,
                   el_store_show(store, checkpoint, info->file).text, bytes, info->bytes);
}

typedef struct {
    const el_shard *shard;
    const el_shard_info *info;
    uint8_t *state;
} shard_get;

static el_status read_file(void *user, const el_local_file *file, el_error *err)
{
    const shard_get *get = user;
    el_shard_info found;
    EL_TRY(hash_file(&found, file, err));
    if (!el_same(found.hash.text, get->info->hash.text))
        return el_fail(err, EL_DAMAGED, "%s is damaged: its hash is not the one in the manifest",
                       file->name);
    return el_shard_file_read(file, get->shard, get->state, err);
}

/* NOLINTBEGIN(readability-non-const-parameter): read_file writes to the state */
el_status el_shard_get(const el_store *store, const char *checkpoint, const el_shard *shard,
                       const el_shard_info *info, uint8_t *state, el_error *err)
/* NOLINTEND(readability-non-const-parameter) */
{
    EL_TRY(el_shard_check_length(store, checkpoint, info, err));
    uint64_t bytes;
    shard_get get = {shard, info, state};
    const el_store_key key = {.checkpoint = checkpoint, .file = info->file};
    return store->ops->get(store, &key, &(el_file_callback){read_file, &get}, &bytes, err);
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

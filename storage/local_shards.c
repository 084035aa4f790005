#include "storage/local_shards.h"

#include "common/base/text.h"

enum { LISTED_SHARDS = 16 };

el_status el_local_shards_open(el_local_shards *local, const el_store *store,
                               const el_checkpoint_name *name, el_error *err)
{
    *local = (el_local_shards){.store = store, .name = *name};
    el_status status = el_manifest_get(store, name->text, &local->manifest, err);
    return status != EL_OK && el_store_lacks(store, name->text, NULL) ? EL_OK : status;
}

void el_local_shards_close(el_local_shards *local)
{
    el_manifest_deinit(&local->manifest);
}

static bool is_described(const el_local_shards *local, const el_manifest *whole)
{
    return local->manifest.shard_count == whole->shard_count && local->manifest.step == whole->step;
}

const el_shard_info *el_local_shards_record(const el_local_shards *local, const el_manifest *whole,
                                            size_t index)
{
    return is_described(local, whole) ? &local->manifest.shards[index] : &whole->shards[index];
}

bool el_local_shards_offer(const el_local_shards *local, const el_manifest *whole, size_t index)
{
    return (is_described(local, whole) && !local->manifest.shards[index].elsewhere) ||
           el_store_has(local->store, local->name.text, whole->shards[index].file);
}

el_status el_local_shards_get(const el_local_shards *local, const el_manifest *whole, size_t index,
                              uint8_t *state, el_error *err)
{
    const el_shard shard = {&whole->layout, index, whole->shard_count};
    return el_shard_get(local->store, local->name.text, &shard,
                        el_local_shards_record(local, whole, index), state, err);
}

void el_shard_list_add(el_shard_list *list, size_t index)
{
    if (list->count < LISTED_SHARDS)
        el_append(list->text, sizeof list->text, "%s%zu", list->count > 0 ? ", " : "", index);
    if (list->count++ == LISTED_SHARDS) el_append(list->text, sizeof list->text, " and more");
}

bool el_shard_is_remote(const el_store *store, const char *checkpoint, const el_manifest *manifest,
                        size_t index)
{
    const el_shard_info *info = &manifest->shards[index];
    return info->elsewhere && !el_store_has(store, checkpoint, info->file);
}

el_shard_list el_remote_shards(const el_store *store, const char *checkpoint,
                               const el_manifest *manifest)
{
    el_shard_list list = {0};
    for (size_t i = 0; i < manifest->shard_count; i++)
        if (el_shard_is_remote(store, checkpoint, manifest, i)) el_shard_list_add(&list, i);
    return list;
}

bool el_has_remote_shards(const el_store *store, const char *checkpoint)
{
    el_manifest manifest;
    el_error ignored;
    if (el_manifest_get(store, checkpoint, &manifest, &ignored) != EL_OK) return false;
    bool any = el_remote_shards(store, checkpoint, &manifest).count > 0;
    el_manifest_deinit(&manifest);
    return any;
}

el_status el_refuse_remote_shards(const el_store *store, const char *checkpoint,
                                  const el_manifest *manifest, el_error *err)
{
    el_shard_list remote = el_remote_shards(store, checkpoint, manifest);
    if (remote.count == 0) return EL_OK;
    return el_fail(err, EL_DAMAGED,
                   "%s is one node's part, and lacks shard%s %s of %zu; " EL_GATHER_ADVICE,
                   el_store_show(store, checkpoint, NULL).text, el_plural(remote.count),
                   remote.text, manifest->shard_count);
}

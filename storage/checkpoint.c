#include "storage/checkpoint.h"

#include <stdlib.h>

#include "common/base/machine.h"
#include "storage/local_shards.h"

void el_checkpoint_deinit(el_checkpoint *checkpoint)
{
    el_manifest_deinit(&checkpoint->manifest);
    free(checkpoint->bytes);
    checkpoint->bytes = NULL;
}

el_status el_checkpoint_get_shard(const el_store *store, const char *name,
                                  const el_manifest *manifest, size_t index, uint8_t *state,
                                  el_error *err)
{
    const el_shard shard = {&manifest->layout, index, manifest->shard_count};
    return el_shard_get(store, name, &shard, &manifest->shards[index], state, err);
}

static el_status load_shards(const el_store *store, const char *name, el_checkpoint *checkpoint,
                             el_error *err)
{
    const el_manifest *manifest = &checkpoint->manifest;
    EL_TRY(el_refuse_remote_shards(store, name, manifest, err));
    /* Only once the files bear the manifest out is its size fit to be allocated. */
    for (size_t i = 0; i < manifest->shard_count; i++)
        EL_TRY(el_shard_check_length(store, name, &manifest->shards[i], err));
    checkpoint->bytes = el_allocate_aligned(manifest->layout.total_bytes);
    if (!checkpoint->bytes)
        return el_fail(err, EL_NOMEM, "out of memory while loading the %zu bytes of %s",
                       manifest->layout.total_bytes, el_store_show(store, name, NULL).text);
    for (size_t i = 0; i < manifest->shard_count; i++)
        EL_TRY(el_checkpoint_get_shard(store, name, manifest, i, checkpoint->bytes, err));
    return EL_OK;
}

el_status el_checkpoint_load(const el_store *store, const char *name, el_checkpoint *out,
                             el_error *err)
{
    el_checkpoint checkpoint = {0};
    EL_TRY(el_manifest_get(store, name, &checkpoint.manifest, err));
    el_status status = load_shards(store, name, &checkpoint, err);
    if (status == EL_OK)
        *out = checkpoint;
    else
        el_checkpoint_deinit(&checkpoint);
    return status;
}

el_snapshot el_checkpoint_into_snapshot(el_checkpoint *checkpoint)
{
    el_snapshot snapshot = {.layout = checkpoint->manifest.layout,
                            .run = checkpoint->manifest.run,
                            .bytes = checkpoint->bytes};
    free(checkpoint->manifest.shards);
    *checkpoint = (el_checkpoint){0};
    return snapshot;
}

#include "storage/checkpoint.h"

#include <stdlib.h>

#include "common/base/machine.h"
#include "common/base/text.h"
#include "storage/part.h"

void el_checkpoint_deinit(el_checkpoint *checkpoint)
{
    el_manifest_deinit(&checkpoint->manifest);
    free(checkpoint->bytes);
    checkpoint->bytes = NULL;
}

static el_status read_shard(const char *folder, const el_manifest *manifest, size_t index,
                            uint8_t *state, el_error *err)
{
    el_shard shard = {folder, &manifest->layout, index, manifest->shard_count};
    return el_shard_read(&shard, state, err);
}

static el_status load_shards(const char *folder, el_checkpoint *checkpoint, el_error *err)
{
    const el_manifest *manifest = &checkpoint->manifest;
    el_shard_list lacking = el_part_lacking(folder, manifest);
    if (lacking.count > 0)
        return el_fail(err, EL_DAMAGED,
                       "%s is one node's part, and lacks shard%s %s of %zu; " EL_GATHER_ADVICE,
                       folder, el_plural(lacking.count), lacking.text, manifest->shard_count);
    /* Only once the files bear the manifest out is its size fit to be allocated. */
    for (size_t i = 0; i < manifest->shard_count; i++)
        EL_TRY(el_shard_check(folder, &manifest->shards[i], err));
    checkpoint->bytes = el_allocate_aligned(manifest->layout.total_bytes);
    if (!checkpoint->bytes)
        return el_fail(err, EL_NOMEM, "out of memory while loading the %zu bytes of %s",
                       manifest->layout.total_bytes, folder);
    for (size_t i = 0; i < manifest->shard_count; i++)
        EL_TRY(read_shard(folder, manifest, i, checkpoint->bytes, err));
    return EL_OK;
}

el_status el_checkpoint_load(const char *folder, el_checkpoint *out, el_error *err)
{
    el_checkpoint checkpoint = {0};
    EL_TRY(el_manifest_read(folder, &checkpoint.manifest, err));
    el_status status = load_shards(folder, &checkpoint, err);
    if (status == EL_OK)
        *out = checkpoint;
    else
        el_checkpoint_deinit(&checkpoint);
    return status;
}

el_status el_checkpoint_verify_shard(const char *folder, const el_manifest *manifest, size_t index,
                                     el_error *err)
{
    EL_TRY(el_shard_check(folder, &manifest->shards[index], err));
    return read_shard(folder, manifest, index, NULL, err);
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

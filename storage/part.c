#include "storage/part.h"

#include "common/base/text.h"
#include "storage/partial.h"

enum { LISTED_SHARDS = 16 };

el_status el_part_open(el_part *part, const char *path, el_error *err)
{
    *part = (el_part){0};
    el_partial names;
    EL_TRY(el_partial_init(&names, path, err));
    bool published = el_exists(path);
    part->folder = published ? names.final : names.folder;
    return published ? el_manifest_read(path, &part->manifest, err) : EL_OK;
}

void el_part_close(el_part *part)
{
    el_manifest_deinit(&part->manifest);
}

static bool has_file(const char *folder, const el_shard_info *info)
{
    el_path path;
    el_error ignored;
    return el_path_join(&path, folder, info->file, &ignored) == EL_OK && el_exists(path.text);
}

static bool is_described(const el_part *part, const el_manifest *whole)
{
    return part->manifest.shard_count == whole->shard_count && part->manifest.step == whole->step;
}

const el_shard_info *el_part_record(const el_part *part, const el_manifest *whole, size_t index)
{
    return is_described(part, whole) ? &part->manifest.shards[index] : &whole->shards[index];
}

bool el_part_offers(const el_part *part, const el_manifest *whole, size_t index)
{
    return (is_described(part, whole) && !part->manifest.shards[index].elsewhere) ||
           has_file(part->folder.text, &whole->shards[index]);
}

el_status el_part_read(const el_part *part, const el_manifest *whole, size_t index, uint8_t *state,
                       el_error *err)
{
    el_shard shard = {part->folder.text, &whole->layout, index, whole->shard_count};
    EL_TRY(el_shard_check(shard.folder, el_part_record(part, whole, index), err));
    return el_shard_read(&shard, state, err);
}

void el_shard_list_add(el_shard_list *list, size_t index)
{
    if (list->count < LISTED_SHARDS)
        el_append(list->text, sizeof list->text, "%s%zu", list->count > 0 ? ", " : "", index);
    if (list->count++ == LISTED_SHARDS) el_append(list->text, sizeof list->text, " and more");
}

bool el_part_lacks(const char *folder, const el_manifest *manifest, size_t index)
{
    return manifest->shards[index].elsewhere && !has_file(folder, &manifest->shards[index]);
}

el_shard_list el_part_lacking(const char *folder, const el_manifest *manifest)
{
    el_shard_list list = {0};
    for (size_t i = 0; i < manifest->shard_count; i++)
        if (el_part_lacks(folder, manifest, i)) el_shard_list_add(&list, i);
    return list;
}

bool el_is_part(const char *folder)
{
    el_manifest manifest;
    el_error ignored;
    if (el_manifest_read(folder, &manifest, &ignored) != EL_OK) return false;
    bool is_part = el_part_lacking(folder, &manifest).count > 0;
    el_manifest_deinit(&manifest);
    return is_part;
}

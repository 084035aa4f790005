#include "storage/ckpt/commands.h"

#include <stdlib.h>

#include "common/base/log.h"
#include "common/base/text.h"
#include "storage/catalog_source.h"
#include "storage/ckpt/display.h"
#include "storage/local_shards.h"

typedef struct {
    size_t checked;
    size_t failed;
    el_status worst; /* damage outranks a failure to look */
} verdict;

/* Reports a failed check, unless it failed because a live run has pruned the checkpoint. */
static bool passed(el_status status, const el_error *why, const el_store *store, const char *name,
                   verdict *all)
{
    if (status != EL_OK && !el_store_lacks(store, name, NULL)) {
        el_log("%s", why->message);
        if (all->worst != EL_DAMAGED) all->worst = status;
    }
    return status == EL_OK;
}

/* Goes on after a bad shard, so that every bad file is named. `entry` is NULL for a checkpoint that
 * was named by itself, and so may have any name. */
static void verify_checkpoint(const el_store *store, const el_catalog_entry *entry, verdict *all)
{
    const char *name = entry ? entry->name.text : "";
    el_manifest manifest = {0};
    el_error why;
    el_status status = el_manifest_get(store, name, &manifest, &why);
    if (status == EL_OK && entry) status = el_catalog_check_name(store, entry, &manifest, &why);
    bool sound = passed(status, &why, store, name, all);
    const char *kind = "ok";
    for (size_t i = 0; i < manifest.shard_count; i++) {
        if (el_shard_is_remote(store, name, &manifest, i)) {
            kind = "part";
            continue;
        }
        sound &= passed(el_checkpoint_get_shard(store, name, &manifest, i, NULL, &why), &why, store,
                        name, all);
    }
    el_manifest_deinit(&manifest);

    bool pruned = !sound && el_store_lacks(store, name, NULL);
    el_print_line("%-6s  %s",
                  sound    ? kind
                  : pruned ? "pruned"
                           : "FAILED",
                  el_store_show(store, name, NULL).text);
    all->checked += !pruned;
    all->failed += !sound && !pruned;
}

static el_status verify_each(const el_store *store, verdict *all, el_error *err)
{
    el_catalog catalog;
    EL_TRY(el_catalog_list(store, &catalog, err));
    for (size_t i = 0; i < catalog.count; i++)
        verify_checkpoint(store, &catalog.entries[i], all);
    el_catalog_deinit(&catalog);
    return EL_OK;
}

/* Covers what else a file holds, such as a second model. Clears *checksummed for a file without. */
static el_status check_file(const el_weights *file, bool *checksummed, el_error *err)
{
    el_status status = el_input_check_all(file->input, checksummed, err);
    if (status != EL_OK) el_error_prefix(err, "%s", file->path.text);
    if (status == EL_DAMAGED) el_weights_evict(file, err);
    return status;
}

static el_status read_all(el_weights *weights, bool *checksummed, el_error *err)
{
    uint8_t *buffer;
    EL_TRY(el_weights_check_whole(weights, NULL, err));
    EL_TRY(el_weights_buffer(weights, EL_ROLE_OPTIMIZER, &buffer, err));
    el_status status = EL_OK;
    for (size_t i = 0; status == EL_OK && i < weights->layout.count; i++)
        status = el_weights_read(weights, i, buffer, err);
    free(buffer);
    EL_TRY(status);
    for (size_t i = 0; i < weights->shard_count; i++)
        EL_TRY(check_file(weights->shards[i], checksummed, err));
    bool is_done = weights->shard_count > 0 || weights->checkpoint.bytes;
    return is_done ? EL_OK : check_file(weights, checksummed, err);
}

static el_status verify_file(const char *source, const el_source_options *options, el_error *err)
{
    el_weights *weights;
    bool checksummed = true;
    EL_TRY(el_source_open(source, options, &weights, err));
    el_status status = read_all(weights, &checksummed, err);
    if (status == EL_OK)
        el_print_line(
            "%-6s  %s%s%s", "ok", weights->path.text, el_weights_describe_origin(weights).text,
            checksummed ? "" : "; it has no checksums, so only its structure was checked");
    el_weights_destroy(weights);
    return status;
}

el_status el_ckpt_verify(const char *source, const el_source_options *options, el_error *err)
{
    if (!el_source_is_ours(source) || options->key) return verify_file(source, options, err);
    el_store store;
    bool single;
    verdict all = {0};
    EL_TRY(el_catalog_locate(source, &store, &single, err));
    if (single)
        verify_checkpoint(&store, NULL, &all);
    else
        EL_TRY(verify_each(&store, &all, err));

    if (all.checked == 0) return el_fail(err, EL_INVALID, "%s holds no checkpoint", source);
    if (all.failed == 0) return EL_OK;
    return el_fail(err, all.worst, "%zu of %zu checkpoint%s in %s failed the checks", all.failed,
                   all.checked, el_plural(all.checked), source);
}

#include "storage/ckpt/commands.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/log.h"
#include "common/base/text.h"
#include "storage/catalog_source.h"
#include "storage/ckpt/display.h"
#include "storage/local_shards.h"
#include "storage/store/folder.h"
#include "storage/store/staging.h"

typedef struct {
    el_store store;
    el_catalog catalog;
    el_local_shards local; /* of the checkpoint in hand */
} source;

typedef struct {
    source *sources;
    size_t count;
    el_path out;
    el_path draft; /* beside `out`, whose name it takes once it is whole */
} gathering;

static el_status open_source(source *from, const char *given, el_error *err)
{
    bool single;
    EL_TRY(el_catalog_locate(given, &from->store, &single, err));
    if (!single) return el_catalog_list(&from->store, &from->catalog, err);
    return el_fail(err, EL_INVALID,
                   "%s is one checkpoint; give the work folder, or a folder that holds it", given);
}

static void drop_all_but_bests(source *from)
{
    el_catalog *catalog = &from->catalog;
    size_t kept = 0;
    for (size_t i = 0; i < catalog->count; i++)
        if (el_catalog_was_best(&from->store, &catalog->entries[i]))
            catalog->entries[kept++] = catalog->entries[i];
    catalog->count = kept;
}

static int64_t tie_break(const source *from, const el_catalog_entry *entry)
{
    return el_catalog_tie_break(&from->store, entry->name.text);
}

/* Takes the newest checkpoint off every source's list; false if there is none left. */
static bool take_newest(gathering *g, el_catalog_entry *out)
{
    const source *best = NULL;
    for (const source *from = g->sources; from < g->sources + g->count; from++) {
        const el_catalog_entry *entry = from->catalog.entries;
        if (from->catalog.count == 0) continue;
        if (best && (entry->order != out->order ? entry->order < out->order
                                                : tie_break(from, entry) <= tie_break(best, out)))
            continue;
        best = from;
        *out = *entry;
    }
    for (size_t i = 0; best && i < g->count; i++)
        el_catalog_drop(&g->sources[i].catalog, out->name.text);
    return best != NULL;
}

/* *whole is NULL if no source has a sound manifest. */
static el_status open_all(gathering *g, const el_checkpoint_name *name, const el_manifest **whole,
                          el_error *err)
{
    for (source *from = g->sources; from < g->sources + g->count; from++) {
        el_status status = el_local_shards_open(&from->local, &from->store, name, err);
        if (status != EL_OK && status != EL_DAMAGED) return status;
        if (status != EL_OK) el_warn("%s", err->message);
        if (from->local.manifest.shard_count > 0) *whole = &from->local.manifest;
    }
    return EL_OK;
}

static el_status copy_out(void *path, const el_local_file *file, el_error *err)
{
    return el_copy_file(file->path, path, NULL, err);
}

/* Copies a shard into the draft, and checks the copy. */
static el_status copy_from(const gathering *g, const el_local_shards *local, const el_shard *shard,
                           const el_shard_info *info, el_error *err)
{
    el_path copy;
    uint64_t bytes;
    const el_store_key key = {.checkpoint = local->name.text, .file = info->file};
    EL_TRY(el_path_join(&copy, g->draft.text, info->file, err));
    EL_TRY(local->store->ops->get(local->store, &key, &(el_file_callback){copy_out, copy.text},
                                  &bytes, err));
    el_store draft = el_store_in_folder(g->draft.text);
    return el_shard_get(&draft, "", shard, info, NULL, err);
}

/* Copies the first good replica into the draft. Leaves *out as it is if there is none. */
static el_status copy_shard(const gathering *g, const el_manifest *whole, size_t index,
                            el_shard_info *out, el_error *err)
{
    for (const source *from = g->sources; from < g->sources + g->count; from++) {
        if (!el_local_shards_offer(&from->local, whole, index)) continue;
        el_status status = el_local_shards_get(&from->local, whole, index, NULL, err);
        if (status == EL_INVALID) return status;
        if (status != EL_OK) {
            el_warn("%s", err->message);
            continue;
        }
        *out = *el_local_shards_record(&from->local, whole, index);
        out->elsewhere = false;
        const el_shard shard = {&whole->layout, index, whole->shard_count};
        return copy_from(g, &from->local, &shard, out, err);
    }
    return EL_OK;
}

static el_status publish(const gathering *g, const el_manifest *manifest, el_error *err)
{
    el_path path;
    char *text;
    EL_TRY(el_path_join(&path, g->draft.text, EL_MANIFEST_FILE, err));
    EL_TRY(el_manifest_encode(manifest, &text, err));
    el_status status = el_replace_file(path.text, text, strlen(text), err);
    free(text);
    EL_TRY(status);
    EL_TRY(el_sync_path(g->draft.text, err));
    if (rename(g->draft.text, g->out.text) != 0)
        return el_fail_errno(err, EL_IO, "cannot write %s", g->out.text);
    el_path_parent(&path, g->out.text);
    return el_sync_path(path.text, err);
}

static el_status assemble(const gathering *g, const el_manifest *whole, bool *done, el_error *err)
{
    el_manifest joined = *whole;
    joined.shards = calloc(whole->shard_count, sizeof *joined.shards);
    if (!joined.shards) return el_fail_nomem(err, "gathering a checkpoint");
    el_shard_list missing = {0};
    el_status status = el_make_folder(g->draft.text, err);
    for (size_t i = 0; status == EL_OK && i < whole->shard_count; i++) {
        status = copy_shard(g, whole, i, &joined.shards[i], err);
        if (joined.shards[i].bytes == 0) el_shard_list_add(&missing, i);
    }
    *done = status == EL_OK && missing.count == 0;
    if (*done)
        status = publish(g, &joined, err);
    else if (status == EL_OK)
        el_warn("passing over the checkpoint of step %" PRIu64
                ": no folder has a good copy of shard%s %s of %zu",
                whole->step, el_plural(missing.count), missing.text, whole->shard_count);
    free(joined.shards);
    el_error leftover;
    if (el_remove_tree(g->draft.text, &leftover) != EL_OK) el_warn("%s", leftover.message);
    return status;
}

static el_status gather_newest(gathering *g, el_error *err)
{
    el_catalog_entry entry = {0};
    bool done = false;
    while (!done && take_newest(g, &entry)) {
        const el_manifest *whole = NULL;
        el_status status = open_all(g, &entry.name, &whole, err);
        if (status == EL_OK && whole) status = assemble(g, whole, &done, err);
        for (size_t i = 0; i < g->count; i++)
            el_local_shards_close(&g->sources[i].local);
        EL_TRY(status);
    }
    if (!done) return el_fail(err, EL_DAMAGED, "no checkpoint can be completed from these folders");
    el_print_line("gathered the checkpoint of step %" PRIu64 " in %s", entry.step, g->out.text);
    return EL_OK;
}

el_status el_ckpt_gather(const char *const *folders, size_t count, bool best, const char *out_path,
                         el_error *err)
{
    gathering g = {.count = count};
    if (el_exists(out_path))
        return el_fail(err, EL_INVALID, "%s exists; the last argument names the folder to make",
                       out_path);
    EL_TRY(el_path_resolve(&g.out, out_path, err));
    EL_TRY(el_path_format(&g.draft, err, "%s.%" PRIx64 ".tmp", g.out.text, el_token_create()));
    g.sources = calloc(count, sizeof *g.sources);
    if (!g.sources) return el_fail_nomem(err, "gathering a checkpoint");
    el_status status = EL_OK;
    for (size_t i = 0; status == EL_OK && i < count; i++)
        status = open_source(&g.sources[i], folders[i], err);
    for (size_t i = 0; best && i < count; i++)
        drop_all_but_bests(&g.sources[i]);
    if (status == EL_OK) status = gather_newest(&g, err);
    for (size_t i = 0; i < count; i++)
        el_catalog_deinit(&g.sources[i].catalog);
    free(g.sources);
    return status;
}

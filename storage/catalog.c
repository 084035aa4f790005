/* Naming, listing and pruning. Loading is in catalog_load.c, and the best in catalog_best.c. */
#include "storage/catalog.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/fault_point.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "storage/partial.h"

#define NAME_START "step-"
#define NAME_FORMAT NAME_START "%08" PRIu64 "-%014" PRIx64

/* A name is ours only if we would have spelt it that way. */
static bool parse_name(const char *name, el_catalog_entry *out)
{
    if (!el_starts_with(name, NAME_START)) return false;
    char *rest;
    el_catalog_entry entry = {.step = strtoull(name + strlen(NAME_START), &rest, 10)};
    if (*rest != '-') return false;
    uint64_t token = strtoull(rest + 1, NULL, 16);
    el_format(entry.name, sizeof entry.name, NAME_FORMAT, entry.step, token);
    *out = entry;
    return el_same(entry.name, name);
}

el_status el_catalog_path(el_path *out, const char *work_dir, const char *name, el_error *err)
{
    EL_TRY(el_path_join(out, work_dir, EL_CHECKPOINTS_FOLDER, err));
    return el_path_join(out, out->text, name, err);
}

el_status el_catalog_new_path(el_path *out, const char *work_dir, uint64_t step, el_token token,
                              el_error *err)
{
    el_catalog_entry entry;
    el_format(entry.name, sizeof entry.name, NAME_FORMAT, step, (uint64_t)token);
    return el_catalog_path(out, work_dir, entry.name, err);
}

el_status el_catalog_check_name(const el_catalog_entry *entry, const char *path,
                                const el_manifest *manifest, el_error *err)
{
    if (manifest->step == entry->step) return EL_OK;
    return el_fail(err, EL_DAMAGED, "%s is misnamed: it holds step %" PRIu64, path, manifest->step);
}

el_status el_catalog_locate(const char *source, el_path *out, bool *single, el_error *err)
{
    if (!el_exists(source)) return el_fail_errno(err, EL_INVALID, "%s", source);
    if (!el_is_folder(source))
        return el_fail(err, EL_INVALID, "%s is a file, not a work folder or a checkpoint folder",
                       source);
    el_path manifest;
    el_path inner;
    el_path resolved;
    el_catalog_entry entry;
    EL_TRY(el_path_join(&manifest, source, EL_MANIFEST_FILE, err));
    EL_TRY(el_path_join(&inner, source, EL_CHECKPOINTS_FOLDER, err));
    EL_TRY(el_path_resolve(&resolved, source, err));
    bool is_work_dir = el_is_folder(inner.text);
    *single = !is_work_dir &&
              (el_exists(manifest.text) || parse_name(el_path_name(resolved.text), &entry));
    return el_path_format(out, err, "%s", is_work_dir ? inner.text : source);
}

bool el_catalog_is_gone(const char *path)
{
    return !el_exists(path) && errno == ENOENT;
}

void el_catalog_deinit(el_catalog *catalog)
{
    free(catalog->entries);
    *catalog = (el_catalog){0};
}

void el_catalog_drop(el_catalog *catalog, const char *name)
{
    size_t kept = 0;
    for (size_t i = 0; i < catalog->count; i++)
        if (!el_same(catalog->entries[i].name, name))
            catalog->entries[kept++] = catalog->entries[i];
    catalog->count = kept;
}

static el_status add_if_ours(el_catalog *catalog, const char *folder, const char *prefix,
                             const char *name, el_error *err)
{
    el_catalog_entry entry;
    el_path path;
    if (!el_starts_with(name, prefix) || !parse_name(name + strlen(prefix), &entry)) return EL_OK;
    EL_TRY(el_path_join(&path, folder, name, err));
    /* One that has just been pruned stays listed: its successor may be missing from this listing,
     * and failing to open it is what tells a reader to list again. */
    struct stat info;
    if (!el_is_folder(path.text) && lstat(path.text, &info) == 0) return EL_OK;
    EL_TRY(el_path_join(&path, path.text, EL_DAMAGE_NOTE_FILE, err));
    entry.damaged = el_exists(path.text);
    el_copy(entry.name, sizeof entry.name, name);

    el_catalog_entry *grown = realloc(catalog->entries, (catalog->count + 1) * sizeof *grown);
    if (!grown) return el_fail_nomem(err, "listing the checkpoints");
    catalog->entries = grown;
    catalog->entries[catalog->count++] = entry;
    return EL_OK;
}

/* Lists, in no order, the folders named by `prefix` and a name of ours. */
static el_status scan(const char *folder, const char *prefix, el_catalog *out, el_error *err)
{
    *out = (el_catalog){0};
    DIR *stream = opendir(folder);
    if (!stream)
        return errno == ENOENT ? EL_OK : el_fail_errno(err, EL_IO, "cannot list %s", folder);
    el_status status = EL_OK;
    while (status == EL_OK) {
        errno = 0;
        const struct dirent *item = readdir(stream);
        if (!item && errno == 0) break;
        status = item ? add_if_ours(out, folder, prefix, item->d_name, err)
                      : el_fail_errno(err, EL_IO, "cannot list %s", folder);
    }
    closedir(stream);
    if (status != EL_OK) el_catalog_deinit(out);
    return status;
}

static int compare_newest_first(const void *left, const void *right)
{
    const el_catalog_entry *a = left;
    const el_catalog_entry *b = right;
    if (a->step != b->step) return a->step > b->step ? -1 : 1;
    if (a->tie_break != b->tie_break) return a->tie_break > b->tie_break ? -1 : 1;
    return strcmp(a->name, b->name);
}

/* One from a later release goes first, so that no load passes over it, and an unreadable one
 * last. */
static int64_t tie_break_of(const char *folder, const char *name)
{
    el_path path;
    el_manifest manifest;
    el_error ignored;
    el_status status = el_path_join(&path, folder, name, &ignored);
    if (status == EL_OK) status = el_manifest_read(path.text, &manifest, &ignored);
    if (status != EL_OK) return status == EL_INVALID ? INT64_MAX : INT64_MIN;
    int64_t evaluated_step = el_json_integer(manifest.run, "evaluated_step");
    el_manifest_deinit(&manifest);
    return evaluated_step;
}

el_status el_catalog_list_folder(const char *folder, el_catalog *out, el_error *err)
{
    EL_TRY(scan(folder, "", out, err));
    if (out->count < 2) return EL_OK;
    el_catalog_entry *entries = out->entries;
    qsort(entries, out->count, sizeof *entries, compare_newest_first);
    for (size_t i = 0; i < out->count; i++) {
        bool tied = (i > 0 && entries[i - 1].step == entries[i].step) ||
                    (i + 1 < out->count && entries[i + 1].step == entries[i].step);
        if (tied) entries[i].tie_break = tie_break_of(folder, entries[i].name);
    }
    qsort(entries, out->count, sizeof *entries, compare_newest_first);
    return EL_OK;
}

el_status el_catalog_list(const char *work_dir, el_catalog *out, el_error *err)
{
    el_path folder;
    EL_TRY(el_path_join(&folder, work_dir, EL_CHECKPOINTS_FOLDER, err));
    return el_catalog_list_folder(folder.text, out, err);
}

/* Moves the folder to a partial name that is nobody's before emptying it. So neither a kill nor a
 * publisher that is still at work can leave half a checkpoint under a good name. */
static el_status discard(const char *folder, const el_catalog_entry *entry, el_error *err)
{
    el_path path;
    el_path doomed;
    EL_TRY(el_path_join(&path, folder, entry->name, err));
    EL_TRY(el_path_format(&doomed, err, "%s/" EL_PARTIAL_PREFIX NAME_FORMAT, folder, entry->step,
                          (uint64_t)el_token_create()));
    if (rename(path.text, doomed.text) != 0)
        return errno == ENOENT ? EL_OK : el_fail_errno(err, EL_IO, "cannot remove %s", path.text);
    (void)el_fault_point(EL_POINT_SAVE_PRUNING);
    return el_remove_tree(doomed.text, err);
}

/* Spares one that a later release wrote, or may have, for all that we can read of it. */
static el_status discard_checkpoint(const char *folder, const el_catalog_entry *entry,
                                    el_error *err)
{
    el_path path;
    el_manifest manifest = {0};
    EL_TRY(el_path_join(&path, folder, entry->name, err));
    el_status status = el_manifest_read(path.text, &manifest, err);
    el_manifest_deinit(&manifest);
    return status == EL_OK || status == EL_DAMAGED ? discard(folder, entry, err) : EL_OK;
}

static el_status discard_leftovers(const char *folder, uint64_t up_to_step, el_error *err)
{
    el_catalog leftovers;
    EL_TRY(scan(folder, EL_PARTIAL_PREFIX, &leftovers, err));
    el_status status = EL_OK;
    for (size_t i = 0; status == EL_OK && i < leftovers.count; i++)
        if (leftovers.entries[i].step <= up_to_step)
            status = discard(folder, &leftovers.entries[i], err);
    el_catalog_deinit(&leftovers);
    return status;
}

static el_status prune_from(const char *folder, const el_catalog *catalog, size_t first,
                            size_t keep, bool spare_best, el_error *err)
{
    /* The publisher may not have flushed the new name yet, and it must outlast the old ones. */
    EL_TRY(el_sync_path(folder, err));
    const el_catalog_entry *best =
        spare_best && keep > 0 ? el_catalog_best(folder, catalog, first) : NULL;
    size_t kept = 0;
    for (size_t i = first; keep > 0 && i < catalog->count; i++) {
        const el_catalog_entry *entry = &catalog->entries[i];
        /* Of several parts of the best step, this disk cannot tell which save counted. */
        bool spared = best && entry->step == best->step && entry->tie_break == best->tie_break;
        if (kept < keep)
            kept += !entry->damaged;
        else if (!spared)
            EL_TRY(discard_checkpoint(folder, entry, err));
    }
    return discard_leftovers(folder, catalog->entries[first].step, err);
}

el_status el_catalog_prune(const char *work_dir, const char *complete_path, size_t keep,
                           bool spare_best, el_error *err)
{
    el_path folder;
    el_catalog catalog;
    EL_TRY(el_path_join(&folder, work_dir, EL_CHECKPOINTS_FOLDER, err));
    EL_TRY(el_catalog_list_folder(folder.text, &catalog, err));
    el_status status = EL_OK;
    for (size_t i = 0; i < catalog.count; i++)
        if (el_same(catalog.entries[i].name, el_path_name(complete_path)))
            status = prune_from(folder.text, &catalog, i, keep, spare_best, err);
    el_catalog_deinit(&catalog);
    return status;
}

el_status el_catalog_abandon(const char *path, el_error *err)
{
    el_path folder;
    el_catalog_entry entry;
    if (!parse_name(el_path_name(path), &entry))
        return el_fail(err, EL_INVALID, "%s is not the name of a checkpoint", path);
    el_path_parent(&folder, path);
    el_format(entry.name, sizeof entry.name, EL_PARTIAL_PREFIX "%s", el_path_name(path));
    return discard(folder.text, &entry, err);
}

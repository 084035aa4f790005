#include "storage/catalog.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/json.h"
#include "common/base/text.h"
#include "storage/store/folder.h"

el_status el_work_dir_store(const char *work_dir, el_store *out, el_error *err)
{
    el_path folder;
    EL_TRY(el_path_join(&folder, work_dir, EL_CHECKPOINTS_FOLDER, err));
    *out = el_store_in_folder(folder.text);
    return EL_OK;
}

void el_catalog_deinit(el_catalog *catalog)
{
    free(catalog->entries);
    *catalog = (el_catalog){0};
}

const el_catalog_entry *el_catalog_find(const el_catalog *catalog, const char *name)
{
    for (size_t i = 0; i < catalog->count; i++)
        if (el_same(catalog->entries[i].name.text, name)) return &catalog->entries[i];
    return NULL;
}

void el_catalog_drop(el_catalog *catalog, const char *name)
{
    size_t kept = 0;
    for (size_t i = 0; i < catalog->count; i++)
        if (!el_same(catalog->entries[i].name.text, name))
            catalog->entries[kept++] = catalog->entries[i];
    catalog->count = kept;
}

int64_t el_catalog_tie_break(const el_store *store, const char *name)
{
    el_manifest manifest;
    el_error ignored;
    el_status status = el_manifest_get(store, name, &manifest, &ignored);
    if (status != EL_OK) return status == EL_INVALID ? EL_TIE_BREAKS - 1 : 0;
    bool evaluated = el_json_integer(manifest.run, "evaluated_step") >= (int64_t)manifest.step;
    bool cut_short = el_json_flag(manifest.run, "cut_short");
    el_manifest_deinit(&manifest);
    return 1 + 2 * evaluated + cut_short;
}

static int compare_newest_first(const void *left, const void *right)
{
    const el_catalog_entry *a = left;
    const el_catalog_entry *b = right;
    if (a->order != b->order) return a->order > b->order ? -1 : 1;
    if (a->tie_break != b->tie_break) return a->tie_break > b->tie_break ? -1 : 1;
    return strcmp(a->name.text, b->name.text);
}

/* The steps to which the run has gone back, in turn; NULL if no manifest can say. */
static json_t *read_rollbacks(const el_store *store, const el_catalog *catalog)
{
    uint64_t count = el_order_rollbacks(catalog->entries->order);
    json_t *steps = NULL;
    for (size_t i = 0; !steps && i < catalog->count; i++) {
        const el_catalog_entry *entry = &catalog->entries[i];
        el_manifest manifest;
        el_error ignored;
        if (el_order_rollbacks(entry->order) < count) break;
        if (el_manifest_get(store, entry->name.text, &manifest, &ignored) != EL_OK) continue;
        steps = json_incref(json_object_get(manifest.run, "rollbacks"));
        el_manifest_deinit(&manifest);
    }
    return steps;
}

static void drop_set_aside(const el_store *store, el_catalog *catalog)
{
    if (catalog->count == 0) return;
    uint64_t rollbacks = el_order_rollbacks(catalog->entries->order);
    if (el_order_rollbacks(catalog->entries[catalog->count - 1].order) == rollbacks) return;
    json_t *steps = read_rollbacks(store, catalog);
    uint64_t last_sound = UINT64_MAX;
    size_t kept = 0;
    for (size_t i = 0; i < catalog->count; i++) {
        const el_catalog_entry *entry = &catalog->entries[i];
        while (rollbacks > el_order_rollbacks(entry->order)) {
            uint64_t step = (uint64_t)json_integer_value(json_array_get(steps, --rollbacks));
            last_sound = EL_MIN(last_sound, step);
        }
        if (entry->step <= last_sound) catalog->entries[kept++] = *entry;
    }
    json_decref(steps);
    catalog->set_aside = catalog->count - kept;
    catalog->count = kept;
}

el_status el_catalog_from_listing(const el_store *store, const el_store_listing *listing,
                                  el_catalog *out, el_error *err)
{
    el_catalog_entry *entries = calloc(listing->count + 1, sizeof *entries);
    if (!entries) return el_fail_nomem(err, "listing the checkpoints");
    size_t count = 0;
    for (size_t i = 0; i < listing->count; i++) {
        const el_store_entry *from = &listing->entries[i];
        if (from->published)
            entries[count++] =
                (el_catalog_entry){from->name, el_order_step(from->order), from->damaged,
                                   .order = from->order, .doubted = from->doubted};
    }
    qsort(entries, count, sizeof *entries, compare_newest_first);
    for (size_t i = 0; i < count; i++) {
        bool tied = (i > 0 && entries[i - 1].step == entries[i].step) ||
                    (i + 1 < count && entries[i + 1].step == entries[i].step);
        if (tied) entries[i].tie_break = el_catalog_tie_break(store, entries[i].name.text);
    }
    qsort(entries, count, sizeof *entries, compare_newest_first);
    *out = (el_catalog){.entries = entries, .count = count};
    drop_set_aside(store, out);
    return EL_OK;
}

el_status el_catalog_list(const el_store *store, el_catalog *out, el_error *err)
{
    el_store_listing listing;
    EL_TRY(store->ops->list(store, &listing, err));
    el_status status = el_catalog_from_listing(store, &listing, out, err);
    free(listing.entries);
    return status;
}

el_catalog_entry el_catalog_newest(const el_store *store)
{
    el_catalog_entry newest = {0};
    el_catalog catalog;
    el_error ignored;
    if (el_catalog_list(store, &catalog, &ignored) != EL_OK) return newest;
    for (size_t i = catalog.count; i-- > 0;)
        if (!catalog.entries[i].damaged) newest = catalog.entries[i];
    el_catalog_deinit(&catalog);
    return newest;
}

el_status el_catalog_check_name(const el_store *store, const el_catalog_entry *entry,
                                const el_manifest *manifest, el_error *err)
{
    if (manifest->step == entry->step) return EL_OK;
    return el_fail(err, EL_DAMAGED, "%s is misnamed: it holds step %" PRIu64,
                   el_store_show(store, entry->name.text, NULL).text, manifest->step);
}

/* Sets *overtaken if a listed checkpoint has been pruned, so that there is a newer one. */
static el_status peek_at(const el_store *store, const el_catalog *catalog, el_manifest *out,
                         el_checkpoint_name *out_name, bool *overtaken, el_error *err)
{
    *overtaken = false;
    for (size_t i = 0; i < catalog->count && !*overtaken; i++) {
        const el_catalog_entry *entry = &catalog->entries[i];
        el_status status = el_manifest_get(store, entry->name.text, out, err);
        if (status == EL_OK) status = el_catalog_check_name(store, entry, out, err);
        if (status == EL_OK) *out_name = entry->name;
        if (status != EL_DAMAGED && status != EL_IO) return status;
        el_manifest_deinit(out);
        *overtaken = el_store_lacks(store, entry->name.text, NULL);
    }
    return EL_OK;
}

el_status el_catalog_peek(const el_store *store, el_manifest *out, el_checkpoint_name *out_name,
                          el_error *err)
{
    /* Every run starts here, so one that could not save is refused before its first step. */
    EL_TRY(el_shard_check_library(err));
    *out = (el_manifest){0};
    for (int listings = 0; listings < EL_LISTING_LIMIT; listings++) {
        el_catalog catalog;
        bool overtaken;
        EL_TRY(el_catalog_list(store, &catalog, err));
        el_status status = peek_at(store, &catalog, out, out_name, &overtaken, err);
        el_catalog_deinit(&catalog);
        if (status != EL_OK || !overtaken) return status;
    }
    return el_fail(err, EL_IO, "the checkpoints in %s are pruned faster than they load",
                   store->location.text);
}

void el_catalog_note_damage(const el_store *store, const char *name, const char *damage)
{
    const el_store_key key = {.checkpoint = name, .file = EL_DAMAGE_NOTE_FILE};
    el_error ignored;
    if (!damage) {
        (void)store->ops->remove(store, &key, &ignored);
        return;
    }
    char line[EL_MESSAGE_BYTES + 1];
    el_format(line, sizeof line, "%s\n", damage);
    el_make_printable(line);
    (void)el_store_put_text(store, &key, line, &ignored);
}

int64_t el_catalog_best_step(const el_store *store, const el_catalog_entry *entry)
{
    el_manifest manifest;
    el_error ignored;
    if (el_manifest_get(store, entry->name.text, &manifest, &ignored) != EL_OK) return -1;
    const json_t *best = json_object_get(manifest.run, "best");
    int64_t step = json_is_object(best) ? el_json_integer(best, "step") : -1;
    el_manifest_deinit(&manifest);
    return step;
}

bool el_catalog_was_best(const el_store *store, const el_catalog_entry *entry)
{
    int64_t step = el_catalog_best_step(store, entry);
    return step >= 0 && (uint64_t)step == entry->step;
}

const el_catalog_entry *el_catalog_best(const el_store *store, const el_catalog *catalog,
                                        size_t first)
{
    for (size_t i = first; i < catalog->count; i++) {
        const el_catalog_entry *entry = &catalog->entries[i];
        if (!entry->damaged && el_catalog_was_best(store, entry)) return entry;
    }
    return NULL;
}

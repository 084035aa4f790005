/* Finds the best checkpoint. Nothing marks it but its own manifest, so there is no link or second
 * copy for a crash to leave wrong. A later best has a higher score, so the newest one wins. */
#include "storage/catalog.h"

#include <inttypes.h>

#include "common/base/json.h"
#include "common/base/log.h"

/* The run's best evaluation as this checkpoint knows it, or NULL. Release it. */
static json_t *read_best(const char *folder, const el_catalog_entry *entry)
{
    el_path path;
    el_manifest manifest;
    el_error ignored;
    if (el_path_join(&path, folder, entry->name, &ignored) != EL_OK ||
        el_manifest_read(path.text, &manifest, &ignored) != EL_OK)
        return NULL;
    json_t *best = json_object_get(manifest.run, "best");
    best = json_is_object(best) ? json_incref(best) : NULL;
    el_manifest_deinit(&manifest);
    return best;
}

bool el_catalog_was_best(const char *folder, const el_catalog_entry *entry)
{
    json_t *best = read_best(folder, entry);
    bool was = best && (uint64_t)el_json_integer(best, "step") == entry->step;
    json_decref(best);
    return was;
}

const el_catalog_entry *el_catalog_best(const char *folder, const el_catalog *catalog, size_t first)
{
    for (size_t i = first; i < catalog->count; i++) {
        const el_catalog_entry *entry = &catalog->entries[i];
        if (!entry->damaged && el_catalog_was_best(folder, entry)) return entry;
    }
    return NULL;
}

static el_status choose(const char *source, el_path *folder, const el_catalog *catalog,
                        el_error *err)
{
    if (catalog->count == 0) return el_fail(err, EL_INVALID, "%s holds no checkpoint", source);
    json_t *record = read_best(folder->text, catalog->entries);
    uint64_t step = (uint64_t)el_json_integer(record, "step");
    json_decref(record);
    const el_catalog_entry *best = el_catalog_best(folder->text, catalog, 0);
    if (!best && step == 0)
        return el_fail(err, EL_INVALID, "%s has no best checkpoint: none has been evaluated",
                       source);
    if (!best)
        return el_fail(err, EL_INVALID,
                       "the best score of the run in %s was after step %" PRIu64
                       ", but no good checkpoint of that step is there. It is in the run that this "
                       "one was resumed from, or checkpoint.keep_best was off",
                       source, step);
    if (step > best->step)
        el_warn("the best score was after step %" PRIu64 ", but %s has no good checkpoint of that "
                "step; taking the best one before, of step %" PRIu64,
                step, source, best->step);
    return el_path_join(folder, folder->text, best->name, err);
}

el_status el_catalog_find_best(const char *source, el_path *out, el_error *err)
{
    bool single = el_is_url(source) || (el_exists(source) && !el_is_folder(source));
    if (!single) EL_TRY(el_catalog_locate(source, out, &single, err));
    if (single) return el_fail(err, EL_INVALID, "--best chooses among a work folder's checkpoints");
    el_catalog catalog;
    EL_TRY(el_catalog_list_folder(out->text, &catalog, err));
    el_status status = choose(source, out, &catalog, err);
    el_catalog_deinit(&catalog);
    return status;
}

#include "storage/catalog_source.h"

#include <inttypes.h>

#include "common/base/log.h"
#include "common/base/text.h"
#include "storage/local_shards.h"
#include "storage/store/folder.h"

el_status el_catalog_locate(const char *source, el_store *out, bool *single, el_error *err)
{
    if (!el_exists(source)) return el_fail_errno(err, EL_INVALID, "%s", source);
    if (!el_is_folder(source))
        return el_fail(err, EL_INVALID, "%s is a file, not a work folder or a checkpoint folder",
                       source);
    el_path manifest, inner, resolved;
    el_checkpoint_name name;
    uint64_t step;
    EL_TRY(el_path_join(&manifest, source, EL_MANIFEST_FILE, err));
    EL_TRY(el_path_join(&inner, source, EL_CHECKPOINTS_FOLDER, err));
    EL_TRY(el_path_resolve(&resolved, source, err));
    bool is_work_dir = el_is_folder(inner.text);
    *single = !is_work_dir && (el_exists(manifest.text) ||
                               el_checkpoint_name_parse(el_path_name(resolved.text), &name, &step));
    *out = el_store_in_folder(is_work_dir ? inner.text : source);
    return EL_OK;
}

el_status el_catalog_refuse_all(const el_store *store, bool any_remote_shards, el_error *err)
{
    if (!any_remote_shards)
        return el_fail(err, EL_DAMAGED, "every checkpoint in %s is damaged", store->location.text);
    return el_fail(err, EL_DAMAGED,
                   "%s holds only one node's part of its checkpoints. " EL_GATHER_ADVICE
                   ", and --resume OUT with a new work folder goes on from there.",
                   store->location.text);
}

static el_status load_entry(const el_store *store, const el_catalog_entry *entry,
                            el_checkpoint *out, el_error *err)
{
    EL_TRY(el_checkpoint_load(store, entry->name.text, out, err));
    el_status status = el_catalog_check_name(store, entry, &out->manifest, err);
    if (status != EL_OK) el_checkpoint_deinit(out);
    return status;
}

/* Sets *overtaken if it failed because a listed checkpoint has been pruned for a newer one. */
static el_status load_newest(const el_store *store, const el_catalog *catalog, el_checkpoint *out,
                             el_path *out_path, bool *overtaken, el_error *err)
{
    bool any_remote_shards = false;
    for (size_t i = 0; i < catalog->count; i++) {
        const el_catalog_entry *entry = &catalog->entries[i];
        el_status status = load_entry(store, entry, out, err);
        if (status == EL_OK) *out_path = el_store_show(store, entry->name.text, NULL);
        *overtaken = status != EL_OK && el_store_lacks(store, entry->name.text, NULL);
        if (status != EL_DAMAGED || *overtaken) return status;
        el_warn("passing over the checkpoint of step %" PRIu64 ": %s", entry->step, err->message);
        any_remote_shards |= el_has_remote_shards(store, entry->name.text);
    }
    return el_catalog_refuse_all(store, any_remote_shards, err);
}

el_status el_catalog_open_source(const char *source, el_checkpoint *out, el_path *out_path,
                                 el_error *err)
{
    el_store store;
    bool single;
    EL_TRY(el_catalog_locate(source, &store, &single, err));
    if (single) {
        EL_TRY(el_checkpoint_load(&store, "", out, err));
        *out_path = store.location;
        return EL_OK;
    }
    for (int listings = 0; listings < EL_LISTING_LIMIT; listings++) {
        el_catalog catalog;
        bool overtaken = false;
        EL_TRY(el_catalog_list(&store, &catalog, err));
        el_status status = catalog.count > 0
                               ? load_newest(&store, &catalog, out, out_path, &overtaken, err)
                               : el_fail(err, EL_INVALID, "%s holds no checkpoint", source);
        el_catalog_deinit(&catalog);
        if (!overtaken) return status;
    }
    return el_fail(err, EL_IO, "the checkpoints in %s are pruned faster than they load",
                   store.location.text);
}

el_status el_catalog_load_source(const char *source, el_snapshot *out, el_path *out_path,
                                 el_error *err)
{
    el_checkpoint checkpoint;
    EL_TRY(el_catalog_open_source(source, &checkpoint, out_path, err));
    *out = el_checkpoint_into_snapshot(&checkpoint);
    return EL_OK;
}

el_status el_catalog_find_step(const char *source, uint64_t step, el_path *out, el_error *err)
{
    el_store store;
    bool single;
    el_catalog catalog;
    EL_TRY(el_catalog_locate(source, &store, &single, err));
    if (single)
        return el_fail(err, EL_INVALID, "%s is one checkpoint; --step needs a work folder", source);
    EL_TRY(el_catalog_list(&store, &catalog, err));
    const el_catalog_entry *found = NULL;
    char steps[EL_MESSAGE_BYTES / 2] = "";
    for (size_t i = 0; i < catalog.count; i++) {
        const el_catalog_entry *entry = &catalog.entries[i];
        if (entry->step == step && (!found || found->damaged)) found = entry;
        if (i == 0 || entry->step != entry[-1].step)
            el_append(steps, sizeof steps, "%s%" PRIu64, i ? ", " : "", entry->step);
    }
    el_status status =
        found ? el_path_join(out, store.location.text, found->name.text, err)
              : el_fail(err, EL_INVALID, "%s holds no checkpoint of step %" PRIu64 "; it has: %s",
                        source, step, *steps ? steps : "none");
    el_catalog_deinit(&catalog);
    return status;
}

static el_status choose_best(const char *source, const el_store *store, const el_catalog *catalog,
                             el_path *out, el_error *err)
{
    if (catalog->count == 0) return el_fail(err, EL_INVALID, "%s holds no checkpoint", source);
    int64_t step = el_catalog_best_step(store, catalog->entries);
    const el_catalog_entry *best = el_catalog_best(store, catalog, 0);
    if (!best && step <= 0)
        return el_fail(err, EL_INVALID, "%s has no best checkpoint: none has been evaluated",
                       source);
    if (!best)
        return el_fail(err, EL_INVALID,
                       "the best score of the run in %s was after step %" PRId64
                       ", but no good checkpoint of that step is there. It is in the run that this "
                       "one was resumed from, or checkpoint.keep_best was off",
                       source, step);
    if (step > (int64_t)best->step)
        el_warn("the best score was after step %" PRId64 ", but %s has no good checkpoint of that "
                "step; taking the best one before, of step %" PRIu64,
                step, source, best->step);
    return el_path_join(out, store->location.text, best->name.text, err);
}

el_status el_catalog_find_best(const char *source, el_path *out, el_error *err)
{
    el_store store;
    bool single = el_is_url(source) || (el_exists(source) && !el_is_folder(source));
    if (!single) EL_TRY(el_catalog_locate(source, &store, &single, err));
    if (single) return el_fail(err, EL_INVALID, "--best chooses among a work folder's checkpoints");
    el_catalog catalog;
    EL_TRY(el_catalog_list(&store, &catalog, err));
    el_status status = choose_best(source, &store, &catalog, out, err);
    el_catalog_deinit(&catalog);
    return status;
}

#include "storage/prune.h"

#include <stdlib.h>

#include "storage/catalog.h"

/* Spares one that a later release wrote, or may have, for all that we can read of it. */
static el_status remove_checkpoint(const el_store *store, const char *name, el_error *err)
{
    el_manifest manifest = {0};
    el_status status = el_manifest_get(store, name, &manifest, err);
    el_manifest_deinit(&manifest);
    if (status != EL_OK && status != EL_DAMAGED) return EL_OK;
    return store->ops->remove(store, &(el_store_key){.checkpoint = name}, err);
}

static el_status remove_older(const el_store *store, const el_catalog *catalog, size_t first,
                              el_prune_rules rules, el_error *err)
{
    size_t keep = rules.keep;
    const el_catalog_entry *best = rules.spare_best ? el_catalog_best(store, catalog, first) : NULL;
    uint64_t trusted[EL_COUNT(rules.trusted_steps)] = {0}; /* their steps */
    size_t kept = 0;
    for (size_t i = first; i < catalog->count; i++) {
        const el_catalog_entry *entry = &catalog->entries[i];
        /* Of several saves of the best step, this store cannot tell which one counted. */
        bool spared = best && entry->step == best->step && entry->tie_break == best->tie_break;
        for (size_t t = 0; t < EL_COUNT(trusted); t++) {
            if (trusted[t] == 0 && !entry->damaged && entry->step <= rules.trusted_steps[t])
                trusted[t] = entry->step;
            spared |= trusted[t] > 0 && entry->step == trusted[t];
        }
        if (kept < keep)
            kept += !entry->damaged;
        else if (!spared)
            EL_TRY(remove_checkpoint(store, entry->name.text, err));
    }
    return EL_OK;
}

static el_status remove_unpublished(const el_store *store, const el_store_listing *listing,
                                    uint64_t up_to_order, el_error *err)
{
    for (size_t i = 0; i < listing->count; i++) {
        const el_store_entry *entry = &listing->entries[i];
        const el_store_key key = {.checkpoint = entry->name.text, .unpublished = true};
        if (!entry->published && entry->order <= up_to_order)
            EL_TRY(store->ops->remove(store, &key, err));
    }
    return EL_OK;
}

el_status el_prune(const el_store *store, const char *published, el_prune_rules rules,
                   el_error *err)
{
    el_store_listing listing;
    el_catalog catalog = {0};
    EL_TRY(store->ops->list(store, &listing, err));
    el_status status = el_catalog_from_listing(store, &listing, &catalog, err);
    const el_catalog_entry *newest = el_catalog_find(&catalog, published);
    if (newest && rules.keep > 0)
        status = remove_older(store, &catalog, (size_t)(newest - catalog.entries), rules, err);
    if (newest && status == EL_OK) status = remove_unpublished(store, &listing, newest->order, err);
    el_catalog_deinit(&catalog);
    free(listing.entries);
    return status;
}

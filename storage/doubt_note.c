#include "storage/doubt_note.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/json.h"
#include "common/base/text.h"

enum { NOTE_BYTES = 32 };

/* A note that makes no sense still says that the checkpoint is in doubt, and so names step 1. */
static el_status read_step(void *step, const el_local_file *file, el_error *err)
{
    char *text;
    size_t bytes;
    EL_TRY(el_read_file(file->path, NOTE_BYTES, EL_IO, &text, &bytes, err));
    text[strcspn(text, "\n")] = '\0';
    int64_t number;
    *(uint64_t *)step = el_parse_integer(text, &number) && number > 0 ? (uint64_t)number : 1;
    free(text);
    return EL_OK;
}

el_status el_doubt_note_get(const el_store *store, const char *checkpoint, uint64_t *out_from,
                            el_error *err)
{
    const el_store_key key = {.checkpoint = checkpoint, .file = EL_DOUBT_NOTE_FILE};
    uint64_t bytes;
    *out_from = 0;
    el_status status =
        store->ops->get(store, &key, &(el_file_callback){read_step, out_from}, &bytes, err);
    return status == EL_DAMAGED ? EL_OK : status;
}

static el_status put_one(const el_store *store, const char *checkpoint, uint64_t from,
                         el_error *err)
{
    uint64_t noted;
    if (el_doubt_note_get(store, checkpoint, &noted, err) == EL_OK && noted > 0 && noted <= from)
        return EL_OK;
    const el_store_key key = {.checkpoint = checkpoint, .file = EL_DOUBT_NOTE_FILE};
    char line[NOTE_BYTES];
    el_format(line, sizeof line, "%" PRIu64 "\n", from);
    /* The first try fails if the checkpoint is published or removed meanwhile. */
    if (el_store_put_text(store, &key, line, err) == EL_OK) return EL_OK;
    return el_store_put_text(store, &key, line, err);
}

static int compare_newest_first(const void *left, const void *right)
{
    const el_store_entry *a = left;
    const el_store_entry *b = right;
    return (a->order < b->order) - (a->order > b->order);
}

el_status el_doubt_note_put(const el_store *store, uint64_t rollbacks, uint64_t from, el_error *err)
{
    el_store_listing listing;
    EL_TRY(store->ops->list(store, &listing, err));
    /* The one that a restart would take comes first. */
    if (listing.count > 0)
        qsort(listing.entries, listing.count, sizeof *listing.entries, compare_newest_first);
    el_status status = EL_OK;
    for (size_t i = 0; i < listing.count; i++) {
        const el_store_entry *entry = &listing.entries[i];
        el_error why;
        if (el_order_step(entry->order) < from || el_order_rollbacks(entry->order) > rollbacks ||
            put_one(store, entry->name.text, from, &why) == EL_OK)
            continue;
        *err = why;
        status = why.status;
    }
    free(listing.entries);
    return status;
}

el_status el_doubt_note_apply(el_manifest *manifest, uint64_t from, el_error *err)
{
    static const char *const keys[] = {"in_doubt_from", "convicted_from"};
    for (size_t i = 0; from > 0 && i < EL_COUNT(keys); i++) {
        uint64_t known = (uint64_t)el_json_integer(manifest->run, keys[i]);
        if ((known == 0 || known > from) &&
            json_object_set_new(manifest->run, keys[i], json_integer((json_int_t)from)) != 0)
            return el_fail_nomem(err, "reading a checkpoint");
    }
    return EL_OK;
}

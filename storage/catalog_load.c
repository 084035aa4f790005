/* The search for the newest good checkpoint, in a folder that a live run may be pruning. */
#include "storage/catalog.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/log.h"
#include "common/base/text.h"
#include "storage/part.h"

/* Each further listing means that a whole checkpoint was saved and pruned while we read. */
enum { LISTING_LIMIT = 100 };

typedef enum {
    PEEK,    /* reads manifests only, and says nothing */
    BROWSE,  /* loads, and warns of damage */
    RESTORE, /* also keeps the notes up to date */
} search_mode;

typedef struct {
    search_mode mode;
    uint64_t min_step;

    bool found;
    el_checkpoint checkpoint;
    el_path path;
    size_t damaged_count; /* with the parts */
    size_t part_count;
    bool overtaken; /* a listed checkpoint has been pruned, so there is a newer one */
} search_state;

static el_status open_entry(search_state *search, const el_catalog_entry *entry, el_error *err)
{
    const char *path = search->path.text;
    el_checkpoint *checkpoint = &search->checkpoint;
    EL_TRY(search->mode == PEEK ? el_manifest_read(path, &checkpoint->manifest, err)
                                : el_checkpoint_load(path, checkpoint, err));
    el_status status = el_catalog_check_name(entry, path, &checkpoint->manifest, err);
    if (status != EL_OK) el_checkpoint_deinit(checkpoint);
    return status;
}

/* Leaves a note of `damage`, or removes the note if that is NULL. Notes only save work, so a folder
 * that cannot be written is no reason to stop. */
static void update_note(const char *folder, const char *damage)
{
    el_path note;
    el_error ignored;
    if (el_path_join(&note, folder, EL_DAMAGE_NOTE_FILE, &ignored) != EL_OK) return;
    if (!damage) {
        (void)el_remove_tree(note.text, &ignored);
        return;
    }
    char line[EL_MESSAGE_BYTES + 1];
    el_format(line, sizeof line, "%s\n", damage);
    el_make_printable(line);
    (void)el_replace_file(note.text, line, strlen(line), &ignored);
}

/* Fails only if the search must end. */
static el_status try_entry(search_state *search, const char *folder, const el_catalog_entry *entry,
                           el_error *err)
{
    EL_TRY(el_path_join(&search->path, folder, entry->name, err));
    el_status status = open_entry(search, entry, err);
    if (status == EL_OK) {
        search->found = true;
        if (search->mode == RESTORE && entry->damaged) update_note(search->path.text, NULL);
        return EL_OK;
    }
    search->overtaken = el_catalog_is_gone(search->path.text);
    if (search->overtaken) return EL_OK;
    if (search->mode == PEEK) return status == EL_DAMAGED || status == EL_IO ? EL_OK : status;
    if (status != EL_DAMAGED) return status;

    search->damaged_count++;
    el_warn("passing over the checkpoint of step %" PRIu64 ": %s", entry->step, err->message);
    if (el_is_part(search->path.text))
        search->part_count++;
    else if (search->mode == RESTORE)
        update_note(search->path.text, err->message);
    return EL_OK;
}

static el_status search_listing(search_state *search, const char *folder, el_error *err)
{
    el_catalog catalog;
    EL_TRY(el_catalog_list_folder(folder, &catalog, err));
    search->damaged_count = search->part_count = 0;
    search->overtaken = false;
    el_status status = EL_OK;
    for (size_t i = 0; i < catalog.count && catalog.entries[i].step >= search->min_step; i++) {
        if (catalog.entries[i].damaged && search->min_step > 0) continue;
        status = try_entry(search, folder, &catalog.entries[i], err);
        if (status != EL_OK || search->found || search->overtaken) break;
    }
    el_catalog_deinit(&catalog);
    return status;
}

static el_status search_folder(search_state *search, const char *folder, el_error *err)
{
    int listings = 0;
    do {
        if (listings++ == LISTING_LIMIT)
            return el_fail(err, EL_IO, "the checkpoints in %s are pruned faster than they load",
                           folder);
        EL_TRY(search_listing(search, folder, err));
    } while (search->overtaken);
    if (search->found || search->damaged_count == 0 || search->min_step > 0) return EL_OK;
    if (search->part_count > 0)
        return el_fail(err, EL_DAMAGED,
                       "%s holds only one node's part of its checkpoints. " EL_GATHER_ADVICE
                       ", and --resume OUT with a new work folder goes on from there.",
                       folder);
    return el_fail(err, EL_DAMAGED, "every checkpoint in %s is damaged", folder);
}

static el_status search_work_dir(search_state *search, const char *work_dir, el_error *err)
{
    el_path folder;
    /* Every run starts here, so one that could not save is refused before its first step. */
    EL_TRY(el_shard_check_library(err));
    EL_TRY(el_path_join(&folder, work_dir, EL_CHECKPOINTS_FOLDER, err));
    return search_folder(search, folder.text, err);
}

el_status el_catalog_peek(const char *work_dir, json_t **out_run, el_path *out_path, el_error *err)
{
    search_state search = {.mode = PEEK};
    EL_TRY(search_work_dir(&search, work_dir, err));
    *out_run = json_incref(search.checkpoint.manifest.run);
    if (search.found) *out_path = search.path;
    el_checkpoint_deinit(&search.checkpoint);
    return EL_OK;
}

el_status el_catalog_load(const char *work_dir, uint64_t min_step, el_snapshot *out,
                          el_path *out_path, bool *found, el_error *err)
{
    search_state search = {.mode = RESTORE, .min_step = min_step};
    EL_TRY(search_work_dir(&search, work_dir, err));
    *found = search.found;
    if (!search.found) return EL_OK;
    *out = el_checkpoint_into_snapshot(&search.checkpoint);
    *out_path = search.path;
    return EL_OK;
}

el_status el_catalog_open_source(const char *source, el_checkpoint *out, el_path *out_path,
                                 el_error *err)
{
    el_path folder;
    bool single;
    EL_TRY(el_catalog_locate(source, &folder, &single, err));
    if (single) {
        EL_TRY(el_checkpoint_load(folder.text, out, err));
        *out_path = folder;
        return EL_OK;
    }
    search_state search = {.mode = BROWSE};
    EL_TRY(search_folder(&search, folder.text, err));
    if (!search.found) return el_fail(err, EL_INVALID, "%s holds no checkpoint", source);
    *out = search.checkpoint;
    *out_path = search.path;
    return EL_OK;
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
    bool single;
    el_catalog catalog;
    EL_TRY(el_catalog_locate(source, out, &single, err));
    if (single)
        return el_fail(err, EL_INVALID, "%s is one checkpoint; --step needs a work folder", source);
    EL_TRY(el_catalog_list_folder(out->text, &catalog, err));
    const el_catalog_entry *found = NULL;
    char steps[EL_MESSAGE_BYTES / 2] = "";
    for (size_t i = 0; i < catalog.count; i++) {
        const el_catalog_entry *entry = &catalog.entries[i];
        if (entry->step == step && (!found || found->damaged)) found = entry;
        if (i == 0 || entry->step != entry[-1].step)
            el_append(steps, sizeof steps, "%s%" PRIu64, i ? ", " : "", entry->step);
    }
    el_status status =
        found ? el_path_join(out, out->text, found->name, err)
              : el_fail(err, EL_INVALID, "%s holds no checkpoint of step %" PRIu64 "; it has: %s",
                        source, step, *steps ? steps : "none");
    el_catalog_deinit(&catalog);
    return status;
}

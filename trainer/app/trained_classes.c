#include "trainer/app/trained_classes.h"

#include "common/workdir/workdir.h"
#include "storage/catalog_source.h"
#include "storage/source/own.h"
#include "storage/source/source.h"

static const char *source_of(const el_arguments *arguments, const el_job_file *file)
{
    if (arguments->resume || arguments->load)
        return arguments->resume ? arguments->resume : arguments->load;
    const char *work_dir = arguments->work_dir.text;
    bool has_begun = arguments->best || el_workdir_has_checkpoint(work_dir);
    return has_begun || !*file->model.weights.text ? work_dir : file->model.weights.text;
}

/* Of the checkpoint that `source` stands for. Loading the weights will say what is wrong with one
 * that cannot be read, so this is silent. */
static bool read_manifest(const char *source, bool best, el_manifest *out)
{
    el_error ignored;
    el_store store;
    bool single;
    el_catalog catalog;
    if (el_catalog_locate(source, &store, &single, &ignored) != EL_OK) return false;
    if (single) return el_manifest_get(&store, "", out, &ignored) == EL_OK;
    if (el_catalog_list(&store, &catalog, &ignored) != EL_OK) return false;
    bool found = false;
    for (size_t i = 0; !found && i < catalog.count; i++) {
        const el_catalog_entry *entry = &catalog.entries[i];
        found = !entry->damaged && (!best || el_catalog_was_best(&store, entry)) &&
                el_manifest_get(&store, entry->name.text, out, &ignored) == EL_OK;
    }
    el_catalog_deinit(&catalog);
    return found;
}

static el_status add_names(const json_t *names, el_name_list *out, el_error *err)
{
    for (size_t i = 0; i < json_array_size(names); i++)
        EL_TRY(el_name_list_add(out, json_string_value(json_array_get(names, i)), 0, false, err));
    return EL_OK;
}

/* Our exports have them. A mere check of the job needs no weights, and downloads none. */
static el_status read_from_file(const el_arguments *arguments, const el_job_file *file,
                                const char *source, el_name_list *out, el_error *err)
{
    if ((arguments->check || arguments->dry_run) && !el_exists(source)) return EL_OK;
    el_source_options options = {.key = arguments->key, .prefer_online = true};
    if (!options.key && source == file->model.weights.text && *file->model.weights_key)
        options.key = file->model.weights_key;
    el_weights *weights;
    EL_TRY(el_source_open(source, &options, &weights, err));
    el_status status = add_names(weights->class_names, out, err);
    el_weights_destroy(weights);
    return status;
}

el_status el_trained_classes_read(const el_arguments *arguments, const el_job_file *file,
                                  el_name_list *out, bool *is_ours, el_error *err)
{
    const char *source = source_of(arguments, file);
    *is_ours = source == arguments->work_dir.text || el_source_is_ours(source);
    if (!*is_ours) return read_from_file(arguments, file, source, out, err);
    el_manifest manifest = {0};
    if (!read_manifest(source, arguments->best, &manifest)) return EL_OK;
    el_status status = add_names(el_class_names_of(manifest.run), out, err);
    el_manifest_deinit(&manifest);
    return status;
}

#include "storage/ckpt/commands.h"

#include <inttypes.h>

#include "common/base/json.h"
#include "common/base/text.h"
#include "storage/catalog_source.h"
#include "storage/ckpt/display.h"
#include "storage/doubt_note.h"
#include "storage/local_shards.h"
#include "storage/source/own.h"
#include "storage/store/folder.h"

static el_status print_json(const el_manifest *manifest, const char *path, const el_digest *digest,
                            el_error *err)
{
    json_t *report = json_pack("{s:o, s:s?}", "path", el_json_string(path), "digest",
                               digest ? digest->text : NULL);
    if (json_object_update_new(report, el_manifest_to_json(manifest)) == 0)
        return el_print_json(report, err);
    json_decref(report);
    return el_fail_nomem(err, "describing the checkpoint");
}

/* The metrics are the trainer's own, so show whatever numbers there are. */
static void print_evaluation(const char *label, json_t *evaluation)
{
    char line[1024] = "";
    const char *key;
    json_t *value;
    json_object_foreach (evaluation, key, value) {
        if (json_is_number(value))
            el_append(line, sizeof line, "%s%s %.*g", *line ? ", " : "", key,
                      json_is_integer(value) ? 16 : 5, json_number_value(value));
    }
    el_print_line("%-12s%s", label, *line ? line : "none");
}

static void print_summary(const el_manifest *manifest, const char *path, const el_digest *digest)
{
    const json_t *run = manifest->run;
    el_print_line("checkpoint  %s", path);
    el_print_line("saved       %s UTC", el_show_time(manifest->time).text);
    el_print_line("step        %" PRIu64 "%s", manifest->step,
                  el_json_flag(run, "finished") ? " (finished)" : "");
    el_print_line("epoch       %" PRId64 " complete, %" PRId64 " samples into the next",
                  el_json_integer(run, "epoch"), el_json_integer(run, "position"));
    if (el_json_integer(run, "in_doubt_from") > 0)
        el_print_line("in doubt    from step %" PRId64 ", as a device may have been wrong",
                      el_json_integer(run, "in_doubt_from"));
    const json_t *rollbacks = json_object_get(run, "rollbacks");
    for (size_t i = 0; i < json_array_size(rollbacks); i++)
        el_print_line("rollback    to step %" PRId64,
                      (int64_t)json_integer_value(json_array_get(rollbacks, i)));
    print_evaluation("evaluation", json_object_get(run, "evaluation"));
    print_evaluation("best", json_object_get(run, "best"));
    el_print_class_names(el_class_names_of(run));
    if (*el_json_text(run, "start")) el_print_line("start       %s", el_json_text(run, "start"));
    if (*el_json_text(run, "numerics"))
        el_print_line("numerics    %s%s", el_json_text(run, "numerics"),
                      el_json_flag(run, "mixed_numerics") ? " (mixed: no exact replay)" : "");
    el_print_line("shards      %zu, %s in all", manifest->shard_count,
                  el_show_size(el_bytes_on_disk(manifest)).text);
    el_store store = el_store_in_folder(path);
    if (digest)
        el_print_line("digest      %s", digest->text);
    else
        el_print_line("part        shards on other nodes: %s; " EL_GATHER_ADVICE,
                      el_remote_shards(&store, "", manifest).text);
}

/* A part has no `digest`. */
static el_status print_all(el_manifest *manifest, const char *path, const el_digest *digest,
                           bool as_json, el_error *err)
{
    el_store store = el_store_in_folder(path);
    uint64_t in_doubt_from;
    EL_TRY(el_doubt_note_get(&store, "", &in_doubt_from, err));
    EL_TRY(el_doubt_note_apply(manifest, in_doubt_from, err));
    if (as_json) return print_json(manifest, path, digest, err);
    print_summary(manifest, path, digest);
    el_print_tensors(&manifest->layout);
    return EL_OK;
}

/* The source itself, or else its newest checkpoint with a sound manifest, if there is one. */
static el_status find_newest(const char *source, el_path *out, el_error *err)
{
    el_store store;
    bool single;
    el_catalog catalog;
    EL_TRY(el_catalog_locate(source, &store, &single, err));
    *out = store.location;
    if (single) return EL_OK;
    EL_TRY(el_catalog_list(&store, &catalog, err));
    el_manifest manifest = {0};
    for (size_t i = 0; i < catalog.count; i++) {
        *out = el_store_show(&store, catalog.entries[i].name.text, NULL);
        if (el_manifest_read(out->text, &manifest, err) == EL_OK) break;
    }
    el_manifest_deinit(&manifest);
    el_catalog_deinit(&catalog);
    return EL_OK;
}

static el_status inspect_local_shards(const char *path, bool as_json, el_error *err)
{
    el_manifest manifest;
    EL_TRY(el_manifest_read(path, &manifest, err));
    el_status status = print_all(&manifest, path, NULL, as_json, err);
    el_manifest_deinit(&manifest);
    return status;
}

el_status el_ckpt_inspect(const char *source, const el_source_options *options, bool as_json,
                          el_error *err)
{
    if (!el_source_is_ours(source) || options->key || options->backbone)
        return el_ckpt_inspect_file(source, options, as_json, err);
    el_checkpoint checkpoint;
    el_path path;
    el_path chosen;
    if (options->has_step) {
        EL_TRY(el_catalog_find_step(source, options->step, &chosen, err));
        source = chosen.text;
    }
    EL_TRY(find_newest(source, &path, err));
    el_store newest = el_store_in_folder(path.text);
    if (el_has_remote_shards(&newest, "")) return inspect_local_shards(path.text, as_json, err);
    EL_TRY(el_catalog_open_source(source, &checkpoint, &path, err));
    el_manifest *manifest = &checkpoint.manifest;
    el_digest digest;
    el_status status =
        el_layout_digest(&manifest->layout, el_bytes_in_memory(checkpoint.bytes), &digest, err);
    if (status == EL_OK) status = print_all(manifest, path.text, &digest, as_json, err);
    el_checkpoint_deinit(&checkpoint);
    return status;
}

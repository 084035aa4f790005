#include "storage/manifest.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/files.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "storage/store/folder.h"

#define FORMAT_NAME "elastic-train-checkpoint"
/* The checksum stands between these two, and covers every byte before its first digit. */
#define CHECKSUM_KEY ",\n  \"checksum\": \""
#define ENDING "\"\n}\n"

enum {
    FORMAT_VERSION = 2, /* 1 differs only in the keys of `run` */
    LIMIT_BYTES = 64 << 20,
    SPARE_BYTES = 2 << 20, /* 4096 shards take a third of it */
    UNCOVERED_BYTES = EL_DIGEST_DIGITS + sizeof ENDING - 1,
};

void el_manifest_deinit(el_manifest *manifest)
{
    json_decref(manifest->run);
    el_layout_deinit(&manifest->layout);
    free(manifest->shards);
    *manifest = (el_manifest){0};
}

static json_t *shards_to_json(const el_manifest *manifest)
{
    json_t *shards = json_array();
    for (size_t i = 0; i < manifest->shard_count; i++) {
        if (json_array_append_new(shards, el_shard_info_to_json(&manifest->shards[i])) == 0)
            continue;
        json_decref(shards);
        return NULL;
    }
    return shards;
}

json_t *el_manifest_to_json(const el_manifest *manifest)
{
    return json_pack("{s:s, s:i, s:I, s:f, s:O, s:o, s:o}", "format", FORMAT_NAME, "format_version",
                     FORMAT_VERSION, "step", (json_int_t)manifest->step, "time", manifest->time,
                     "run", manifest->run, "tensors", el_layout_to_json(&manifest->layout),
                     "shards", shards_to_json(manifest));
}

el_status el_manifest_encode(const el_manifest *manifest, char **out, el_error *err)
{
    json_t *root = el_manifest_to_json(manifest);
    char *fields = root ? json_dumps(root, JSON_INDENT(2)) : NULL;
    json_decref(root);
    if (!fields) return el_fail_nomem(err, "writing a manifest");

    fields[strlen(fields) - strlen("\n}")] = '\0';
    size_t covered = strlen(fields) + strlen(CHECKSUM_KEY);
    size_t size = covered + UNCOVERED_BYTES + 1;
    char *text = size <= LIMIT_BYTES ? malloc(size) : NULL;
    if (text) el_format(text, size, "%s" CHECKSUM_KEY, fields);
    free(fields);
    if (size > LIMIT_BYTES)
        return el_fail(err, EL_INVALID, "the manifest of %zu tensors would exceed %d MiB",
                       manifest->layout.count, LIMIT_BYTES >> 20);
    if (!text) return el_fail_nomem(err, "writing a manifest");

    el_digest checksum = el_hash(text, covered);
    el_append(text, size, "%s" ENDING, checksum.text);
    *out = text;
    return EL_OK;
}

el_status el_manifest_check_room(const el_layout *layout, json_t *run, el_error *err)
{
    json_t *root = el_manifest_to_json(&(el_manifest){.run = run, .layout = *layout});
    size_t bytes = root ? json_dumpb(root, NULL, 0, JSON_INDENT(2)) : 0;
    json_decref(root);
    if (bytes == 0) return el_fail_nomem(err, "measuring a manifest");
    if (bytes <= LIMIT_BYTES - SPARE_BYTES) return EL_OK;
    return el_fail(
        err, EL_INVALID,
        "this state could never be saved: a checkpoint's manifest would need %zu MiB for "
        "the names and shapes of its %zu tensors, the settings and the class names, and "
        "has room for %d",
        (bytes >> 20) + 1, layout->count, (LIMIT_BYTES - SPARE_BYTES) >> 20);
}

static bool checksum_holds(const char *text, size_t bytes)
{
    if (bytes < UNCOVERED_BYTES) return false;
    size_t covered = bytes - UNCOVERED_BYTES;
    el_digest checksum = el_hash(text, covered);
    return el_starts_with(text + covered, checksum.text) &&
           el_same(text + covered + EL_DIGEST_DIGITS, ENDING);
}

static el_status check_format(const json_t *root, el_error *err)
{
    int64_t version = el_json_integer(root, "format_version");
    if (!el_same(el_json_text(root, "format"), FORMAT_NAME) || version < 1)
        return el_fail(err, EL_DAMAGED, "it does not name the checkpoint format and its version");
    if (version > FORMAT_VERSION)
        return el_fail(err, EL_INVALID,
                       "written by a later release of Elastic Train (format version %" PRId64
                       "; this release reads %d)",
                       version, FORMAT_VERSION);
    return EL_OK;
}

static el_status parse_shards(const json_t *shards, el_manifest *manifest, el_error *err)
{
    size_t count = json_array_size(shards);
    if (count < 1 || count > EL_SHARD_LIMIT)
        return el_fail(err, EL_DAMAGED, "it does not list 1 to %d shards", EL_SHARD_LIMIT);
    manifest->shards = calloc(count, sizeof *manifest->shards);
    if (!manifest->shards) return el_fail_nomem(err, "reading it");
    manifest->shard_count = count;

    /* The shards' lengths are checked against the files, so this bounds what a load allocates. */
    uint64_t unaccounted = 0;
    for (size_t i = 0; i < manifest->layout.count; i++)
        unaccounted += manifest->layout.tensors[i].bytes;
    for (size_t i = 0; i < count; i++) {
        if (!el_shard_info_from_json(json_array_get(shards, i), i, count, &manifest->shards[i]))
            return el_fail(err, EL_DAMAGED, "shard %zu has a bad file name, length or hash", i);
        unaccounted -= EL_MIN(unaccounted, manifest->shards[i].bytes);
    }
    if (unaccounted > 0) return el_fail(err, EL_DAMAGED, "its tensors are larger than its shards");
    return EL_OK;
}

static el_status parse_fields(const json_t *root, el_manifest *manifest, el_error *err)
{
    EL_TRY(check_format(root, err));
    const json_t *step = json_object_get(root, "step");
    json_t *run = json_object_get(root, "run");
    if (!json_is_integer(step) || json_integer_value(step) < 0 || !json_is_object(run))
        return el_fail(err, EL_DAMAGED, "its \"step\" or \"run\" is missing or malformed");
    manifest->step = (uint64_t)json_integer_value(step);
    manifest->time = el_json_real(root, "time");
    manifest->run = json_incref(run);

    el_status status =
        el_layout_from_json(json_object_get(root, "tensors"), &manifest->layout, err);
    if (status != EL_OK) return err->status = status == EL_INVALID ? EL_DAMAGED : status;
    return parse_shards(json_object_get(root, "shards"), manifest, err);
}

static el_status parse(const char *text, size_t bytes, el_manifest *manifest, el_error *err)
{
    /* First of all, or one flipped bit could pass for a later format version. */
    if (!checksum_holds(text, bytes)) return el_fail(err, EL_DAMAGED, "it fails its checksum");
    json_error_t syntax;
    json_t *root = json_loadb(text, bytes, JSON_REJECT_DUPLICATES, &syntax);
    if (!root && json_error_code(&syntax) == json_error_out_of_memory)
        return el_fail_nomem(err, "reading it");
    if (!root) return el_fail(err, EL_DAMAGED, "line %d: %s", syntax.line, syntax.text);
    el_status status = parse_fields(root, manifest, err);
    json_decref(root);
    return status;
}

static el_status decode(const char *text, size_t bytes, el_manifest *out, el_error *err)
{
    el_manifest manifest = {0};
    el_status status = parse(text, bytes, &manifest, err);
    if (status == EL_OK)
        *out = manifest;
    else
        el_manifest_deinit(&manifest);
    return status;
}

el_status el_manifest_decode(const char *text, el_manifest *out, el_error *err)
{
    return decode(text, strlen(text), out, err);
}

static el_status read_file(void *out, const el_local_file *file, el_error *err)
{
    char *text;
    size_t bytes;
    EL_TRY(el_read_file(file->path, LIMIT_BYTES, EL_IO, &text, &bytes, err));
    el_status status = decode(text, bytes, out, err);
    free(text);
    if (status != EL_OK)
        el_error_prefix(err, "%s%s", file->name, status == EL_DAMAGED ? " is damaged" : "");
    return status;
}

el_status el_manifest_get(const el_store *store, const char *checkpoint, el_manifest *out,
                          el_error *err)
{
    uint64_t bytes;
    EL_TRY(el_store_length(store, checkpoint, EL_MANIFEST_FILE, &bytes, err));
    if (bytes > LIMIT_BYTES)
        return el_fail(err, EL_DAMAGED, "%s is damaged: it is larger than %d MiB",
                       el_store_show(store, checkpoint, EL_MANIFEST_FILE).text, LIMIT_BYTES >> 20);
    const el_store_key key = {.checkpoint = checkpoint, .file = EL_MANIFEST_FILE};
    return store->ops->get(store, &key, &(el_file_callback){read_file, out}, &bytes, err);
}

el_status el_manifest_read(const char *folder, el_manifest *out, el_error *err)
{
    el_store store = el_store_in_folder(folder);
    return el_manifest_get(&store, "", out, err);
}

el_status el_manifest_publish(const el_store *store, const char *checkpoint,
                              const el_manifest *manifest, el_error *err)
{
    char *text;
    EL_TRY(el_manifest_encode(manifest, &text, err));
    el_status status = store->ops->publish(store, checkpoint, text, err);
    free(text);
    return status;
}

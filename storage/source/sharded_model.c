#include "storage/source/sharded_model.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/json.h"
#include "common/base/text.h"
#include "storage/weights/names.h"
#include "storage/weights/safetensors.h"

#define MAP_KEY "weight_map"
#define FIVE_DIGITS "[0-9][0-9][0-9][0-9][0-9]"

/* Every shard stays open, and a process may have 1024 files open by default. */
enum { INDEX_LIMIT_BYTES = 32 << 20, SHARD_LIMIT = 960 };

static el_status parse_index(const char *text, size_t bytes, json_t **out, el_error *err)
{
    if (!memmem(text, bytes, "\"" MAP_KEY "\"", strlen(MAP_KEY) + 2))
        return el_fail(err, EL_DAMAGED, "it is JSON text, not weights");
    size_t mark_bytes = el_starts_with(text, "\xef\xbb\xbf") ? 3 : 0;
    return el_safetensors_parse(text + mark_bytes, bytes - mark_bytes, "index", out, err);
}

static el_status read_index(el_input *input, json_t **out, el_error *err)
{
    const el_region all = {0, el_input_bytes(input)};
    if (all.bytes > INDEX_LIMIT_BYTES)
        return el_fail(err, EL_DAMAGED,
                       "it is JSON text, and larger than the %d MiB that an index of shards may be",
                       INDEX_LIMIT_BYTES >> 20);
    char *text = calloc(all.bytes + 1, 1);
    if (!text) return el_fail_nomem(err, "reading its index");
    el_status status = el_input_read(input, all, 0, text, all.bytes, err);
    if (status == EL_OK) status = parse_index(text, all.bytes, out, err);
    free(text);
    return status;
}

/* Makes each shard's name a key of `files`. No file is opened before every name has passed. */
static el_status list_shards(json_t *map, json_t *files, el_error *err)
{
    const char *name;
    json_t *value;
    json_object_foreach (map, name, value) {
        const char *file = el_json_text(map, name);
        if (json_object_get(files, file)) continue;
        if (!el_stays_in_folder(file))
            return el_fail(
                err, EL_DAMAGED,
                "its index puts %.200s in \"%.200s\", which is no file within its folder", name,
                file);
        if (json_object_size(files) == SHARD_LIMIT)
            return el_fail(err, EL_DAMAGED, "its index lists more than %d shards", SHARD_LIMIT);
        if (json_object_set_new(files, file, json_null()) != 0)
            return el_fail_nomem(err, "reading its index");
    }
    return json_object_size(files) > 0 ? EL_OK
                                       : el_fail(err, EL_DAMAGED, "its index lists no tensors");
}

/* As in transformers, a tensor that the index leaves out counts too. Where two shards have a name,
 * the index decides. */
static el_status take_entries(el_weights *weights, el_weights *shard, const char *file,
                              const json_t *map, el_error *err)
{
    for (size_t i = 0; i < shard->layout.count; i++) {
        const char *listed_in = el_json_text(map, el_weights_stored_name(shard, i));
        if (shard->layout.tensors[i].role != EL_ROLE_OPTIMIZER &&
            (!*listed_in || el_same(listed_in, file)))
            EL_TRY(el_weights_take(weights, shard, i, err));
    }
    return EL_OK;
}

static el_status add_shards(el_weights *weights, json_t *map, json_t *files, el_shard_opener *open,
                            const void *context, el_error *err)
{
    const char *name;
    json_t *value;
    weights->shards = calloc(json_object_size(files), sizeof(el_weights *));
    if (!weights->shards) return el_fail_nomem(err, "opening its shards");
    json_object_foreach (files, name, value) {
        el_weights *shard = el_weights_create();
        if (!shard) return el_fail_nomem(err, "opening its shards");
        weights->shards[weights->shard_count++] = shard;
        EL_TRY(open(shard, name, context, err));
        EL_TRY(take_entries(weights, shard, name, map, err));
    }
    json_object_foreach (map, name, value)
        if (!el_layout_find(&weights->layout, name))
            return el_fail(err, EL_DAMAGED, "its index puts %.400s in %.200s, which lacks it", name,
                           json_string_value(value));
    return EL_OK;
}

el_status el_sharded_model_read(el_weights *weights, el_shard_opener *open, const void *context,
                                el_error *err)
{
    json_t *index;
    EL_TRY(read_index(weights->input, &index, err));
    json_t *map = json_object_get(index, MAP_KEY);
    json_t *files = json_object();
    el_status status = list_shards(map, files, err);
    if (status == EL_OK) status = add_shards(weights, map, files, open, context, err);
    if (status == EL_OK)
        status = el_safetensors_tie(weights, json_object_get(index, "metadata"), err);
    json_decref(files);
    json_decref(index);
    return status == EL_OK ? el_names_unwrap(weights, err) : status;
}

typedef bool file_test(const char *path, const char *wanted);

static bool find_file(const char *folder, file_test *passes, const char *wanted, el_path *out)
{
    DIR *listing = opendir(folder);
    if (!listing) return false;
    bool found = false;
    el_error ignored;
    for (const struct dirent *entry; !found && (entry = readdir(listing));)
        found = el_path_join(out, folder, entry->d_name, &ignored) == EL_OK &&
                passes(out->text, wanted);
    closedir(listing);
    return found;
}

static bool lists_among_others(const char *path, const char *file)
{
    el_input *input;
    json_t *index = NULL;
    el_error ignored;
    if (!el_ends_with(path, ".index.json") || el_input_open(path, &input, &ignored) != EL_OK)
        return false;
    bool listed = false;
    bool others = false;
    json_t *map =
        read_index(input, &index, &ignored) == EL_OK ? json_object_get(index, MAP_KEY) : NULL;
    const char *name;
    json_t *value;
    json_object_foreach (map, name, value)
        *(el_same(el_json_text(map, name), file) ? &listed : &others) = true;
    json_decref(index);
    el_input_close(input);
    return listed && others;
}

static bool is_numbered_shard(const char *path)
{
    const char *name = el_path_name(path);
    return fnmatch("*-" FIVE_DIGITS "-of-" FIVE_DIGITS "*", name, 0) == 0 &&
           !strstr(name, "-00001-of-00001.") && !el_ends_with(name, ".lmdb");
}

static bool is_named_like_part(const char *path, const char *unused)
{
    (void)unused;
    return is_numbered_shard(path) || el_ends_with(path, ".distcp");
}

/* Llama's, Megatron's, DeepSpeed's and HuggingFaceStorageWriter's have a slice of each tensor. */
static bool is_one_rank_of_several(const char *path)
{
    static const char *const marks[] = {"consolidated.", "mp_rank_"};
    const char *name = el_path_name(path);
    if (strstr(name, "zero_pp_rank_") || fnmatch("shard-" FIVE_DIGITS "-model-*", name, 0) == 0)
        return true;
    for (size_t i = 0; i < EL_COUNT(marks); i++) {
        el_path second;
        el_copy(second.text, sizeof second.text, path);
        char *rank = strstr(second.text, marks[i]);
        if (!rank) continue;
        rank += strlen(marks[i]);
        if (strspn(rank, "0123456789") != 2) continue;
        /* Megatron adds a second number only if there are several stages. */
        if (!el_starts_with(rank, "00") || fnmatch("00_[0-9][0-9][0-9]/*", rank, 0) == 0)
            return true;
        rank[1] = '1';
        if (el_exists(second.text)) return true;
    }
    return false;
}

el_status el_sharded_model_refuse_part(const char *path, el_error *err)
{
    el_path folder;
    el_path index;
    el_path_parent(&folder, path);
    if (el_ends_with(path, ".distcp"))
        return el_fail(err, EL_INVALID,
                       "it is one shard of a torch.distributed.checkpoint; give its folder, which "
                       "must have the .metadata file that ends a save");
    if (!el_is_url(path) && find_file(folder.text, lists_among_others, el_path_name(path), &index))
        return el_fail(err, EL_INVALID, "it is one shard of a split model; give its index, %s",
                       index.text);
    if (is_numbered_shard(path))
        return el_fail(err, EL_INVALID,
                       "it is one shard of a split model, which is read through its index, such as "
                       "model.safetensors.index.json");
    if (is_one_rank_of_several(path))
        return el_fail(err, EL_INVALID,
                       "it is one rank's shard of a split model; merge the ranks with the tools of "
                       "the program that saved them");
    return EL_OK;
}

bool el_sharded_model_find_part(const char *folder, el_path *out)
{
    return find_file(folder, is_named_like_part, NULL, out);
}

#include "storage/torch/file.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/json.h"
#include "common/base/text.h"
#include "storage/torch/torchscript.h"
#include "storage/torch/types.h"

#define PICKLE_ENTRY "data.pkl"

void el_torch_file_deinit(el_torch_file *file)
{
    el_py_heap_deinit(&file->heap);
    json_decref(file->storages);
    json_decref(file->script_names);
}

el_status el_torch_add_storage(el_torch_file *file, const char *key, el_region region,
                               el_error *err)
{
    if (!file->storages) file->storages = json_object();
    json_t *place = json_pack("[II]", (json_int_t)region.start, (json_int_t)region.bytes);
    if (json_object_set_new_nocheck(file->storages, key, place) == 0) return EL_OK;
    return el_fail_nomem(err, "listing its storages");
}

bool el_torch_find_storage(const el_torch_file *file, const char *key, el_region *out)
{
    const json_t *place = json_object_get(file->storages, key);
    *out = (el_region){(uint64_t)json_integer_value(json_array_get(place, 0)),
                       (uint64_t)json_integer_value(json_array_get(place, 1))};
    return place != NULL;
}

el_status el_torch_pass_storage(el_torch_file *file, el_stream *stream, const char *key,
                                size_t element_bytes, el_error *err)
{
    uint64_t count;
    EL_TRY(el_stream_number(stream, sizeof count, &count, err));
    el_region region = {.start = stream->region.start + stream->position};
    if (element_bytes == 0)
        return el_fail(err, EL_DAMAGED, "its storage %.100s has no known element type", key);
    if (__builtin_mul_overflow(count, element_bytes, &region.bytes))
        return el_fail(err, EL_DAMAGED, "its storage %.100s claims %" PRIu64 " elements", key,
                       count);
    EL_TRY(el_stream_skip(stream, region.bytes, err));
    return el_torch_add_storage(file, key, region, err);
}

/* The entries lie in a folder of any name. */
static el_status find_pickle(el_input *input, size_t entries, const char **out_name, el_region *out,
                             el_error *err)
{
    const char *name = "nothing";
    *out_name = NULL;
    for (size_t i = 0; i < entries; i++) {
        el_region region;
        EL_TRY(el_input_entry(input, i, &name, &region, err));
        if (!el_same(name, PICKLE_ENTRY) && !el_ends_with(name, "/" PICKLE_ENTRY)) continue;
        if (*out_name && strlen(*out_name) <= strlen(name)) continue;
        *out_name = name;
        *out = region;
    }
    if (*out_name) return EL_OK;
    return el_fail(err, EL_DAMAGED,
                   "it is a zip archive with %.100s in it, but no " PICKLE_ENTRY
                   ", so torch.save did not write it",
                   name);
}

static el_status read_byte_order(el_torch_file *file, el_region region, el_error *err)
{
    char text[sizeof "little"] = "";
    EL_TRY(el_input_read(file->input, region, 0, text, EL_MIN(region.bytes, sizeof text - 1), err));
    file->big_endian = el_same(text, "big");
    return EL_OK;
}

static el_status is_all_zeros(el_input *input, el_region region, bool *out, el_error *err)
{
    static const uint8_t zeros[1 << 16];
    uint8_t piece[sizeof zeros];
    *out = true;
    for (uint64_t done = 0; *out && done < region.bytes; done += sizeof piece) {
        size_t count = EL_MIN(sizeof piece, region.bytes - done);
        EL_TRY(el_input_read(input, region, done, piece, count, err));
        *out = memcmp(piece, zeros, count) == 0;
    }
    return EL_OK;
}

/* torch.serialization.skip_data() leaves holes without checksums for the storages, in an archive
 * whose pickle has one. Once somebody has filled the holes, it is a file like any other. */
static el_status refuse_skipped_data(const el_torch_file *file, el_region pickle, el_error *err)
{
    if (!el_input_has_checksum(file->input, pickle)) return EL_OK;
    bool hollow = false;
    const char *key;
    json_t *place;
    json_object_foreach (file->storages, key, place) {
        el_region region;
        if (!el_torch_find_storage(file, key, &region) || region.bytes == 0) continue;
        if (el_input_has_checksum(file->input, region)) return EL_OK;
        EL_TRY(is_all_zeros(file->input, region, &hollow, err));
        if (!hollow) return EL_OK;
    }
    if (!hollow) return EL_OK;
    return el_fail(err, EL_DAMAGED,
                   "its tensors have no values, as it was saved under skip_data()");
}

el_status el_torch_read_zip(el_torch_file *file, el_error *err)
{
    size_t entries;
    const char *pickle_name;
    el_stream stream = {.input = file->input};
    EL_TRY(el_input_unzip(file->input, &entries, err));
    EL_TRY(find_pickle(file->input, entries, &pickle_name, &stream.region, err));
    size_t folder_length = strlen(pickle_name) - strlen(PICKLE_ENTRY);
    for (size_t i = 0; i < entries; i++) {
        const char *name;
        el_region region;
        EL_TRY(el_input_entry(file->input, i, &name, &region, err));
        if (strncmp(name, pickle_name, folder_length) != 0) continue;
        name += folder_length;
        if (el_same(name, "byteorder")) EL_TRY(read_byte_order(file, region, err));
        if (el_starts_with(name, "code/") && el_ends_with(name, ".py"))
            EL_TRY(el_torchscript_read_code(file, name + strlen("code/"), region, err));
        if (el_starts_with(name, "data/"))
            EL_TRY(el_torch_add_storage(file, name + strlen("data/"), region, err));
    }
    EL_TRY(refuse_skipped_data(file, stream.region, err));
    return el_pickle_read(&stream, &file->heap, NULL, NULL, &file->root, err);
}

/* A storage's length is stored in elements, whose size only the pickle tells. A module's class
 * comes with its source code. */
static el_status resolve_legacy(void *element_sizes, el_py *id, el_error *err)
{
    if (el_same(el_py_text(el_py_at(*id, EL_STORAGE_TAG)), "module")) {
        *id = el_py_at(*id, 1);
        return EL_OK;
    }
    size_t bytes = el_torch_storage_element_bytes(el_py_short_name(el_py_at(*id, EL_STORAGE_TYPE)));
    if (json_object_set_new_nocheck(element_sizes, el_py_text(el_py_at(*id, EL_STORAGE_KEY)),
                                    json_integer((json_int_t)bytes)) == 0)
        return EL_OK;
    return el_fail_nomem(err, "listing its storages");
}

static el_status read_legacy(el_torch_file *file, json_t *element_sizes, el_error *err)
{
    enum { PREAMBLE_PICKLES = 3 }; /* a magic number, a version, and facts about the machine */
    el_stream stream = {.input = file->input, .region = {0, el_input_bytes(file->input)}};
    el_py keys;
    for (size_t i = 0; i < PREAMBLE_PICKLES; i++)
        EL_TRY(el_pickle_read(&stream, &file->heap, NULL, NULL, &keys, err));
    EL_TRY(el_pickle_read(&stream, &file->heap, resolve_legacy, element_sizes, &file->root, err));
    EL_TRY(el_pickle_read(&stream, &file->heap, NULL, NULL, &keys, err));
    for (size_t i = 0; i < el_py_count(keys); i++) {
        const char *key = el_py_text(el_py_at(keys, i));
        size_t element_bytes = (size_t)el_json_integer(element_sizes, key);
        EL_TRY(el_torch_pass_storage(file, &stream, key, element_bytes, err));
    }
    return EL_OK;
}

el_status el_torch_read_legacy(el_torch_file *file, el_error *err)
{
    json_t *element_sizes = json_object();
    el_status status = read_legacy(file, element_sizes, err);
    json_decref(element_sizes);
    return status;
}

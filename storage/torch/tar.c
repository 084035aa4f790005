/* PyTorch's first format: a tar archive of "storages", "tensors" and "pickle". Each of its tensors
 * is turned into the call by which the later formats describe one. */
#include <inttypes.h>
#include <string.h>

#include "common/base/text.h"
#include "storage/torch/file.h"
#include "storage/torch/literal.h"
#include "storage/torch/tar_reader.h"
#include "storage/torch/types.h"

enum { MEMBER_LIMIT = 64, DIMS_LIMIT = 64, KEY_BYTES = 32 };

typedef struct {
    el_torch_file *file;
    el_stream stream;
    el_py known;     /* the storages and tensors so far */
    json_t *indices; /* into that list, by key */
    el_py storage_tag, rebuild;
} reader;

static el_status read_input(void *input, uint64_t offset, void *out, size_t capacity,
                            size_t *out_count, el_error *err)
{
    el_region whole = {.bytes = el_input_bytes(input)};
    *out_count = offset < whole.bytes ? (size_t)EL_MIN(capacity, whole.bytes - offset) : 0;
    return *out_count > 0 ? el_input_read(input, whole, offset, out, *out_count, err) : EL_OK;
}

static el_status find_member(el_tar_reader *tar, el_input *input, const char *name, el_region *out,
                             el_error *err)
{
    for (size_t i = 0; i < MEMBER_LIMIT; i++) {
        el_tar_member member;
        EL_TRY(el_tar_next(tar, &member, err));
        if (!member.name) break;
        EL_TRY(el_input_region(input, member.start, member.bytes, out, err));
        if (el_same(member.name, name)) return EL_OK;
    }
    return el_fail(err, EL_DAMAGED,
                   "it is a tar archive without \"%s\", so torch.save did not write it; unpack it",
                   name);
}

/* Its contents are then read in place, as the storages of the later formats are. */
static el_status open_member(reader *r, const char *name, el_error *err)
{
    el_input *input = r->file->input;
    el_tar_reader *tar;
    EL_TRY(el_tar_open(read_input, input, &tar, err));
    r->stream = (el_stream){.input = input};
    el_status status = find_member(tar, input, name, &r->stream.region, err);
    el_tar_close(tar);
    return status;
}

static el_status read_value(reader *r, el_py *out, el_error *err)
{
    return el_pickle_read(&r->stream, &r->file->heap, NULL, NULL, out, err);
}

static el_status make_list(reader *r, const el_py *items, size_t count, el_py *out, el_error *err)
{
    return el_py_make(&r->file->heap, EL_PY_LIST, items, count, out, err);
}

/* A key is a number in one place, and its digits in another. */
static void spell_key(char out[KEY_BYTES], el_py key)
{
    if (key.kind == EL_PY_INTEGER)
        el_format(out, KEY_BYTES, "%" PRId64, key.integer);
    else
        el_copy(out, KEY_BYTES, el_py_text(key));
}

static el_status remember(reader *r, el_py key, el_py value, el_error *err)
{
    char text[KEY_BYTES];
    spell_key(text, key);
    json_t *index = json_integer((json_int_t)el_py_count(r->known));
    if (json_object_set_new_nocheck(r->indices, text, index) != 0)
        return el_fail_nomem(err, "listing its tensors");
    return el_py_append(&r->file->heap, r->known.node, &value, 1, err);
}

static el_status recall(void *user, el_py *key, el_error *err)
{
    const reader *r = user;
    if (key->kind == EL_PY_LIST) { /* a class, with its source code */
        *key = el_py_at(*key, 0);
        return EL_OK;
    }
    char text[KEY_BYTES];
    spell_key(text, *key);
    const json_t *index = json_object_get(r->indices, text);
    if (!index) return el_fail(err, EL_DAMAGED, "its tensor or storage \"%s\" is missing", text);
    *key = el_py_at(r->known, (size_t)json_integer_value(index));
    return EL_OK;
}

static el_status remember_storage(reader *r, el_py key, el_py type, el_py stored_key, el_py slice,
                                  el_error *err)
{
    const el_py fields[] = {[EL_STORAGE_TAG] = r->storage_tag,
                            [EL_STORAGE_TYPE] = type,
                            [EL_STORAGE_KEY] = stored_key,
                            [EL_STORAGE_SLICE] = slice};
    el_py storage;
    EL_TRY(make_list(r, fields, EL_COUNT(fields), &storage, err));
    return remember(r, key, storage, err);
}

/* (key, device, type), and the elements */
static el_status read_storage(reader *r, el_py record, el_error *err)
{
    char text[KEY_BYTES];
    el_py key;
    el_py type = el_py_at(record, 2);
    spell_key(text, el_py_at(record, 0));
    EL_TRY(el_py_make_text(&r->file->heap, EL_PY_TEXT, text, strlen(text), &key, err));
    size_t element_bytes = el_torch_storage_element_bytes(el_py_short_name(type));
    EL_TRY(el_torch_pass_storage(r->file, &r->stream, text, element_bytes, err));
    return remember_storage(r, key, type, key, (el_py){0}, err);
}

/* A list of (key, the whole storage's key, first, count) */
static el_status read_slices(reader *r, el_error *err)
{
    el_py records;
    EL_TRY(read_value(r, &records, err));
    for (size_t i = 0; i < el_py_count(records); i++) {
        el_py record = el_py_at(records, i);
        el_py whole = el_py_at(record, 1);
        el_py slice;
        EL_TRY(recall(r, &whole, err));
        EL_TRY(make_list(r, (el_py[]){{0}, el_py_at(record, 2)}, 2, &slice, err));
        EL_TRY(remember_storage(r, el_py_at(record, 0), el_py_at(whole, EL_STORAGE_TYPE),
                                el_py_at(whole, EL_STORAGE_KEY), slice, err));
    }
    return EL_OK;
}

static el_status read_numbers(reader *r, size_t count, el_py *out, el_error *err)
{
    el_py numbers[DIMS_LIMIT];
    for (size_t i = 0; i < count; i++) {
        uint64_t number;
        EL_TRY(el_stream_number(&r->stream, sizeof number, &number, err));
        numbers[i] = el_py_integer((int64_t)number);
    }
    return make_list(r, numbers, count, out, err);
}

/* (key, the storage's key, type), and then in binary: dimensions, shape, strides, first element */
static el_status read_tensor(reader *r, el_py record, el_error *err)
{
    uint64_t dims;
    EL_TRY(el_stream_number(&r->stream, sizeof dims, &dims, err));
    dims &= UINT32_MAX; /* the upper half was never initialised */
    if (dims > DIMS_LIMIT)
        return el_fail(err, EL_DAMAGED, "a tensor claims %" PRIu64 " dimensions", dims);
    el_py storage = el_py_at(record, 1);
    el_py shape, strides, first, arguments, tensor;
    EL_TRY(read_numbers(r, dims, &shape, err));
    EL_TRY(read_numbers(r, dims, &strides, err));
    EL_TRY(read_numbers(r, 1, &first, err));
    if (storage.kind != EL_PY_NONE) EL_TRY(recall(r, &storage, err));
    EL_TRY(
        make_list(r, (el_py[]){storage, el_py_at(first, 0), shape, strides}, 4, &arguments, err));
    EL_TRY(el_py_make_object(&r->file->heap, r->rebuild, arguments, &tensor, err));
    return remember(r, el_py_at(record, 0), tensor, err);
}

static el_status read_records(reader *r, const char *member,
                              el_status (*read)(reader *, el_py, el_error *), el_error *err)
{
    el_py count;
    EL_TRY(open_member(r, member, err));
    EL_TRY(read_value(r, &count, err));
    for (int64_t i = 0; count.kind == EL_PY_INTEGER && i < count.integer; i++) {
        el_py record;
        EL_TRY(read_value(r, &record, err));
        EL_TRY(read(r, record, err));
    }
    return EL_OK;
}

static el_status read_all(reader *r, el_error *err)
{
    el_py_heap *heap = &r->file->heap;
    EL_TRY(make_list(r, NULL, 0, &r->known, err));
    EL_TRY(el_py_make_text(heap, EL_PY_TEXT, "storage", strlen("storage"), &r->storage_tag, err));
    EL_TRY(el_literal_name(heap, "torch._utils", "_rebuild_tensor", &r->rebuild, err));
    EL_TRY(read_records(r, "storages", read_storage, err));
    EL_TRY(read_slices(r, err));
    EL_TRY(read_records(r, "tensors", read_tensor, err));
    EL_TRY(open_member(r, "pickle", err));
    return el_pickle_read(&r->stream, heap, recall, r, &r->file->root, err);
}

el_status el_torch_read_tar(el_torch_file *file, el_error *err)
{
    reader r = {.file = file, .indices = json_object()};
    el_status status = read_all(&r, err);
    json_decref(r.indices);
    return status;
}

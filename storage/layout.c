#include "storage/layout.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/json.h"
#include "common/base/net.h"
#include "common/base/text.h"

/* 256 TiB: more than any memory, and small enough that no sum or share can overflow. */
#define SIZE_LIMIT_BYTES (UINT64_C(1) << 48)

enum { HASH_BLOCK_BYTES = 256 << 10 };

typedef struct {
    const char *name;
    size_t bytes;
} dtype_info;

static const dtype_info dtypes[] = {
    {"BOOL", 1}, {"U8", 1},  {"I8", 1},   {"F8_E4M3", 1}, {"F8_E5M2", 1}, {"U16", 2},
    {"I16", 2},  {"F16", 2}, {"BF16", 2}, {"U32", 4},     {"I32", 4},     {"F32", 4},
    {"U64", 8},  {"I64", 8}, {"F64", 8},  {"C64", 8},
};

static const dtype_info foreign_dtypes[] = {
    {"F8_E4M3FNUZ", 1},    {"F8_E5M2FNUZ", 1},   {"F8_E8M0", 1},
    {EL_DTYPE_F4_PAIR, 1}, {EL_DTYPE_OBJECT, 0},
};

static const char *const role_names[] = {
    [EL_ROLE_MODEL] = "model", [EL_ROLE_OPTIMIZER] = "optimizer", [EL_ROLE_BLOB] = "blob"};

static const dtype_info *find_dtype(const char *name, bool allow_foreign)
{
    for (size_t i = 0; name && i < EL_COUNT(dtypes); i++)
        if (el_same(dtypes[i].name, name)) return &dtypes[i];
    for (size_t i = 0; name && allow_foreign && i < EL_COUNT(foreign_dtypes); i++)
        if (el_same(foreign_dtypes[i].name, name)) return &foreign_dtypes[i];
    return NULL;
}

size_t el_dtype_bytes(const char *dtype)
{
    const dtype_info *info = find_dtype(dtype, true);
    return info ? info->bytes : 0;
}

const char *el_role_name(el_role role)
{
    return role_names[role];
}

void el_layout_deinit(el_layout *layout)
{
    for (size_t i = 0; i < layout->count; i++)
        free((char *)layout->tensors[i].name);
    free(layout->tensors);
    json_decref(layout->names);
    *layout = (el_layout){0};
}

static el_status check_name(const el_layout *layout, const char *name, el_error *err)
{
    if (!name || !*name) return el_fail(err, EL_INVALID, "a tensor has no name");
    if (strlen(name) > EL_TENSOR_NAME_LIMIT)
        return el_fail(err, EL_INVALID, "tensor %.60s...: a name may have at most %d bytes", name,
                       EL_TENSOR_NAME_LIMIT);
    json_t *as_utf8 = json_string(name);
    if (!as_utf8) return el_fail(err, EL_INVALID, "tensor %s: its name is not UTF-8", name);
    json_decref(as_utf8);
    if (json_object_get(layout->names, name))
        return el_fail(err, EL_INVALID, "two tensors are named %s", name);
    return EL_OK;
}

/* Checks the tensor, and places it at the end of the layout. */
static el_status place(const el_layout *layout, el_tensor_info *tensor, el_error *err)
{
    const dtype_info *dtype = find_dtype(tensor->dtype, layout->is_foreign);
    if (!dtype)
        return el_fail(err, EL_INVALID, "tensor %s: unknown element type \"%s\"", tensor->name,
                       tensor->dtype ? tensor->dtype : "");
    if ((size_t)tensor->role >= EL_COUNT(role_names))
        return el_fail(err, EL_INVALID, "tensor %s: unknown role", tensor->name);
    if (tensor->dims > EL_MAX_DIMS)
        return el_fail(err, EL_INVALID, "tensor %s: more than %d dimensions", tensor->name,
                       EL_MAX_DIMS);

    /* An extent of zero does not excuse the others from the limit. */
    uint64_t bytes = dtype->bytes;
    bool empty = false;
    bool overflowed = false;
    for (size_t i = 0; i < tensor->dims; i++) {
        empty |= tensor->shape[i] == 0;
        overflowed |= __builtin_mul_overflow(bytes, EL_MAX(tensor->shape[i], 1), &bytes);
    }
    size_t blocks = (layout->total_bytes + EL_TENSOR_ALIGNMENT - 1) / EL_TENSOR_ALIGNMENT;
    tensor->offset = blocks * EL_TENSOR_ALIGNMENT;
    if (overflowed || bytes > SIZE_LIMIT_BYTES - tensor->offset)
        return el_fail(err, EL_INVALID, "tensor %s: the state would exceed 256 TiB", tensor->name);
    tensor->bytes = empty ? 0 : bytes;
    tensor->dtype = dtype->name;
    return EL_OK;
}

static bool make_room(el_layout *layout)
{
    if (!layout->names) layout->names = json_object();
    if (layout->count < layout->capacity) return true;
    size_t capacity = 2 * layout->capacity + 16;
    el_tensor_info *grown = realloc(layout->tensors, capacity * sizeof *grown);
    if (!grown) return false;
    layout->tensors = grown;
    layout->capacity = capacity;
    return true;
}

el_status el_layout_add(el_layout *layout, const el_tensor_info *tensor, el_error *err)
{
    el_tensor_info added = *tensor;
    EL_TRY(check_name(layout, added.name, err));
    EL_TRY(place(layout, &added, err));
    char *name = strdup(added.name);
    if (!name || !make_room(layout) ||
        json_object_set_new(layout->names, name, json_integer((json_int_t)layout->count)) != 0) {
        free(name);
        return el_fail_nomem(err, "listing the tensors");
    }
    added.name = name;
    layout->tensors[layout->count++] = added;
    layout->total_bytes = added.offset + added.bytes;
    return EL_OK;
}

const el_tensor_info *el_layout_find(const el_layout *layout, const char *name)
{
    const json_t *index = json_object_get(layout->names, name);
    return index ? &layout->tensors[json_integer_value(index)] : NULL;
}

bool el_same_shape(const el_tensor_info *a, const el_tensor_info *b)
{
    return a->dims == b->dims && memcmp(a->shape, b->shape, a->dims * sizeof *a->shape) == 0;
}

el_form el_show_shape(const el_tensor_info *tensor)
{
    el_form form = {"["};
    for (size_t dim = 0; dim < tensor->dims; dim++)
        el_append(form.text, sizeof form.text, "%s%" PRIu64, dim ? ", " : "", tensor->shape[dim]);
    el_append(form.text, sizeof form.text, "]");
    return form;
}

el_form el_show_form(const el_tensor_info *tensor)
{
    el_form form = {"missing"};
    if (tensor)
        el_format(form.text, sizeof form.text, "%s %s", tensor->dtype, el_show_shape(tensor).text);
    return form;
}

json_t *el_shape_to_json(const el_tensor_info *tensor)
{
    json_t *shape = json_array();
    for (size_t i = 0; i < tensor->dims; i++) {
        if (json_array_append_new(shape, json_integer((json_int_t)tensor->shape[i])) == 0) continue;
        json_decref(shape);
        return NULL;
    }
    return shape;
}

json_t *el_layout_to_json(const el_layout *layout)
{
    json_t *tensors = json_array();
    for (size_t i = 0; i < layout->count; i++) {
        const el_tensor_info *tensor = &layout->tensors[i];
        json_t *entry = json_pack("{s:s, s:s, s:s, s:o}", "name", tensor->name, "role",
                                  el_role_name(tensor->role), "dtype", tensor->dtype, "shape",
                                  el_shape_to_json(tensor));
        if (json_array_append_new(tensors, entry) == 0) continue;
        json_decref(tensors);
        return NULL;
    }
    return tensors;
}

bool el_shape_from_json(const json_t *shape, el_tensor_info *tensor)
{
    tensor->dims = json_array_size(shape);
    if (!json_is_array(shape) || tensor->dims > EL_MAX_DIMS) return false;
    for (size_t i = 0; i < tensor->dims; i++) {
        const json_t *extent = json_array_get(shape, i);
        if (!json_is_integer(extent) || json_integer_value(extent) < 0) return false;
        tensor->shape[i] = (uint64_t)json_integer_value(extent);
    }
    return true;
}

static el_status add_from_json(el_layout *layout, const json_t *entry, el_error *err)
{
    el_tensor_info tensor = {.name = el_json_text(entry, "name"),
                             .dtype = el_json_text(entry, "dtype")};
    size_t role = 0;
    while (role < EL_COUNT(role_names) && !el_same(role_names[role], el_json_text(entry, "role")))
        role++;
    tensor.role = (el_role)role;
    if (!el_shape_from_json(json_object_get(entry, "shape"), &tensor))
        return el_fail(err, EL_INVALID,
                       "tensor \"%.400s\": its shape is not a list of at most %d sizes",
                       tensor.name, EL_MAX_DIMS);
    return el_layout_add(layout, &tensor, err);
}

el_status el_layout_from_json(const json_t *tensors, el_layout *out, el_error *err)
{
    if (!json_is_array(tensors)) return el_fail(err, EL_INVALID, "the list of tensors is missing");
    el_layout layout = {0};
    el_status status = EL_OK;
    for (size_t i = 0; status == EL_OK && i < json_array_size(tensors); i++)
        status = add_from_json(&layout, json_array_get(tensors, i), err);
    if (status == EL_OK)
        *out = layout;
    else
        el_layout_deinit(&layout);
    return status;
}

/* Part of the format: a reader finds a shard's keys by working out its share. */
static size_t share_start(const el_layout *layout, size_t index, size_t count)
{
    size_t blocks = (layout->total_bytes + EL_TENSOR_ALIGNMENT - 1) / EL_TENSOR_ALIGNMENT;
    return EL_MIN(blocks * index / count * EL_TENSOR_ALIGNMENT, layout->total_bytes);
}

void el_layout_share(const el_layout *layout, size_t index, size_t count, size_t *begin,
                     size_t *end)
{
    EL_ASSERT(index < count);
    *begin = share_start(layout, index, count);
    *end = share_start(layout, index + 1, count);
}

size_t el_layout_seek(const el_layout *layout, size_t offset)
{
    size_t low = 0;
    for (size_t high = layout->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (layout->tensors[middle].offset + layout->tensors[middle].bytes > offset)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

size_t el_layout_payload_bytes(const el_layout *layout, size_t begin, size_t end)
{
    size_t bytes = 0;
    for (size_t i = el_layout_seek(layout, begin); i < layout->count; i++) {
        const el_tensor_info *tensor = &layout->tensors[i];
        if (tensor->offset >= end) break;
        bytes += EL_MIN(end, tensor->offset + tensor->bytes) - EL_MAX(begin, tensor->offset);
    }
    return bytes;
}

static el_status read_memory(void *state, size_t begin, size_t end, uint8_t *out, el_error *err)
{
    (void)err;
    memcpy(out, (const uint8_t *)state + begin, end - begin);
    return EL_OK;
}

el_byte_source el_bytes_in_memory(const uint8_t *state)
{
    return (el_byte_source){read_memory, (void *)state};
}

static el_status hash_values(el_hasher *hasher, const el_tensor_info *tensor, el_byte_source source,
                             uint8_t *block, el_error *err)
{
    size_t end = tensor->offset + tensor->bytes;
    for (size_t at = tensor->offset; at < end; at += HASH_BLOCK_BYTES) {
        size_t bytes = EL_MIN(end - at, HASH_BLOCK_BYTES);
        EL_TRY(source.read(source.user, at, at + bytes, block, err));
        el_hasher_add(hasher, block, bytes);
    }
    return EL_OK;
}

static void hash_number(el_hasher *hasher, uint64_t number)
{
    uint8_t encoded[sizeof number];
    el_put_u64(encoded, number);
    el_hasher_add(hasher, encoded, sizeof encoded);
}

el_status el_layout_digest(const el_layout *layout, el_byte_source source, el_digest *out,
                           el_error *err)
{
    el_hasher *hasher = el_hasher_create();
    if (!hasher) return el_fail_nomem(err, "hashing the weights");
    uint8_t *block = malloc(HASH_BLOCK_BYTES);
    el_status status = block ? EL_OK : el_fail_nomem(err, "hashing the weights");
    for (size_t i = 0; status == EL_OK && i < layout->count; i++) {
        const el_tensor_info *tensor = &layout->tensors[i];
        if (tensor->role != EL_ROLE_MODEL) continue;
        el_hasher_add(hasher, tensor->name, strlen(tensor->name) + 1);
        el_hasher_add(hasher, tensor->dtype, strlen(tensor->dtype) + 1);
        hash_number(hasher, tensor->dims);
        for (size_t dim = 0; dim < tensor->dims; dim++)
            hash_number(hasher, tensor->shape[dim]);
        status = hash_values(hasher, tensor, source, block, err);
    }
    free(block);
    el_digest digest = el_hasher_finish(hasher);
    if (status == EL_OK) *out = digest;
    return status;
}

void el_snapshot_deinit(el_snapshot *snapshot)
{
    el_layout_deinit(&snapshot->layout);
    json_decref(snapshot->run);
    free(snapshot->bytes);
    *snapshot = (el_snapshot){0};
}

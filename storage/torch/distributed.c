/* Turns the .metadata of a torch.distributed.checkpoint into the nested dict that was saved, as if
 * torch.save had written that. Each tensor becomes a plain one, whose storage chunks.h assembles.
 */
#include <inttypes.h>
#include <string.h>

#include "common/base/json.h"
#include "common/base/text.h"
#include "storage/torch/chunks.h"
#include "storage/torch/opcodes.h"
#include "storage/torch/survey.h"
#include "storage/torch/types.h"

enum { ID_BYTES = 2 * EL_PY_TEXT_LIMIT, LIST_LIMIT = 1 << 16 };

typedef struct {
    el_torch_file *file;
    el_chunks *chunks;
    el_error *err;
    el_py places, paths; /* the metadata's storage_data and planner_data */
    /* Indices: into `places` by item, into `paths` by name, and into its container by path. */
    json_t *place_numbers, *path_numbers, *key_numbers;
} reader;

static el_py attribute(el_py object, const char *name)
{
    el_py attributes = el_py_contents(object);
    return el_py_count(attributes) <= 16 ? el_py_get(attributes, name) : (el_py){0};
}

/* A torch.Size. */
static bool read_sizes(el_py size, size_t dims, uint64_t out[EL_MAX_DIMS])
{
    el_py numbers = el_py_at(el_py_contents(size), 0);
    for (size_t dim = 0; dim < dims; dim++) {
        el_py number = el_py_at(numbers, dim);
        if (number.kind != EL_PY_INTEGER || number.integer < 0) return false;
        out[dim] = (uint64_t)number.integer;
    }
    return el_py_count(numbers) == dims;
}

static size_t count_dims(el_py size)
{
    return el_py_count(el_py_at(el_py_contents(size), 0));
}

/* An item is known by its name and, if it is a chunk, by its offsets. */
static void identify(const char *name, el_py offsets, char out[ID_BYTES])
{
    el_tensor_info corner = {.dims = count_dims(offsets)};
    if (corner.dims > EL_MAX_DIMS || !read_sizes(offsets, corner.dims, corner.shape))
        corner.dims = 0;
    el_format(out, ID_BYTES, "%s%s", el_show_shape(&corner).text, name);
}

static el_status note_number(const reader *r, json_t *numbers, const char *key, size_t number)
{
    if (json_object_set_new_nocheck(numbers, key, json_integer((json_int_t)number)) == 0)
        return EL_OK;
    return el_fail_nomem(r->err, "reading its metadata");
}

static el_py look_up(el_py container, const json_t *numbers, const char *key)
{
    if (!json_object_get(numbers, key)) return (el_py){0};
    return el_py_at(container, (size_t)el_json_integer(numbers, key));
}

static el_status index_metadata(const reader *r)
{
    for (size_t i = 0; i < el_py_count(r->places); i++) {
        char id[ID_BYTES];
        el_py item = el_py_key(r->places, i);
        identify(el_py_text(attribute(item, "fqn")), attribute(item, "offset"), id);
        EL_TRY(note_number(r, r->place_numbers, id, i));
    }
    for (size_t i = 0; i < el_py_count(r->paths); i++)
        EL_TRY(note_number(r, r->path_numbers, el_py_text(el_py_key(r->paths, i)), i));
    return EL_OK;
}

static el_status find_place(const reader *r, const char *name, el_py offsets, el_item_place *out)
{
    char id[ID_BYTES];
    identify(name, offsets, id);
    el_py place = look_up(r->places, r->place_numbers, id);
    el_py start = attribute(place, "offset");
    el_py bytes = attribute(place, "length");
    if (start.kind != EL_PY_INTEGER || bytes.kind != EL_PY_INTEGER)
        return el_fail(r->err, EL_DAMAGED, "the metadata does not say where it is stored");
    el_py transforms = attribute(place, "transform_descriptors");
    if (el_py_count(transforms) > 0)
        return el_fail(r->err, EL_INVALID,
                       "it is stored through %.100s; save it without extensions",
                       el_py_text(el_py_at(transforms, 0)));
    *out = (el_item_place){el_py_text(attribute(place, "relative_path")),
                           {(uint64_t)start.integer, (uint64_t)bytes.integer}};
    return EL_OK;
}

static el_status add_chunks(const reader *r, const el_tensor_info *tensor, el_py list,
                            el_region *out)
{
    for (size_t i = 0; i < el_py_count(list); i++) {
        el_chunk chunk = {0};
        el_py offsets = attribute(el_py_at(list, i), "offsets");
        if (!read_sizes(offsets, tensor->dims, chunk.offsets) ||
            !read_sizes(attribute(el_py_at(list, i), "sizes"), tensor->dims, chunk.sizes))
            return el_fail(r->err, EL_DAMAGED, "a chunk's offsets or sizes make no sense");
        EL_TRY(find_place(r, tensor->name, offsets, &chunk.place));
        EL_TRY(el_chunks_add(r->chunks, &chunk, r->err));
    }
    return el_chunks_end_tensor(r->chunks, tensor, out, r->err);
}

static el_status make_text(const reader *r, el_py_kind kind, const char *text, el_py *out)
{
    return el_py_make_text(&r->file->heap, kind, text, strlen(text), out, r->err);
}

static el_status make_list(const reader *r, const el_py *items, size_t count, el_py *out)
{
    return el_py_make(&r->file->heap, EL_PY_LIST, items, count, out, r->err);
}

/* Gives the storage and the strides of a tensor that we can read. */
static el_status make_storage(const reader *r, const el_tensor_info *tensor, el_py chunks,
                              el_py *out_storage, el_py *out_strides)
{
    el_region region;
    EL_TRY(add_chunks(r, tensor, chunks, &region));
    char key[32];
    el_py id[EL_STORAGE_KEY + 1] = {0};
    el_format(key, sizeof key, "chunks/%" PRIu64, region.start);
    EL_TRY(el_torch_add_storage(r->file, key, region, r->err));
    EL_TRY(make_text(r, EL_PY_TEXT, key, &id[EL_STORAGE_KEY]));
    EL_TRY(make_list(r, id, EL_COUNT(id), out_storage));
    el_placement dense = el_placement_dense(tensor, region);
    el_py strides[EL_MAX_DIMS];
    for (size_t dim = 0; dim < tensor->dims; dim++)
        strides[dim] = el_py_integer((int64_t)dense.strides[dim]);
    return make_list(r, strides, tensor->dims, out_strides);
}

static el_status make_tensor(const reader *r, const char *name, el_py entry, el_py *out)
{
    enum { STORAGE, FIRST, SHAPE, STRIDES, DTYPE = 6, ARGUMENTS };
    el_py properties = attribute(entry, "properties");
    el_py arguments[ARGUMENTS] = {[FIRST] = el_py_integer(0),
                                  [SHAPE] = attribute(entry, "size"),
                                  [DTYPE] = el_py_at(el_py_contents(properties), 0)};
    const el_torch_type *type = el_torch_type_find(el_py_short_name(arguments[DTYPE]));
    el_tensor_info tensor = {.name = name, .dims = count_dims(arguments[SHAPE])};
    if (!type || tensor.dims > EL_MAX_DIMS)
        return el_fail(r->err, EL_INVALID, "%.40s in %zu dimensions is not supported",
                       el_py_text(arguments[DTYPE]), tensor.dims);
    if (!read_sizes(arguments[SHAPE], tensor.dims, tensor.shape))
        return el_fail(r->err, EL_DAMAGED, "its shape makes no sense");
    tensor.dtype = type->dtype;
    EL_TRY(make_storage(r, &tensor, attribute(entry, "chunks"), &arguments[STORAGE],
                        &arguments[STRIDES]));
    el_py maker;
    el_py list;
    EL_TRY(make_text(r, EL_PY_NAME, "torch._utils._rebuild_tensor_v3", &maker));
    EL_TRY(make_list(r, arguments, ARGUMENTS, &list));
    return el_py_make_object(&r->file->heap, maker, list, out, r->err);
}

static el_status make_value(const reader *r, const char *name, el_py entry, el_py *out)
{
    if (!el_same(el_py_short_name(entry), "BytesStorageMetadata"))
        return make_tensor(r, name, entry, out);
    el_item_place place;
    EL_TRY(find_place(r, name, (el_py){0}, &place));
    return el_chunks_read_value(r->chunks, &place, &r->file->heap, out, r->err);
}

/* The slot for `key` in a container, which is None if it is new; valid until the container grows.
 * `id` is the key's path. */
static el_status find_slot(const reader *r, el_py container, el_py key, const char *id, el_py **out)
{
    el_py_node *node = container.node;
    el_py_heap *heap = &r->file->heap;
    if (!node->keyed) {
        if (key.integer < 0 || key.integer >= LIST_LIMIT)
            return el_fail(r->err, EL_DAMAGED, "it is in a list of more than %d items", LIST_LIMIT);
        while (node->count <= key.integer)
            EL_TRY(el_py_append(heap, node, &(el_py){0}, 1, r->err));
        *out = &node->items[key.integer];
        return EL_OK;
    }
    if (!json_object_get(r->key_numbers, id)) {
        EL_TRY(note_number(r, r->key_numbers, id, el_py_count(container)));
        EL_TRY(el_py_append(heap, node, (el_py[]){key, {0}}, 2, r->err));
    }
    *out = &node->items[2 * el_json_integer(r->key_numbers, id) + 1];
    return EL_OK;
}

/* A path has a string for a dict's key, and an integer for a list's index. */
static el_status insert(const reader *r, el_py path, el_py value)
{
    if (el_py_count(path) == 0 || el_py_count(path) > EL_NESTING_LIMIT)
        return el_fail(r->err, EL_DAMAGED, "its path is empty, or more than %d deep",
                       EL_NESTING_LIMIT);
    el_py *slot = &r->file->root;
    for (size_t level = 0; level < el_py_count(path); level++) {
        el_py key = el_py_at(path, level);
        el_py_kind kind = key.kind == EL_PY_INTEGER ? EL_PY_LIST : EL_PY_DICT;
        if (slot->kind == EL_PY_NONE) {
            EL_TRY(el_py_make(&r->file->heap, kind, NULL, 0, slot, r->err));
            slot->opcode = kind == EL_PY_LIST ? OP_EMPTY_LIST : OP_EMPTY_DICT;
        }
        if (slot->kind != kind) return el_fail(r->err, EL_DAMAGED, "its path clashes with another");
        char id[ID_BYTES];
        el_format(id, sizeof id, "%p %s", (void *)slot->node, el_py_text(key));
        /* Saving made strings of the numbers by which an optimizer keeps its parameters' states. */
        int64_t number;
        if (level > 0 && el_same(el_py_text(el_py_at(path, level - 1)), "state") &&
            el_parse_integer(el_py_text(key), &number))
            key = el_py_integer(number);
        EL_TRY(find_slot(r, *slot, key, id, &slot));
    }
    if (slot->kind != EL_PY_NONE)
        return el_fail(r->err, EL_DAMAGED, "its path clashes with another");
    *slot = value;
    return EL_OK;
}

static el_status add_entry(const reader *r, el_py name, el_py entry)
{
    el_py value;
    el_py path = look_up(r->paths, r->path_numbers, el_py_text(name));
    if (path.kind == EL_PY_NONE) EL_TRY(make_list(r, &name, 1, &path));
    EL_TRY(make_value(r, el_py_text(name), entry, &value));
    return insert(r, path, value);
}

static el_status add_entries(const reader *r, el_py entries)
{
    if (el_py_count(entries) > EL_WEIGHTS_LIMIT || el_py_count(r->paths) > EL_WEIGHTS_LIMIT ||
        el_py_count(r->places) > EL_CHUNK_LIMIT)
        return el_fail(r->err, EL_DAMAGED, "it has more than %d entries, or %d chunks",
                       EL_WEIGHTS_LIMIT, EL_CHUNK_LIMIT);
    EL_TRY(index_metadata(r));
    for (size_t i = 0; i < el_py_count(entries); i++) {
        el_status status = add_entry(r, el_py_key(entries, i), el_py_at(entries, i));
        if (status == EL_OK) continue;
        el_error_prefix(r->err, "%.400s", el_py_text(el_py_key(entries, i)));
        return status;
    }
    return EL_OK;
}

el_status el_torch_read_distributed(el_torch_file *file, el_error *err)
{
    el_stream stream = {.input = file->input, .region = {0, el_input_bytes(file->input)}};
    el_py metadata;
    el_path folder;
    EL_TRY(el_pickle_read(&stream, &file->heap, NULL, NULL, &metadata, err));
    el_path_parent(&folder, file->path);
    const reader r = {.file = file,
                      .chunks = el_chunks_create(folder.text),
                      .err = err,
                      .places = attribute(metadata, "storage_data"),
                      .paths = attribute(metadata, "planner_data"),
                      .place_numbers = json_object(),
                      .path_numbers = json_object(),
                      .key_numbers = json_object()};
    el_status status = r.chunks ? add_entries(&r, attribute(metadata, "state_dict_metadata"))
                                : el_fail_nomem(err, "reading its metadata");
    if (r.chunks)
        el_input_delegate(file->input, &el_chunks_assembler, r.chunks,
                          el_chunks_file_bytes(r.chunks));
    json_decref(r.place_numbers);
    json_decref(r.path_numbers);
    json_decref(r.key_numbers);
    return status;
}

#include "storage/torch/tensor.h"

#include "common/base/text.h"
#include "storage/torch/types.h"
#include "storage/weights/elements.h"

enum { WRAPPING_LIMIT = 8, COUNTING_DEPTH_LIMIT = 512 };
/* The arguments of _rebuild_tensor. Version 2 has no DTYPE. */
enum { STORAGE, FIRST, SHAPE, STRIDES, REQUIRES_GRAD, HOOKS, DTYPE, METADATA };

typedef struct {
    const char *function;
    el_py arguments;
} call;

static bool is_one_of(const char *name, const char *const *names)
{
    while (*names && !el_same(name, *names))
        names++;
    return *names != NULL;
}

static call call_of(el_py value)
{
    static const char *const classes[] = {"Parameter", "Variable", NULL};
    if (value.kind != EL_PY_OBJECT || !el_starts_with(el_py_text(value.node->maker), "torch."))
        return (call){"", {0}};
    const char *name = el_py_short_name(value);
    /* Before PyTorch 0.4, these were objects with the tensor in their state. */
    bool in_state = is_one_of(name, classes) && value.node->state.kind == EL_PY_LIST;
    return (call){name, in_state ? value.node->state : value.node->arguments};
}

/* The call that makes the plain tensor within a parameter or a subclass. */
static call innermost(el_py value)
{
    static const char *const holders[] = {"_rebuild_parameter",
                                          "_rebuild_parameter_with_state",
                                          "_rebuild_device_tensor_from_cpu_tensor",
                                          "Parameter",
                                          "Variable",
                                          NULL};
    call next = call_of(value);
    for (size_t i = 0; i < WRAPPING_LIMIT; i++) {
        if (is_one_of(next.function, holders))
            next = call_of(el_py_at(next.arguments, 0));
        else if (el_starts_with(next.function, "_rebuild_from_type"))
            next =
                (call){el_py_short_name(el_py_at(next.arguments, 0)), el_py_at(next.arguments, 2)};
    }
    return next;
}

bool el_torch_is_tensor(el_py value)
{
    return value.kind == EL_PY_OBJECT && el_starts_with(innermost(value).function, "_rebuild_");
}

/* NOLINTNEXTLINE(misc-no-recursion): COUNTING_DEPTH_LIMIT bounds it */
static uint64_t count_tensors(el_py value, size_t depth)
{
    if (!el_py_has_node(value) || depth == COUNTING_DEPTH_LIMIT) return 0;
    el_py_node *node = value.node;
    if (node->counted) return node->tensors;
    node->counted = true;
    if (el_torch_is_tensor(value)) return node->tensors = 1;
    uint64_t count =
        count_tensors(node->arguments, depth + 1) + count_tensors(node->state, depth + 1);
    for (size_t i = 0; i < el_py_count(value); i++)
        count += count_tensors(el_py_at(value, i), depth + 1);
    return node->tensors = (uint32_t)EL_MIN(count, UINT32_MAX);
}

uint32_t el_torch_count_tensors(el_py value)
{
    return (uint32_t)count_tensors(value, 0);
}

static const char *obstacle_of(const char *function)
{
    static const char *const obstacles[][2] = {
        {"_rebuild_sparse", "it is sparse"},
        {"_rebuild_qtensor", "it is quantized"},
        {"_rebuild_meta", "it is on the meta device, and has no values"},
        {"_rebuild_wrapper_subclass", "it is a DTensor, or another class that wraps tensors"},
    };
    for (size_t i = 0; i < EL_COUNT(obstacles); i++)
        if (el_starts_with(function, obstacles[i][0])) return obstacles[i][1];
    return el_starts_with(function, "_rebuild_tensor") ? "" : "it is not a plain, dense tensor";
}

static bool read_count(el_py value, uint64_t *out)
{
    if (value.kind != EL_PY_INTEGER || value.integer < 0) return false;
    *out = (uint64_t)value.integer;
    return true;
}

/* A tuple, or a torch.Size around one. */
static el_py tuple_of(el_py value)
{
    return value.kind == EL_PY_OBJECT ? el_py_at(value.node->arguments, 0) : value;
}

static bool read_geometry(el_py arguments, el_torch_tensor *out)
{
    el_py shape = tuple_of(el_py_at(arguments, SHAPE));
    el_py strides = el_py_at(arguments, STRIDES);
    el_py slice = el_py_at(el_py_at(arguments, STORAGE), EL_STORAGE_SLICE);
    uint64_t slice_first = 0;
    bool sound = shape.kind == EL_PY_LIST && el_py_count(strides) == out->info.dims &&
                 read_count(el_py_at(arguments, FIRST), &out->place.first) &&
                 (slice.kind == EL_PY_NONE || read_count(el_py_at(slice, 1), &slice_first));
    for (size_t dim = 0; sound && dim < out->info.dims; dim++)
        sound = read_count(el_py_at(shape, dim), &out->info.shape[dim]) &&
                read_count(el_py_at(strides, dim), &out->place.strides[dim]);
    out->place.first += slice_first;
    return sound;
}

static void find_obstacle(call plain, el_torch_tensor *out)
{
    bool names_type = el_same(plain.function, "_rebuild_tensor_v3");
    el_py storage = el_py_at(plain.arguments, STORAGE);
    const char *type_name = el_py_short_name(names_type ? el_py_at(plain.arguments, DTYPE)
                                                        : el_py_at(storage, EL_STORAGE_TYPE));
    const el_torch_type *type = el_torch_type_find(type_name);
    out->info.dtype = type ? type->dtype : NULL;
    out->info.dims = el_py_count(tuple_of(el_py_at(plain.arguments, SHAPE)));

    char *text = out->obstacle;
    size_t size = sizeof out->obstacle;
    if (*obstacle_of(plain.function))
        el_copy(text, size, obstacle_of(plain.function));
    else if (storage.kind != EL_PY_LIST)
        el_copy(text, size, "its values are not in the file's storages");
    else if (!type)
        el_format(text, size, "its elements are of the type %.40s", type_name);
    else if (out->info.dims > EL_MAX_DIMS)
        el_format(text, size, "it has more than %d dimensions", EL_MAX_DIMS);
    else if (el_py_count(el_py_at(plain.arguments, names_type ? METADATA : DTYPE)) > 0)
        el_copy(text, size, "it is a conjugated or negated view");
}

el_status el_torch_describe(const el_torch_file *file, el_py value, el_torch_tensor *out,
                            el_error *err)
{
    call plain = innermost(value);
    *out = (el_torch_tensor){.place.big_endian = file->big_endian};
    find_obstacle(plain, out);
    if (*out->obstacle) return EL_OK;
    if (!read_geometry(plain.arguments, out))
        return el_fail(err, EL_DAMAGED, "its shape, strides or offset make no sense");
    const char *key = el_py_text(el_py_at(el_py_at(plain.arguments, STORAGE), EL_STORAGE_KEY));
    if (el_torch_find_storage(file, key, &out->place.storage)) return EL_OK;
    return el_fail(err, EL_DAMAGED, "its storage \"%.100s\" is missing", key);
}

bool el_torch_number(const el_torch_file *file, el_py value, double *out)
{
    if (!el_torch_is_tensor(value)) return el_py_number(value, out);
    el_torch_tensor tensor;
    el_error ignored;
    if (el_torch_describe(file, value, &tensor, &ignored) != EL_OK || *tensor.obstacle)
        return false;
    for (size_t dim = 0; dim < tensor.info.dims; dim++)
        if (tensor.info.shape[dim] != 1) return false;
    uint8_t element[sizeof(double)];
    tensor.info.bytes = el_dtype_bytes(tensor.info.dtype);
    if (!el_placement_fits(&tensor.place, &tensor.info) ||
        el_placement_read(file->input, &tensor.place, &tensor.info, element, &ignored) != EL_OK)
        return false;
    *out = el_element_reader_for(tensor.info.dtype)(element);
    return true;
}

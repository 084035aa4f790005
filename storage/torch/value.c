#include "storage/torch/value.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "storage/layout.h"
#include "storage/weights/elements.h"

/* Python itself gives up at a depth of about 1,000, but references back add to ours. */
enum { HEAP_LIMIT_BYTES = 256 << 20, DEPTH_LIMIT = 100000, MALLOC_OVERHEAD_BYTES = 16 };

/* A node or a text. */
struct el_py_block {
    struct el_py_block *next;
    bool is_node;
    _Alignas(el_py_node) char contents[];
};

void el_py_heap_deinit(el_py_heap *heap)
{
    while (heap->blocks) {
        struct el_py_block *block = heap->blocks;
        heap->blocks = block->next;
        if (block->is_node) free(((el_py_node *)block->contents)->items);
        free(block);
    }
    heap->bytes = 0;
}

static el_status charge(el_py_heap *heap, size_t bytes, el_error *err)
{
    heap->bytes += bytes + MALLOC_OVERHEAD_BYTES;
    if (heap->bytes <= HEAP_LIMIT_BYTES) return EL_OK;
    return el_fail(err, EL_DAMAGED, "its Python objects, apart from tensors, exceed %d MiB",
                   HEAP_LIMIT_BYTES >> 20);
}

static el_status allocate(el_py_heap *heap, size_t bytes, bool is_node, void **out, el_error *err)
{
    EL_TRY(charge(heap, sizeof(struct el_py_block) + bytes, err));
    struct el_py_block *block = calloc(1, sizeof *block + bytes);
    if (!block) return el_fail_nomem(err, "reading its Python objects");
    block->next = heap->blocks;
    block->is_node = is_node;
    heap->blocks = block;
    *out = block->contents;
    return EL_OK;
}

el_py el_py_integer(int64_t value)
{
    return (el_py){.kind = EL_PY_INTEGER, .integer = value};
}

el_status el_py_make_text(el_py_heap *heap, el_py_kind kind, const char *text, size_t length,
                          el_py *out, el_error *err)
{
    void *copy;
    EL_TRY(allocate(heap, length + 1, false, &copy, err));
    if (text) memcpy(copy, text, length);
    *out = (el_py){.kind = kind, .length = (uint32_t)length, .text = copy};
    return EL_OK;
}

static el_status deepen(el_py_node *node, const el_py *items, size_t count, el_error *err)
{
    for (size_t i = 0; i < count; i++)
        if (el_py_has_node(items[i])) node->depth = EL_MAX(node->depth, items[i].node->depth + 1);
    if (node->depth <= DEPTH_LIMIT) return EL_OK;
    return el_fail(err, EL_DAMAGED, "its Python objects are nested more than %d deep", DEPTH_LIMIT);
}

el_status el_py_append(el_py_heap *heap, el_py_node *node, const el_py *items, size_t count,
                       el_error *err)
{
    if (count == 0) return EL_OK;
    EL_TRY(deepen(node, items, count, err));
    if (node->count + count > node->capacity) {
        size_t capacity = EL_MAX(node->count + count, (size_t)node->capacity * 3 / 2);
        EL_TRY(charge(heap, (capacity - node->capacity) * sizeof *items, err));
        el_py *grown = realloc(node->items, capacity * sizeof *grown);
        if (!grown) return el_fail_nomem(err, "reading its Python objects");
        node->items = grown;
        node->capacity = (uint32_t)capacity;
    }
    memcpy(node->items + node->count, items, count * sizeof *items);
    node->count += (uint32_t)count;
    return EL_OK;
}

el_status el_py_make(el_py_heap *heap, el_py_kind kind, const el_py *items, size_t count,
                     el_py *out, el_error *err)
{
    void *memory;
    EL_TRY(allocate(heap, sizeof(el_py_node), true, &memory, err));
    el_py_node *node = memory;
    node->keyed = kind == EL_PY_DICT;
    EL_TRY(el_py_append(heap, node, items, count, err));
    *out = (el_py){.kind = kind, .node = node};
    return EL_OK;
}

el_status el_py_make_object(el_py_heap *heap, el_py maker, el_py arguments, el_py *out,
                            el_error *err)
{
    EL_TRY(el_py_make(heap, EL_PY_OBJECT, NULL, 0, out, err));
    out->node->maker = maker;
    out->node->arguments = arguments;
    return deepen(out->node, &arguments, 1, err);
}

bool el_py_has_node(el_py value)
{
    return value.kind >= EL_PY_LIST;
}

bool el_py_is_keyed(el_py value)
{
    return el_py_has_node(value) && value.node->keyed;
}

const char *el_py_text(el_py value)
{
    return value.kind == EL_PY_TEXT || value.kind == EL_PY_NAME ? value.text : "";
}

const char *el_py_short_name(el_py value)
{
    const char *name = el_py_text(value.kind == EL_PY_OBJECT ? value.node->maker : value);
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

size_t el_py_count(el_py value)
{
    return el_py_has_node(value) ? value.node->count >> value.node->keyed : 0;
}

el_py el_py_at(el_py value, size_t index)
{
    if (index >= el_py_count(value)) return (el_py){0};
    return value.node->items[value.node->keyed ? 2 * index + 1 : index];
}

el_py el_py_key(el_py value, size_t index)
{
    if (index >= el_py_count(value)) return (el_py){0};
    return value.node->keyed ? value.node->items[2 * index] : el_py_integer((int64_t)index);
}

el_py el_py_get(el_py value, const char *key)
{
    for (size_t i = 0; el_py_is_keyed(value) && i < el_py_count(value); i++)
        if (el_same(el_py_text(el_py_key(value, i)), key)) return el_py_at(value, i);
    return (el_py){0};
}

el_py el_py_contents(el_py value)
{
    if (value.kind != EL_PY_OBJECT || value.node->count > 0) return value;
    el_py state = value.node->state;
    /* A class with __slots__ gives a pair: its dict or None, and its slots. */
    for (size_t i = 0; state.kind == EL_PY_LIST && el_py_count(state) == 2 && i < 2; i++)
        if (el_py_is_keyed(el_py_at(state, i))) return el_py_at(state, i);
    return el_py_has_node(state) ? state : value.node->arguments;
}

/* Before protocol 3, bytes travel as _codecs.encode(text, "latin1"), with the text in UTF-8. */
static size_t take_bytes(el_py value, uint8_t *out, size_t size)
{
    bool encoded = value.kind == EL_PY_OBJECT;
    if (encoded) value = el_py_at(value.node->arguments, 0);
    if (value.kind != EL_PY_TEXT) return 0;
    const uint8_t *next = (const uint8_t *)value.text;
    size_t count = 0;
    for (const uint8_t *end = next + value.length; next < end && count < size; count++) {
        bool wide = encoded && *next >= 0x80;
        out[count] = (uint8_t)(wide ? next[0] << 6 | (next[1] & 0x3f) : *next);
        next += 1 + wide;
    }
    return count;
}

/* numpy.core.multiarray.scalar(numpy.dtype("f8"), bytes) */
static bool numpy_number(el_py value, double *out)
{
    static const char *const types[][2] = {
        {"f8", "F64"}, {"f4", "F32"}, {"i8", "I64"}, {"i4", "I32"}};
    if (value.kind != EL_PY_OBJECT || !el_same(el_py_short_name(value), "scalar")) return false;
    el_py type = el_py_at(value.node->arguments, 0);
    if (type.kind != EL_PY_OBJECT) return false;
    uint8_t bytes[sizeof(double)];
    size_t count = take_bytes(el_py_at(value.node->arguments, 1), bytes, sizeof bytes);
    for (size_t i = 0; i < EL_COUNT(types); i++) {
        if (!el_same(el_py_text(el_py_at(type.node->arguments, 0)), types[i][0])) continue;
        if (count != el_dtype_bytes(types[i][1])) return false;
        *out = el_element_reader_for(types[i][1])(bytes);
        return true;
    }
    return false;
}

bool el_py_number(el_py value, double *out)
{
    if (value.kind != EL_PY_INTEGER && value.kind != EL_PY_REAL) return numpy_number(value, out);
    *out = value.kind == EL_PY_REAL ? value.real : (double)value.integer;
    return true;
}

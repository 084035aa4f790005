#include "storage/torch/object.h"

#include <string.h>

#include "common/base/text.h"
#include "storage/hash.h"
#include "storage/torch/emit.h"
#include "storage/torch/tensor.h"
#include "storage/torch/types.h"

/* A value that is shared is written each time, so these also end cycles and exponential growth. */
enum { DEPTH_LIMIT = 64, TOTAL_LIMIT_BYTES = 64 << 20 };

typedef struct {
    el_object_keeper *keeper;
    const char *stored_as;
    el_object_draft draft;
    el_buffer *out; /* the draft's */
    el_error *err;
} writer;

#define give_up(w, ...)                                                                            \
    (el_format((w)->draft.obstacle, sizeof(w)->draft.obstacle, __VA_ARGS__), EL_OK)

static bool is_listed(const char *name, const char *module, const char *words)
{
    if (!el_starts_with(name, module)) return false;
    name += strlen(module);
    for (; *words; words += strcspn(words, " "), words += *words == ' ')
        if (strcspn(words, " ") == strlen(name) && el_starts_with(words, name)) return true;
    return false;
}

static bool is_harmless(const char *name)
{
    static const char builtins[] =
        "set frozenset complex bytes bytearray range xrange slice int long "
        "float bool str unicode list tuple dict";
    static const char *const names[][2] = {
        {"torch._utils.", "_rebuild_tensor_v2 _rebuild_tensor_v3 _rebuild_qtensor "
                          "_rebuild_sparse_tensor _rebuild_nested_tensor _rebuild_parameter"},
        {"torch.", "Size device complex128 complex32 bits8 bits16 bits1x8 bits2x4 bits4x2 qint8 "
                   "qint32 quint8 quint4x2 quint2x4 per_tensor_affine per_tensor_symmetric "
                   "per_channel_affine per_channel_symmetric per_channel_affine_float_qparams"},
        {"torch.serialization.", "_get_layout"},
        {"collections.", "OrderedDict Counter defaultdict deque"},
        {"_codecs.", "encode"},
        {"builtins.", builtins},
        {"__builtin__.", builtins},
        {"numpy.", "ndarray dtype"},
        {"numpy.core.multiarray.", "_reconstruct scalar"},
        {"numpy._core.multiarray.", "_reconstruct scalar"},
        {"numpy._core.numeric.", "_frombuffer"},
    };
    for (size_t i = 0; i < EL_COUNT(names); i++)
        if (is_listed(name, names[i][0], names[i][1])) return true;
    return el_starts_with(name, "torch.") && el_torch_type_find(name + strlen("torch."));
}

static bool is_writable_name(el_py value)
{
    return value.kind == EL_PY_NAME && value.opcode && !strchr(value.text, '\n');
}

/* Lists a piece, and returns its record, or NULL after a failure. The hash keeps the name short,
 * and apart from those of other shards. */
static const el_tensor_info *add_piece(const writer *w, el_tensor_info piece,
                                       const el_placement *place)
{
    el_weights *weights = w->keeper->weights;
    char name[64];
    el_format(name, sizeof name, "piece/%s/%zu", el_hash(w->stored_as, strlen(w->stored_as)).text,
              w->keeper->pieces++);
    piece.name = name;
    piece.role = EL_ROLE_BLOB;
    if (el_weights_add(weights, &piece, name, place, w->err) != EL_OK) return NULL;
    return &weights->layout.tensors[weights->layout.count - 1];
}

/* That of a tensor which only PyTorch understands is copied as it is. */
static el_status write_storage(writer *w, el_py id)
{
    el_py type = el_py_at(id, EL_STORAGE_TYPE);
    el_py count = el_py_at(id, EL_STORAGE_COUNT);
    size_t element_bytes = el_torch_storage_element_bytes(el_py_short_name(type));
    el_region region;
    if (!is_writable_name(type) || !el_starts_with(type.text, "torch.") ||
        !el_ends_with(type.text, "Storage") || element_bytes == 0 || count.kind != EL_PY_INTEGER ||
        el_py_at(id, EL_STORAGE_SLICE).kind != EL_PY_NONE || w->keeper->file->big_endian ||
        !el_torch_find_storage(w->keeper->file, el_py_text(el_py_at(id, EL_STORAGE_KEY)),
                               &region) ||
        region.bytes / element_bytes != (uint64_t)count.integer)
        return give_up(w, "it has a storage that cannot be copied");
    el_tensor_info bytes = {.dtype = "U8", .dims = 1, .shape = {region.bytes}};
    el_placement place = el_placement_dense(&bytes, region);
    const el_tensor_info *piece = add_piece(w, bytes, &place);
    if (!piece) return w->err->status;
    el_emit_storage_piece(&w->draft, piece->name, type.text, count.integer);
    return EL_OK;
}

static el_status write_text(writer *w, el_py value)
{
    const uint8_t *bytes = (const uint8_t *)value.text;
    switch (value.opcode) {
    case OP_LONG1:
    case OP_LONG4: el_emit_long(w->out, bytes, value.length); break;
    case OP_SHORT_BINBYTES:
    case OP_BINBYTES:
    case OP_BINBYTES8: el_emit_bytes(w->out, bytes, value.length); break;
    case OP_BYTEARRAY8:
        el_emit_name(w->out, "__builtin__.bytearray");
        el_emit_op(w->out, OP_MARK);
        el_emit_bytes(w->out, bytes, value.length);
        el_emit_op(w->out, OP_TUPLE);
        el_emit_op(w->out, OP_REDUCE);
        break;
    case OP_STRING:
    case OP_UNICODE:
    case OP_PERSID: return give_up(w, "it is in pickle's protocol 0");
    default: el_emit_counted_text(w->out, value.text, value.length);
    }
    return EL_OK;
}

/* NOLINTBEGIN(misc-no-recursion): DEPTH_LIMIT bounds it */
static el_status write_value(writer *w, el_py value, size_t depth);

/* A mark, the items, and the instruction that takes them. */
static el_status write_items(writer *w, const el_py_node *node, uint8_t taker, size_t depth)
{
    if (node->count == 0 && taker != OP_TUPLE) return EL_OK;
    el_emit_op(w->out, OP_MARK);
    for (size_t i = 0; i < node->count && !*w->draft.obstacle; i++)
        EL_TRY(write_value(w, node->items[i], depth + 1));
    el_emit_op(w->out, taker);
    return EL_OK;
}

static el_status write_set(writer *w, const el_py_node *node, bool is_frozen, size_t depth)
{
    el_emit_name(w->out, is_frozen ? "__builtin__.frozenset" : "__builtin__.set");
    el_emit_op(w->out, OP_MARK);
    el_emit_op(w->out, OP_EMPTY_LIST);
    EL_TRY(write_items(w, node, OP_APPENDS, depth));
    el_emit_op(w->out, OP_TUPLE);
    el_emit_op(w->out, OP_REDUCE);
    return EL_OK;
}

static el_status write_sequence(writer *w, el_py value, size_t depth)
{
    switch (value.opcode) {
    case OP_BINPERSID: return write_storage(w, value);
    case OP_EMPTY_SET:
    case OP_FROZENSET: return write_set(w, value.node, value.opcode == OP_FROZENSET, depth);
    case OP_EMPTY_LIST:
    case OP_LIST:
        el_emit_op(w->out, OP_EMPTY_LIST);
        return write_items(w, value.node, OP_APPENDS, depth);
    default: return write_items(w, value.node, OP_TUPLE, depth);
    }
}

static el_status write_call(writer *w, el_py value, size_t depth)
{
    const el_py_node *node = value.node;
    const char *maker = el_py_text(node->maker);
    if (el_starts_with(maker, "torch.distributed."))
        return give_up(w, "it is one rank's shard, a %.80s", el_py_short_name(value));
    /* An instance of any class is harmless while it is made without arguments, and then filled. */
    bool is_blank = value.opcode == OP_NEWOBJ && el_py_count(node->arguments) == 0;
    if ((value.opcode != OP_REDUCE && value.opcode != OP_NEWOBJ) ||
        !is_writable_name(node->maker) || !(is_blank || is_harmless(maker)))
        return give_up(w, "it is made by calling %.80s", *maker ? maker : "an object");
    bool is_frozen = el_same(el_py_short_name(value), "frozenset");
    if (!is_blank && (is_frozen || el_same(el_py_short_name(value), "set")))
        return write_set(w, node, is_frozen, depth);
    el_emit_name(w->out, maker);
    EL_TRY(write_value(w, node->arguments, depth + 1));
    el_emit_op(w->out, value.opcode);
    EL_TRY(write_items(w, node, node->keyed ? OP_SETITEMS : OP_APPENDS, depth));
    if (node->state.kind == EL_PY_NONE) return EL_OK;
    EL_TRY(write_value(w, node->state, depth + 1));
    el_emit_op(w->out, OP_BUILD);
    return EL_OK;
}

static el_status write_object(writer *w, el_py value, size_t depth)
{
    el_torch_tensor tensor;
    if (!el_torch_is_tensor(value)) return write_call(w, value, depth);
    if (el_torch_describe(w->keeper->file, value, &tensor, w->err) != EL_OK)
        return give_up(w, "it has a tensor whose values cannot be found");
    if (*tensor.obstacle) return write_call(w, value, depth);
    const el_tensor_info *piece = add_piece(w, tensor.info, &tensor.place);
    if (!piece) return w->err->status;
    el_emit_piece(&w->draft, piece);
    return EL_OK;
}

static el_status write_value(writer *w, el_py value, size_t depth)
{
    if (*w->draft.obstacle) return EL_OK;
    if (w->out->failed) return el_fail_nomem(w->err, "reading an entry that is no tensor");
    if (depth > DEPTH_LIMIT)
        return give_up(w, "it holds itself, or is nested more than %d deep", DEPTH_LIMIT);
    if (w->keeper->bytes + w->out->count > TOTAL_LIMIT_BYTES)
        return give_up(w, "the entries that are no tensors exceed %d MiB", TOTAL_LIMIT_BYTES >> 20);
    switch (value.kind) {
    case EL_PY_NONE: el_emit_op(w->out, OP_NONE); break;
    case EL_PY_BOOL: el_emit_op(w->out, value.integer ? OP_NEWTRUE : OP_NEWFALSE); break;
    case EL_PY_INTEGER: el_emit_integer(w->out, value.integer); break;
    case EL_PY_REAL: el_emit_real(w->out, value.real); break;
    case EL_PY_TEXT:
    case EL_PY_LONG: return write_text(w, value);
    case EL_PY_NAME:
        if (!is_writable_name(value) || !is_harmless(value.text))
            return give_up(w, "it refers to %.80s", value.text);
        el_emit_name(w->out, value.text);
        break;
    case EL_PY_UNKNOWN: return give_up(w, "it holds a value that is too large");
    case EL_PY_LIST: return write_sequence(w, value, depth);
    case EL_PY_DICT:
        el_emit_op(w->out, OP_EMPTY_DICT);
        return write_items(w, value.node, OP_SETITEMS, depth);
    case EL_PY_OBJECT: return write_object(w, value, depth);
    }
    return EL_OK;
}
/* NOLINTEND(misc-no-recursion) */

el_status el_object_keep(el_object_keeper *keeper, el_py value, const char *name,
                         const char *stored_as, const char *obstacle, el_error *err)
{
    writer w = {.keeper = keeper, .stored_as = stored_as, .err = err};
    w.out = &w.draft.pickle;
    el_status status = write_value(&w, value, 0);
    keeper->bytes += w.out->count;
    if (*w.draft.obstacle && obstacle) el_copy(w.draft.obstacle, sizeof w.draft.obstacle, obstacle);
    return el_object_draft_close(&w.draft, status, keeper->weights, name, stored_as,
                                 obstacle ? obstacle : "it is no tensor", err);
}

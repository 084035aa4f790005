#include "storage/torch/emit.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "storage/torch/types.h"

void el_emit_op(el_buffer *out, uint8_t opcode)
{
    el_buffer_put(out, &opcode, 1);
}

void el_emit_counted_text(el_buffer *out, const char *text, size_t length)
{
    el_emit_op(out, OP_BINUNICODE);
    el_buffer_put_number(out, length, 4);
    el_buffer_put(out, text, length);
}

void el_emit_text(el_buffer *out, const char *text)
{
    el_emit_counted_text(out, text, strlen(text));
}

/* Before protocol 3, bytes travel as a text with one character for each. */
void el_emit_bytes(el_buffer *out, const uint8_t *bytes, size_t count)
{
    size_t length = count;
    for (size_t i = 0; i < count; i++)
        length += bytes[i] >> 7;
    el_emit_name(out, "_codecs.encode");
    el_emit_op(out, OP_MARK);
    el_emit_op(out, OP_BINUNICODE);
    el_buffer_put_number(out, length, 4);
    for (size_t i = 0; i < count; i++) {
        if (bytes[i] >= 0x80) el_buffer_put_number(out, 0xc0U | bytes[i] >> 6, 1);
        el_buffer_put_number(out, bytes[i] >= 0x80 ? bytes[i] & 0xbfU : bytes[i], 1);
    }
    el_emit_text(out, "latin1");
    el_emit_op(out, OP_TUPLE);
    el_emit_op(out, OP_REDUCE);
}

void el_emit_integer(el_buffer *out, int64_t value)
{
    bool small = value >= INT32_MIN && value <= INT32_MAX;
    el_emit_op(out, small ? OP_BININT : OP_LONG1);
    if (!small) el_buffer_put_number(out, sizeof value, 1);
    el_buffer_put_number(out, (uint64_t)value, small ? 4 : sizeof value);
}

void el_emit_long(el_buffer *out, const uint8_t *bytes, size_t count)
{
    el_emit_op(out, count <= UINT8_MAX ? OP_LONG1 : OP_LONG4);
    el_buffer_put_number(out, count, count <= UINT8_MAX ? 1 : 4);
    el_buffer_put(out, bytes, count);
}

void el_emit_real(el_buffer *out, double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    el_emit_op(out, OP_BINFLOAT);
    el_buffer_put_number(out, __builtin_bswap64(bits), sizeof bits);
}

void el_emit_integers(el_buffer *out, const uint64_t *numbers, size_t count)
{
    el_emit_op(out, OP_MARK);
    for (size_t i = 0; i < count; i++)
        el_emit_integer(out, (int64_t)numbers[i]);
    el_emit_op(out, OP_TUPLE);
}

void el_emit_name(el_buffer *out, const char *name)
{
    const char *dot = strrchr(name, '.');
    EL_ASSERT(dot);
    el_emit_op(out, OP_GLOBAL);
    el_buffer_put(out, name, (size_t)(dot - name));
    el_emit_op(out, '\n');
    el_buffer_put(out, dot + 1, strlen(dot + 1));
    el_emit_op(out, '\n');
}

void el_emit_ordered_dict(el_buffer *out)
{
    el_emit_name(out, "collections.OrderedDict");
    el_emit_op(out, OP_MARK);
    el_emit_op(out, OP_TUPLE);
    el_emit_op(out, OP_REDUCE);
}

/* Returns the offset of the key, which is left out if it is NULL. */
static size_t emit_storage(el_buffer *out, const char *type, const char *key, int64_t count)
{
    el_emit_op(out, OP_MARK);
    el_emit_text(out, "storage");
    el_emit_name(out, type);
    size_t offset = out->count;
    if (key) el_emit_text(out, key);
    el_emit_text(out, "cpu");
    el_emit_integer(out, count);
    el_emit_op(out, OP_TUPLE);
    el_emit_op(out, OP_BINPERSID);
    return offset;
}

static size_t emit_tensor(el_buffer *out, const el_tensor_info *tensor, const char *key)
{
    const el_torch_type *type = el_torch_type_find(tensor->dtype);
    EL_ASSERT(type);
    char name[64];
    el_format(name, sizeof name, "torch.%s", type->storage ? type->storage : type->name);
    el_emit_name(out, type->storage ? "torch._utils._rebuild_tensor_v2"
                                    : "torch._utils._rebuild_tensor_v3");
    el_emit_op(out, OP_MARK);
    size_t count = tensor->bytes / (type->storage ? el_dtype_bytes(tensor->dtype) : 1);
    size_t offset = emit_storage(out, type->storage ? name : "torch.storage.UntypedStorage", key,
                                 (int64_t)count);
    el_emit_integer(out, 0);
    el_emit_integers(out, tensor->shape, tensor->dims);
    el_placement dense = el_placement_dense(tensor, (el_region){0});
    el_emit_integers(out, dense.strides, tensor->dims);
    el_emit_op(out, OP_NEWFALSE); /* requires_grad */
    el_emit_ordered_dict(out);    /* hooks */
    if (!type->storage) el_emit_name(out, name);
    el_emit_op(out, OP_TUPLE);
    el_emit_op(out, OP_REDUCE);
    return offset;
}

void el_emit_tensor(el_buffer *out, const el_tensor_info *tensor, const char *key)
{
    (void)emit_tensor(out, tensor, key);
}

static void note_piece(el_object_draft *draft, size_t offset, const char *name)
{
    if (!draft->pieces) draft->pieces = json_array();
    draft->pickle.failed |=
        json_array_append_new(draft->pieces, json_pack("[Is]", (json_int_t)offset, name)) != 0;
}

void el_emit_piece(el_object_draft *draft, const el_tensor_info *piece)
{
    note_piece(draft, emit_tensor(&draft->pickle, piece, NULL), piece->name);
}

void el_emit_storage_piece(el_object_draft *draft, const char *piece, const char *type,
                           int64_t count)
{
    note_piece(draft, emit_storage(&draft->pickle, type, NULL, count), piece);
}

el_status el_object_draft_close(el_object_draft *draft, el_status status, el_weights *weights,
                                const char *name, const char *stored_as, const char *kind,
                                el_error *err)
{
    bool is_whole = status == EL_OK && !*draft->obstacle && !draft->pickle.failed;
    el_object *object = is_whole ? malloc(sizeof *object) : NULL;
    if (object) {
        *object = (el_object){.pickle = draft->pickle.bytes,
                              .pickle_bytes = draft->pickle.count,
                              .pieces = draft->pieces};
        el_copy(object->kind, sizeof object->kind, kind);
        return el_weights_add_object(weights, name, stored_as, object, err);
    }
    free(draft->pickle.bytes);
    json_decref(draft->pieces);
    EL_TRY(status);
    if (!*draft->obstacle) return el_fail_nomem(err, "reading an entry that is no tensor");
    return el_weights_add_unreadable(weights, name, stored_as, draft->obstacle, err);
}

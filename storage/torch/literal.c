#include "storage/torch/literal.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/text.h"
#include "storage/torch/opcodes.h"

static const el_py unknown = {.kind = EL_PY_UNKNOWN};

/* Keeps the beginning of a line that is too long. */
static el_status read_line(el_stream *stream, char out[EL_PY_TEXT_LIMIT], el_error *err)
{
    for (size_t length = 0;; length += length < EL_PY_TEXT_LIMIT - 1) {
        EL_TRY(el_stream_read(stream, &out[length], 1, err));
        if (out[length] != '\n') continue;
        out[length] = '\0';
        return EL_OK;
    }
}

/* Leaves *out as it is if the heap has no room. */
static el_status read_long_bytes(el_stream *stream, el_py_heap *heap, uint64_t length, el_py *out,
                                 el_error *err)
{
    if (length > heap->long_bytes_left) return el_stream_skip(stream, length, err);
    heap->long_bytes_left -= length;
    EL_TRY(el_py_make_text(heap, EL_PY_LONG, NULL, length, out, err));
    return el_stream_read(stream, (char *)out->text, length, err);
}

static el_status read_text(el_stream *stream, el_py_heap *heap, size_t length_bytes, el_py *out,
                           el_error *err)
{
    uint64_t length;
    char text[EL_PY_TEXT_LIMIT];
    EL_TRY(el_stream_number(stream, length_bytes, &length, err));
    *out = (el_py){.kind = EL_PY_UNKNOWN,
                   .length = length <= UINT32_MAX ? (uint32_t)length : 0,
                   .integer = (int64_t)stream->position};
    if (length > sizeof text) return read_long_bytes(stream, heap, length, out, err);
    EL_TRY(el_stream_read(stream, text, length, err));
    return el_py_make_text(heap, EL_PY_TEXT, text, length, out, err);
}

static el_status read_integer(el_stream *stream, uint64_t bytes, bool is_signed, el_py *out,
                              el_error *err)
{
    uint64_t bits;
    EL_TRY(el_stream_number(stream, bytes, &bits, err));
    if (is_signed && bytes > 0 && bytes < sizeof bits && bits >> (8 * bytes - 1))
        bits |= UINT64_MAX << 8 * bytes;
    *out = el_py_integer((int64_t)bits);
    return EL_OK;
}

static el_status read_long(el_stream *stream, el_py_heap *heap, size_t length_bytes, el_py *out,
                           el_error *err)
{
    uint64_t bytes;
    EL_TRY(el_stream_number(stream, length_bytes, &bytes, err));
    if (bytes > sizeof(int64_t)) return read_long_bytes(stream, heap, bytes, out, err);
    return read_integer(stream, bytes, true, out, err);
}

static el_status read_real(el_stream *stream, el_py *out, el_error *err)
{
    uint64_t bits;
    EL_TRY(el_stream_number(stream, sizeof bits, &bits, err));
    bits = __builtin_bswap64(bits);
    *out = (el_py){.kind = EL_PY_REAL};
    memcpy(&out->real, &bits, sizeof bits);
    return EL_OK;
}

/* Protocol 1 still spells booleans and large integers in decimal. */
static el_status read_decimal(el_stream *stream, el_py *out, el_error *err)
{
    char line[EL_PY_TEXT_LIMIT];
    EL_TRY(read_line(stream, line, err));
    line[strcspn(line, "L")] = '\0';
    *out = (el_py){.kind = el_same(line, "00") || el_same(line, "01") ? EL_PY_BOOL : EL_PY_INTEGER};
    if (!el_parse_integer(line, &out->integer)) *out = unknown;
    return EL_OK;
}

/* Escapes stay as they are: PyTorch cannot read its own files of protocol 0. */
static el_status read_plain(el_stream *stream, el_py_heap *heap, uint8_t opcode, el_py *out,
                            el_error *err)
{
    char line[EL_PY_TEXT_LIMIT];
    EL_TRY(read_line(stream, line, err));
    if (opcode != OP_FLOAT) return el_py_make_text(heap, EL_PY_TEXT, line, strlen(line), out, err);
    *out = (el_py){.kind = EL_PY_REAL};
    if (!el_parse_real(line, &out->real)) *out = unknown;
    return EL_OK;
}

el_status el_literal_name(el_py_heap *heap, const char *module, const char *name, el_py *out,
                          el_error *err)
{
    char text[EL_PY_TEXT_LIMIT];
    el_format(text, sizeof text, "%s.%s", module, name);
    return el_py_make_text(heap, EL_PY_NAME, text, strlen(text), out, err);
}

static el_status read_name(el_stream *stream, el_py_heap *heap, el_py *out, el_error *err)
{
    char module[EL_PY_TEXT_LIMIT];
    char name[EL_PY_TEXT_LIMIT];
    EL_TRY(read_line(stream, module, err));
    EL_TRY(read_line(stream, name, err));
    return el_literal_name(heap, module, name, out, err);
}

el_status el_literal_read(el_stream *stream, el_py_heap *heap, uint8_t opcode, el_py *out,
                          el_error *err)
{
    *out = unknown;
    switch (opcode) {
    case OP_NONE: *out = (el_py){0}; return EL_OK;
    case OP_NEWTRUE:
    case OP_NEWFALSE:
        *out = (el_py){.kind = EL_PY_BOOL, .integer = opcode == OP_NEWTRUE};
        return EL_OK;
    case OP_INT:
    case OP_LONG: return read_decimal(stream, out, err);
    case OP_BININT: return read_integer(stream, 4, true, out, err);
    case OP_BININT1: return read_integer(stream, 1, false, out, err);
    case OP_BININT2: return read_integer(stream, 2, false, out, err);
    case OP_LONG1: return read_long(stream, heap, 1, out, err);
    case OP_LONG4: return read_long(stream, heap, 4, out, err);
    case OP_BINFLOAT: return read_real(stream, out, err);
    case OP_FLOAT:
    case OP_STRING:
    case OP_UNICODE:
    case OP_PERSID: return read_plain(stream, heap, opcode, out, err);
    case OP_SHORT_BINSTRING:
    case OP_SHORT_BINBYTES:
    case OP_SHORT_BINUNICODE: return read_text(stream, heap, 1, out, err);
    case OP_BINSTRING:
    case OP_BINBYTES:
    case OP_BINUNICODE: return read_text(stream, heap, 4, out, err);
    case OP_BINBYTES8:
    case OP_BINUNICODE8:
    case OP_BYTEARRAY8: return read_text(stream, heap, 8, out, err);
    case OP_GLOBAL: return read_name(stream, heap, out, err);
    case OP_EXT1: return el_stream_skip(stream, 1, err);
    case OP_EXT2: return el_stream_skip(stream, 2, err);
    case OP_EXT4: return el_stream_skip(stream, 4, err);
    case OP_NEXT_BUFFER: return EL_OK;
    default:
        return el_fail(err, EL_DAMAGED,
                       "its pickle is damaged: 0x%02x before byte %" PRIu64 " is no instruction",
                       opcode, stream->position);
    }
}

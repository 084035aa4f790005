#include "storage/source/python_state.h"

#include <ctype.h>
#include <math.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/json.h"
#include "common/base/text.h"
#include "storage/torch/emit.h"

#define BLOB_START "{\"format\": "
#define MODEL_KEY "\"model\": "

enum { DEPTH_LIMIT = 64, LONG_LIMIT_BYTES = 255 };

/* The length of the string, word, number or sign that `text` starts with. */
static size_t token_length(const char *text, const char *end)
{
    const char *next = text + 1;
    if (*text == '"') {
        while (next < end && *next != '"')
            next += *next == '\\' && next + 1 < end ? 2 : 1;
        return (size_t)(next - text) + (next < end);
    }
    if (!isalnum((unsigned char)*text) && *text != '-') return 1;
    while (next < end && (isalnum((unsigned char)*next) || strchr("+-.", *next)))
        next++;
    return (size_t)(next - text);
}

/* Python's JSON has NaN, infinities and integers of any size, which jansson refuses. So every
 * number becomes ["literal", TEXT]. */
static void copy_token(el_buffer *out, const char *token, size_t length)
{
    bool is_number =
        isdigit((unsigned char)*token) || *token == '-' || *token == 'N' || *token == 'I';
    if (is_number) el_buffer_put(out, "[\"literal\",\"", strlen("[\"literal\",\""));
    el_buffer_put(out, token, length);
    if (is_number) el_buffer_put(out, "\"]", 2);
}

/* Only the value of "model" is parsed: the rest may be large, and is not ours to judge. */
static void extract_model(const char *next, const char *end, el_buffer *out)
{
    size_t start_length = strlen(BLOB_START);
    if ((size_t)(end - next) < start_length || memcmp(next, BLOB_START, start_length) != 0) return;
    size_t key_length = strlen(MODEL_KEY);
    bool inside = false;
    for (int depth = 0; next < end;) {
        if (depth == 1 && (size_t)(end - next) > key_length &&
            !memcmp(next, MODEL_KEY, key_length)) {
            inside = true;
            next += key_length;
        }
        size_t length = token_length(next, end);
        depth += (*next == '[' || *next == '{') - (*next == ']' || *next == '}');
        if (inside) copy_token(out, next, length);
        if (inside && depth <= 1) return;
        next += length;
    }
}

typedef struct {
    el_weights *weights;
    el_object_draft draft;
    el_buffer *out; /* the draft's */
} writer;

static void give_up(writer *w, const char *what)
{
    if (*w->draft.obstacle) return;
    el_format(w->draft.obstacle, sizeof w->draft.obstacle,
              "it holds %s, which only the script that saved it can restore", what);
}

static const char *text_of(const json_t *value)
{
    return json_is_string(value) ? json_string_value(value) : "";
}

static void write_long(writer *w, const char *text)
{
    uint8_t bytes[LONG_LIMIT_BYTES] = {0};
    bool negative = *text == '-';
    size_t count = sizeof bytes;
    if (strlen(text) > 2 * sizeof bytes) give_up(w, "a huge integer");
    for (const char *digit = text + negative; *digit; digit++) {
        int carry = negative ? '0' - *digit : *digit - '0';
        for (size_t i = 0; i < sizeof bytes; i++) {
            carry += 10 * bytes[i];
            bytes[i] = (uint8_t)(carry & 0xff);
            carry = (carry - bytes[i]) / 256;
        }
    }
    while (count > 1 && bytes[count - 1] == (bytes[count - 2] < 0x80 ? 0 : 0xff))
        count--;
    el_emit_long(w->out, bytes, count);
}

static void write_literal(writer *w, const char *text)
{
    int64_t integer;
    json_t *real = strpbrk(text, ".e") ? json_loads(text, JSON_DECODE_ANY, NULL) : NULL;
    if (el_parse_integer(text, &integer))
        el_emit_integer(w->out, integer);
    else if (real)
        el_emit_real(w->out, json_number_value(real));
    else if (el_same(text, "NaN"))
        el_emit_real(w->out, NAN);
    else if (el_ends_with(text, "Infinity"))
        el_emit_real(w->out, *text == '-' ? -INFINITY : INFINITY);
    else if (strspn(text, "-0123456789") == strlen(text))
        write_long(w, text);
    else
        give_up(w, "a number");
    json_decref(real);
}

static void write_bytes(writer *w, const char *hex)
{
    size_t count = strlen(hex) / 2;
    uint8_t *bytes = malloc(count + 1);
    w->out->failed |= !bytes;
    if (bytes && sodium_hex2bin(bytes, count, hex, strlen(hex), NULL, NULL, NULL) == 0)
        el_emit_bytes(w->out, bytes, count);
    else if (bytes)
        give_up(w, "bytes");
    free(bytes);
}

/* The package stores it as part of the optimizer. NULL if it is missing. */
static const el_tensor_info *claim_piece(writer *w, const json_t *name)
{
    el_layout *layout = &w->weights->layout;
    const el_tensor_info *piece = el_layout_find(layout, text_of(name));
    if (!piece || piece->role != EL_ROLE_OPTIMIZER) {
        give_up(w, "a tensor");
        return NULL;
    }
    layout->tensors[piece - layout->tensors].role = EL_ROLE_BLOB;
    return piece;
}

static void start_call(el_buffer *out, const char *name)
{
    el_emit_name(out, name);
    el_emit_op(out, OP_MARK);
}

static void end_call(el_buffer *out, uint8_t opcode)
{
    el_emit_op(out, OP_TUPLE);
    el_emit_op(out, opcode);
}

static void write_numpy_type(el_buffer *out, const char *dtype)
{
    size_t bytes = el_dtype_bytes(dtype);
    char code[8];
    el_format(code, sizeof code, "%c%zu", tolower(*dtype), bytes);
    start_call(out, "numpy.dtype");
    el_emit_text(out, code);
    el_emit_op(out, OP_NEWFALSE);
    el_emit_op(out, OP_NEWTRUE);
    end_call(out, OP_REDUCE);
    /* Its state: a version, the byte order, no fields, no size or alignment of its own, no flags.
     */
    el_emit_op(out, OP_MARK);
    el_emit_integer(out, 3);
    el_emit_text(out, bytes == 1 ? "|" : "<");
    el_buffer_put(out, (const uint8_t[]){OP_NONE, OP_NONE, OP_NONE}, 3);
    el_emit_integer(out, -1);
    el_emit_integer(out, -1);
    el_emit_integer(out, 0);
    end_call(out, OP_BUILD);
}

/* As NumPy pickles its arrays and scalars. */
static void write_numpy(writer *w, const json_t *name, bool is_array)
{
    el_buffer *out = w->out;
    const el_tensor_info *piece = claim_piece(w, name);
    if (!piece) return;
    if (is_array) {
        start_call(out, "numpy._core.multiarray._reconstruct");
        el_emit_name(out, "numpy.ndarray");
        el_emit_integers(out, &(uint64_t){0}, 1);
        el_emit_bytes(out, (const uint8_t *)"b", 1);
        end_call(out, OP_REDUCE);
        el_emit_op(out, OP_MARK);
        el_emit_integer(out, 1); /* the version of the state */
        el_emit_integers(out, piece->shape, piece->dims);
    } else {
        start_call(out, "numpy._core.multiarray.scalar");
    }
    write_numpy_type(out, piece->dtype);
    if (is_array) el_emit_op(out, OP_NEWFALSE); /* it is not in Fortran's order */
    if (piece->bytes > INT32_MAX) {
        give_up(w, "an array of over 2 GiB");
        return;
    }
    const el_origin *origin = &w->weights->origins[piece - w->weights->layout.tensors];
    el_emit_bytes(out, w->weights->checkpoint.bytes + origin->place.storage.start, piece->bytes);
    end_call(out, is_array ? OP_BUILD : OP_REDUCE);
}

/* NOLINTBEGIN(misc-no-recursion): DEPTH_LIMIT bounds it */
static void write_value(writer *w, const json_t *value, size_t depth);

/* A mark, the items or pairs, and the instruction that takes them. */
static void write_items(writer *w, const json_t *items, uint8_t taker, size_t depth)
{
    if (json_array_size(items) == 0 && taker != OP_TUPLE) return;
    el_emit_op(w->out, OP_MARK);
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        write_value(w, taker == OP_SETITEMS ? json_array_get(item, 0) : item, depth + 1);
        if (taker == OP_SETITEMS) write_value(w, json_array_get(item, 1), depth + 1);
    }
    el_emit_op(w->out, taker);
}

static void write_deque(writer *w, const json_t *content, size_t depth)
{
    start_call(w->out, "collections.deque");
    if (!json_is_null(json_array_get(content, 1))) {
        write_items(w, NULL, OP_TUPLE, depth);
        write_value(w, json_array_get(content, 1), depth + 1);
    }
    end_call(w->out, OP_REDUCE);
    write_items(w, json_array_get(content, 0), OP_APPENDS, depth);
}

/* False if `kind` is no plain container. */
static bool write_container(writer *w, const char *kind, const json_t *items, size_t depth)
{
    static const struct {
        const char *kind;
        const char *maker; /* which is called with the container */
        uint8_t empty, taker;
    } containers[] = {
        {"dict", NULL, OP_EMPTY_DICT, OP_SETITEMS},
        {"list", NULL, OP_EMPTY_LIST, OP_APPENDS},
        {"tuple", NULL, 0, OP_TUPLE},
        {"counter", "collections.Counter", OP_EMPTY_DICT, OP_SETITEMS},
        {"set", "__builtin__.set", OP_EMPTY_LIST, OP_APPENDS},
        {"size", "torch.Size", 0, OP_TUPLE},
    };
    for (size_t i = 0; i < EL_COUNT(containers); i++) {
        if (!el_same(kind, containers[i].kind)) continue;
        if (containers[i].maker) start_call(w->out, containers[i].maker);
        if (containers[i].empty) el_emit_op(w->out, containers[i].empty);
        write_items(w, items, containers[i].taker, depth);
        if (containers[i].maker) end_call(w->out, OP_REDUCE);
        return true;
    }
    return false;
}

static void write_tagged(writer *w, const char *kind, const json_t *content, size_t depth)
{
    if (el_same(kind, "literal")) {
        write_literal(w, text_of(content));
    } else if (el_same(kind, "bytes")) {
        write_bytes(w, text_of(content));
    } else if (el_same(kind, "tensor")) {
        const el_tensor_info *piece = claim_piece(w, json_array_get(content, 0));
        if (piece) el_emit_piece(&w->draft, piece);
    } else if (el_same(kind, "array") || el_same(kind, "number")) {
        write_numpy(w, content, el_same(kind, "array"));
    } else if (el_same(kind, "ordered")) {
        el_emit_ordered_dict(w->out);
        write_items(w, content, OP_SETITEMS, depth);
    } else if (el_same(kind, "deque")) {
        write_deque(w, content, depth);
    } else if (!write_container(w, kind, content, depth)) {
        give_up(w, el_same(kind, "enum")   ? "a member of an enum"
                   : el_same(kind, "code") ? "a function, a class, a dtype or a device"
                                           : "a value of an unknown kind");
    }
}

static void write_value(writer *w, const json_t *value, size_t depth)
{
    if (depth > DEPTH_LIMIT)
        give_up(w, "values that are nested too deep");
    else if (json_is_string(value))
        el_emit_counted_text(w->out, json_string_value(value), json_string_length(value));
    else if (json_is_boolean(value))
        el_emit_op(w->out, json_is_true(value) ? OP_NEWTRUE : OP_NEWFALSE);
    else if (json_is_null(value))
        el_emit_op(w->out, OP_NONE);
    else
        write_tagged(w, text_of(json_array_get(value, 0)), json_array_get(value, 1), depth);
}
/* NOLINTEND(misc-no-recursion) */

static el_status add_entries(el_weights *weights, const json_t *pairs, el_error *err)
{
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        const char *name = text_of(json_array_get(json_array_get(pairs, i), 0));
        writer w = {.weights = weights};
        w.out = &w.draft.pickle;
        write_value(&w, json_array_get(json_array_get(pairs, i), 1), 0);
        EL_TRY(el_object_draft_close(&w.draft, EL_OK, weights, name, name, "it is no tensor", err));
    }
    return EL_OK;
}

/* A C program's blob may be JSON too, and have a "model" of another form. */
static bool has_start(const el_buffer *text, const char *start)
{
    return text->count >= strlen(start) && memcmp(text->bytes, start, strlen(start)) == 0;
}

bool el_python_state_has_entries(const el_layout *layout, const uint8_t *bytes)
{
    bool found = false;
    for (size_t i = 0; !found && i < layout->count; i++) {
        const el_tensor_info *blob = &layout->tensors[i];
        if (blob->role != EL_ROLE_BLOB) continue;
        const char *start = (const char *)bytes + blob->offset;
        el_buffer text = {0};
        extract_model(start, start + blob->bytes, &text);
        found = text.failed || has_start(&text, "[\"dict\", [[");
        free(text.bytes);
    }
    return found;
}

el_status el_python_state_add(el_weights *weights, const char *blob, size_t bytes, el_error *err)
{
    el_buffer text = {0};
    extract_model(blob, blob + bytes, &text);
    bool is_packed = has_start(&text, "[\"dict\"");
    json_error_t problem;
    json_t *model = is_packed && !text.failed
                        ? json_loadb((const char *)text.bytes, text.count, JSON_ALLOW_NUL, &problem)
                        : NULL;
    free(text.bytes);
    if (text.failed) return el_fail_nomem(err, "reading the model's extra state");
    if (!is_packed) return EL_OK;
    if (!model)
        return el_weights_add_unreadable(weights, "_extra_state", "_extra_state", problem.text,
                                         err);
    el_status status = add_entries(weights, json_array_get(model, 1), err);
    json_decref(model);
    return status;
}

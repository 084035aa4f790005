#include "storage/torch/pickle.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/text.h"
#include "storage/torch/literal.h"
#include "storage/torch/opcodes.h"

enum { STACK_LIMIT = 1 << 19, MEMO_GAP_LIMIT = 1 << 16, PROTOCOL_LIMIT = 5 };

typedef struct {
    el_stream *stream;
    el_py_heap *heap;
    el_pickle_resolver *resolve;
    void *user;
    el_error *err;
    el_py_node *stack;
    el_py_node *marks; /* heights of the stack */
    el_py_node *memo;
    uint8_t opcode; /* the one that is being executed */
} machine;

static el_status damaged(const machine *m, const char *cause)
{
    return el_fail(m->err, EL_DAMAGED, "its pickle is damaged: %s before byte %" PRIu64, cause,
                   m->stream->position);
}

static el_status push_on(const machine *m, el_py_node *stack, el_py value)
{
    if (stack->count == STACK_LIMIT)
        return el_fail(m->err, EL_DAMAGED,
                       "its Python objects are nested too deep: more than %d are open at once",
                       STACK_LIMIT);
    return el_py_append(m->heap, stack, &value, 1, m->err);
}

static el_status push(const machine *m, el_py value)
{
    return push_on(m, m->stack, value);
}

/* For a value that the current instruction has made. */
static el_status push_new(const machine *m, el_py value)
{
    value.opcode = m->opcode;
    return push(m, value);
}

/* The height below which only an instruction that takes the last mark may reach. */
static size_t floor_of(const machine *m)
{
    return m->marks->count ? (size_t)m->marks->items[m->marks->count - 1].integer : 0;
}

/* Values that have been taken off the stack; valid until the next push. */
typedef struct {
    el_py *items;
    size_t count;
} taken;

static el_status take(const machine *m, size_t count, taken *out)
{
    if (m->stack->count - floor_of(m) < count) return damaged(m, "a value is missing");
    m->stack->count -= (uint32_t)count;
    *out = (taken){count ? m->stack->items + m->stack->count : NULL, count};
    return EL_OK;
}

static el_status take_to_mark(const machine *m, taken *out)
{
    if (m->marks->count == 0) return damaged(m, "a mark is missing");
    EL_TRY(take(m, m->stack->count - floor_of(m), out));
    m->marks->count--;
    return EL_OK;
}

static el_status peek(const machine *m, el_py *out)
{
    if (m->stack->count == floor_of(m)) return damaged(m, "a value is missing");
    *out = m->stack->items[m->stack->count - 1];
    return EL_OK;
}

enum { TO_MARK = -1 };

static el_status take_some(const machine *m, int count, taken *out)
{
    return count == TO_MARK ? take_to_mark(m, out) : take(m, (size_t)count, out);
}

static el_status collect(const machine *m, el_py_kind kind, int count)
{
    taken values;
    el_py made;
    EL_TRY(take_some(m, count, &values));
    if (kind == EL_PY_DICT && values.count % 2) return damaged(m, "a key has no value");
    EL_TRY(el_py_make(m->heap, kind, values.items, values.count, &made, m->err));
    return push_new(m, made);
}

static el_status extend(const machine *m, bool keyed, int count)
{
    taken values;
    el_py target;
    EL_TRY(take_some(m, count, &values));
    EL_TRY(peek(m, &target));
    if (keyed && values.count % 2) return damaged(m, "a key has no value");
    if (!el_py_has_node(target)) return damaged(m, "items have no container");
    el_py_node *node = target.node;
    if (target.kind == EL_PY_OBJECT && node->count == 0) node->keyed = keyed;
    if (node->keyed != keyed) return EL_OK; /* a class that is both a list and a dict */
    return el_py_append(m->heap, node, values.items, values.count, m->err);
}

static el_status copy_items(const machine *m, el_py_node *to, el_py from)
{
    if (!el_py_has_node(from)) return EL_OK;
    to->keyed = from.node->keyed;
    return el_py_append(m->heap, to, from.node->items, from.node->count, m->err);
}

static el_status copy_pairs(const machine *m, el_py_node *to, el_py pairs)
{
    to->keyed = true;
    for (size_t i = 0; i < el_py_count(pairs); i++) {
        el_py pair = el_py_at(pairs, i);
        EL_TRY(
            el_py_append(m->heap, to, (el_py[]){el_py_at(pair, 0), el_py_at(pair, 1)}, 2, m->err));
    }
    return EL_OK;
}

/* Older protocols and Python 2 pass a container's items as arguments. */
static el_status normalise(const machine *m, el_py object)
{
    el_py_node *node = object.node;
    const char *name = el_py_short_name(object);
    el_py first = el_py_at(node->arguments, 0);
    if (el_same(name, "_reconstructor")) {
        node->maker = first;
        return copy_items(m, node, el_py_at(node->arguments, 2));
    }
    if (el_same(name, "OrderedDict") && first.kind == EL_PY_LIST) return copy_pairs(m, node, first);
    if (el_same(name, "set") || el_same(name, "frozenset")) return copy_items(m, node, first);
    return EL_OK;
}

static el_status push_object(const machine *m, el_py maker, el_py arguments)
{
    el_py object;
    EL_TRY(el_py_make_object(m->heap, maker, arguments, &object, m->err));
    EL_TRY(normalise(m, object));
    return push_new(m, object);
}

/* A maker, its arguments, and perhaps keyword arguments. */
static el_status call(const machine *m, size_t count)
{
    taken values;
    EL_TRY(take(m, count, &values));
    return push_object(m, values.items[0], values.items[1]);
}

/* An instance of one of Python 2's old classes. */
static el_status instantiate(const machine *m, uint8_t opcode)
{
    taken values;
    el_py maker;
    el_py arguments;
    EL_TRY(take_to_mark(m, &values));
    if (opcode == OP_INST) {
        EL_TRY(el_literal_read(m->stream, m->heap, OP_GLOBAL, &maker, m->err));
    } else {
        if (values.count-- == 0) return damaged(m, "a class is missing");
        maker = *values.items++;
    }
    EL_TRY(el_py_make(m->heap, EL_PY_LIST, values.items, values.count, &arguments, m->err));
    return push_object(m, maker, arguments);
}

static el_status build(const machine *m)
{
    taken state;
    el_py target;
    EL_TRY(take(m, 1, &state));
    EL_TRY(peek(m, &target));
    if (target.kind == EL_PY_OBJECT) target.node->state = state.items[0];
    return EL_OK;
}

static el_status push_name(const machine *m)
{
    taken parts;
    el_py name;
    EL_TRY(take(m, 2, &parts));
    EL_TRY(el_literal_name(m->heap, el_py_text(parts.items[0]), el_py_text(parts.items[1]), &name,
                           m->err));
    /* The name of a nested class does not tell where its module's ends, so it cannot be written. */
    return strchr(el_py_text(parts.items[1]), '.') ? push(m, name) : push_new(m, name);
}

static el_status resolve_id(const machine *m)
{
    taken id;
    EL_TRY(take(m, 1, &id));
    el_py value = id.items[0];
    if (m->resolve) EL_TRY(m->resolve(m->user, &value, m->err));
    return value.kind == EL_PY_NAME ? push(m, value) : push_new(m, value);
}

/* With no `bytes`, the index is in decimal. */
static el_status read_index(const machine *m, size_t bytes, uint64_t *out)
{
    if (bytes > 0) return el_stream_number(m->stream, bytes, out, m->err);
    el_py number;
    EL_TRY(el_literal_read(m->stream, m->heap, OP_INT, &number, m->err));
    *out = number.kind == EL_PY_INTEGER ? (uint64_t)number.integer : UINT64_MAX;
    return EL_OK;
}

static el_status remember_as(const machine *m, uint64_t index)
{
    el_py value;
    EL_TRY(peek(m, &value));
    if (index > (uint64_t)m->memo->count + MEMO_GAP_LIMIT)
        return damaged(m, "an object has a huge number");
    while (m->memo->count <= index)
        EL_TRY(el_py_append(m->heap, m->memo, &(el_py){.kind = EL_PY_UNKNOWN}, 1, m->err));
    m->memo->items[index] = value;
    return EL_OK;
}

static el_status remember(const machine *m, size_t index_bytes)
{
    uint64_t index;
    EL_TRY(read_index(m, index_bytes, &index));
    return remember_as(m, index);
}

static el_status recall(const machine *m, size_t index_bytes)
{
    uint64_t index;
    EL_TRY(read_index(m, index_bytes, &index));
    if (index >= m->memo->count) return damaged(m, "a reference leads nowhere");
    return push(m, m->memo->items[index]);
}

static el_status check_protocol(const machine *m)
{
    uint64_t protocol;
    EL_TRY(el_stream_number(m->stream, 1, &protocol, m->err));
    if (protocol <= PROTOCOL_LIMIT) return EL_OK;
    return el_fail(m->err, EL_DAMAGED, "it has pickle protocol %" PRIu64 ", and we read up to %d",
                   protocol, PROTOCOL_LIMIT);
}

static el_status execute(const machine *m)
{
    const uint8_t opcode = m->opcode;
    taken dropped;
    el_py value;
    switch (opcode) {
    case OP_PROTO: return check_protocol(m);
    case OP_FRAME: return el_stream_skip(m->stream, sizeof(uint64_t), m->err);
    case OP_READONLY_BUFFER: return EL_OK;
    case OP_MARK: return push_on(m, m->marks, el_py_integer(m->stack->count));
    case OP_POP: return take_some(m, m->stack->count == floor_of(m) ? TO_MARK : 1, &dropped);
    case OP_POP_MARK: return take_to_mark(m, &dropped);
    case OP_DUP: EL_TRY(peek(m, &value)); return push(m, value);
    case OP_EMPTY_LIST:
    case OP_EMPTY_TUPLE:
    case OP_EMPTY_SET: return collect(m, EL_PY_LIST, 0);
    case OP_TUPLE1:
    case OP_TUPLE2:
    case OP_TUPLE3: return collect(m, EL_PY_LIST, opcode - OP_TUPLE1 + 1);
    case OP_LIST:
    case OP_TUPLE:
    case OP_FROZENSET: return collect(m, EL_PY_LIST, TO_MARK);
    case OP_EMPTY_DICT: return collect(m, EL_PY_DICT, 0);
    case OP_DICT: return collect(m, EL_PY_DICT, TO_MARK);
    case OP_APPEND: return extend(m, false, 1);
    case OP_APPENDS:
    case OP_ADDITEMS: return extend(m, false, TO_MARK);
    case OP_SETITEM: return extend(m, true, 2);
    case OP_SETITEMS: return extend(m, true, TO_MARK);
    case OP_REDUCE:
    case OP_NEWOBJ: return call(m, 2);
    case OP_NEWOBJ_EX: return call(m, 3);
    case OP_INST:
    case OP_OBJ: return instantiate(m, opcode);
    case OP_BUILD: return build(m);
    case OP_STACK_GLOBAL: return push_name(m);
    case OP_BINPERSID: return resolve_id(m);
    case OP_MEMOIZE: return remember_as(m, m->memo->count);
    case OP_PUT: return remember(m, 0);
    case OP_BINPUT: return remember(m, 1);
    case OP_LONG_BINPUT: return remember(m, 4);
    case OP_GET: return recall(m, 0);
    case OP_BINGET: return recall(m, 1);
    case OP_LONG_BINGET: return recall(m, 4);
    default:
        EL_TRY(el_literal_read(m->stream, m->heap, opcode, &value, m->err));
        return push_new(m, value);
    }
}

el_status el_pickle_read(el_stream *stream, el_py_heap *heap, el_pickle_resolver *resolve,
                         void *user, el_py *out, el_error *err)
{
    el_py lists[3];
    for (size_t i = 0; i < EL_COUNT(lists); i++)
        EL_TRY(el_py_make(heap, EL_PY_LIST, NULL, 0, &lists[i], err));
    machine m = {stream, heap, resolve, user, err, lists[0].node, lists[1].node, lists[2].node, 0};
    for (;;) {
        EL_TRY(el_stream_read(stream, &m.opcode, 1, err));
        if (m.opcode == OP_STOP) return peek(&m, out);
        EL_TRY(execute(&m));
    }
}

/* Python's values as inert data. An object is only a record of how Python would have made it.
 * Values may share nodes and form cycles, and all live until their heap is released. */
#ifndef EL_TORCH_VALUE_H
#define EL_TORCH_VALUE_H

#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"

enum { EL_PY_TEXT_LIMIT = 1024 };

typedef enum __attribute__((packed)) {
    EL_PY_NONE,
    EL_PY_BOOL,
    EL_PY_INTEGER,
    EL_PY_REAL,
    EL_PY_TEXT,    /* str or bytes */
    EL_PY_NAME,    /* of a class or a function, as "module.name" */
    EL_PY_LONG,    /* a text over the limit, or an integer over 64 bits: `length` bytes at `text` */
    EL_PY_UNKNOWN, /* too large to keep; if a text, it has `length` bytes at offset `integer` */
    /* These have a node. */
    EL_PY_LIST, /* or a tuple, or a set */
    EL_PY_DICT,
    EL_PY_OBJECT,
} el_py_kind;

typedef struct el_py_node el_py_node;

/* Zero is None. */
typedef struct {
    el_py_kind kind;
    uint8_t opcode;  /* the instruction that made it, which tells a tuple from a list; or 0 */
    uint32_t length; /* of a text, which may hold NULs and is followed by one */
    union {
        int64_t integer;
        double real;
        const char *text;
        el_py_node *node;
    };
} el_py;

struct el_py_node {
    el_py *items; /* if `keyed`, keys and values in turn */
    uint32_t count, capacity;
    uint32_t depth;
    bool keyed;
    bool seen, entered; /* for whoever walks the values */
    /* Answers that are kept, as a small file can share one node a million times. */
    bool examined, has_modules, counted;
    uint32_t tensors;
    el_py maker, arguments, state; /* of an object */
};

/* Zero is an empty one. It refuses to hold more than 256 MiB. */
typedef struct {
    struct el_py_block *blocks;
    size_t bytes;
    size_t long_bytes_left; /* for values of the kind EL_PY_LONG; beyond it they are unknown */
} el_py_heap;

void el_py_heap_deinit(el_py_heap *heap);

el_py el_py_integer(int64_t value);
/* With a NULL `text`, the caller fills it in. */
el_status el_py_make_text(el_py_heap *heap, el_py_kind kind, const char *text, size_t length,
                          el_py *out, el_error *err);
/* A list, a dict or an object with these items. */
el_status el_py_make(el_py_heap *heap, el_py_kind kind, const el_py *items, size_t count,
                     el_py *out, el_error *err);
el_status el_py_make_object(el_py_heap *heap, el_py maker, el_py arguments, el_py *out,
                            el_error *err);
/* `items` must not be the node's own. */
el_status el_py_append(el_py_heap *heap, el_py_node *node, const el_py *items, size_t count,
                       el_error *err);

/* All of these accept any value, and give None, "", 0 or false for one of the wrong kind. */
bool el_py_has_node(el_py value);
bool el_py_is_keyed(el_py value);
const char *el_py_text(el_py value);
/* The part after the last dot of a name, or of the name of an object's maker. */
const char *el_py_short_name(el_py value);
/* Also of NumPy's scalars. */
bool el_py_number(el_py value, double *out);
/* How many items or pairs; the value at an index; its key, or in a list that index. */
size_t el_py_count(el_py value);
el_py el_py_at(el_py value, size_t index);
el_py el_py_key(el_py value, size_t index);
el_py el_py_get(el_py value, const char *key);
/* What holds an object's attributes or items. Any other value is its own contents. */
el_py el_py_contents(el_py value);

#endif

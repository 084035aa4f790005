/* Named tensors, laid end to end in one run of bytes. Shards and transfers between peers are both
 * ranges of those bytes, which is why a checkpoint loads at any world size. */
#ifndef EL_STORAGE_LAYOUT_H
#define EL_STORAGE_LAYOUT_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"
#include "storage/hash.h"

enum { EL_MAX_DIMS = 8, EL_TENSOR_NAME_LIMIT = 400, EL_TENSOR_ALIGNMENT = 64 };

typedef enum { EL_ROLE_MODEL, EL_ROLE_OPTIMIZER, EL_ROLE_BLOB } el_role;

/* Two of the types that only other people's files have. PyTorch counts 4-bit floats in pairs, and
 * so do we. An object is no tensor at all, and has no bytes. */
#define EL_DTYPE_F4_PAIR "F4x2"
#define EL_DTYPE_OBJECT "object"

const char *el_role_name(el_role role);
/* The bytes of one element; 0 for an unknown type. */
size_t el_dtype_bytes(const char *dtype);

typedef struct {
    const char *name;
    const char *dtype; /* as safetensors spells it */
    el_role role;
    size_t dims;
    uint64_t shape[EL_MAX_DIMS];
    size_t offset; /* a multiple of EL_TENSOR_ALIGNMENT; the bytes in gaps mean nothing */
    size_t bytes;
} el_tensor_info;

/* Zero is an empty layout. It owns its strings. */
typedef struct {
    el_tensor_info *tensors;
    size_t count;
    size_t capacity;
    size_t total_bytes;
    bool is_foreign; /* it takes element types that a checkpoint cannot hold */
    json_t *names;   /* private: the tensors' indices */
} el_layout;

void el_layout_deinit(el_layout *layout);
/* Appends a copy of `tensor`, working out its offset and bytes. EL_INVALID for a name that is
 * empty, too long, not UTF-8 or taken, an unknown type, or a size that overflows. */
el_status el_layout_add(el_layout *layout, const el_tensor_info *tensor, el_error *err);

/* NULL if there is no such tensor. */
const el_tensor_info *el_layout_find(const el_layout *layout, const char *name);
bool el_same_shape(const el_tensor_info *a, const el_tensor_info *b);

typedef struct {
    char text[EL_MAX_DIMS * 24];
} el_form;

/* As in "[10, 300]". */
el_form el_show_shape(const el_tensor_info *tensor);
/* As in "F32 [10, 300]"; "missing" for NULL. */
el_form el_show_form(const el_tensor_info *tensor);

/* Sets the dimensions and extents; false unless `shape` is a short enough array of sizes. */
bool el_shape_from_json(const json_t *shape, el_tensor_info *tensor);
/* An array of the extents; NULL if out of memory. */
json_t *el_shape_to_json(const el_tensor_info *tensor);
/* An array of {name, role, dtype, shape}; NULL if out of memory. */
json_t *el_layout_to_json(const el_layout *layout);
/* The reverse, trusting nothing. */
el_status el_layout_from_json(const json_t *tensors, el_layout *out, el_error *err);

/* The bytes [*begin, *end) that are shard `index` of `count`. */
void el_layout_share(const el_layout *layout, size_t index, size_t count, size_t *begin,
                     size_t *end);

/* The index of the first tensor that ends after byte `offset`; `count` if none does. */
size_t el_layout_seek(const el_layout *layout, size_t offset);
/* How many of the bytes [begin, end) belong to tensors, and not to gaps. */
size_t el_layout_payload_bytes(const el_layout *layout, size_t begin, size_t end);

/* A layout's bytes, which need not lie in one place. */
typedef struct {
    /* Copies the bytes [begin, end) to `out`. */
    el_status (*read)(void *user, size_t begin, size_t end, uint8_t *out, el_error *err);
    void *user;
} el_byte_source;

/* For a whole state in host memory, which it borrows. */
el_byte_source el_bytes_in_memory(const uint8_t *state);

/* Hashes the names, types, shapes and values of the model's tensors. */
el_status el_layout_digest(const el_layout *layout, el_byte_source source, el_digest *out,
                           el_error *err);

/* A whole state in host memory. Zero is an empty one. */
typedef struct {
    el_layout layout;
    json_t *run;    /* the trainer's position and settings; docs/checkpoints.md lists the keys */
    uint8_t *bytes; /* layout.total_bytes, from el_allocate_aligned */
} el_snapshot;

void el_snapshot_deinit(el_snapshot *snapshot);

#endif

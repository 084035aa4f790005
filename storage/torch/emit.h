/* Writes pickle instructions, for the values that a state dict holds. */
#ifndef EL_TORCH_EMIT_H
#define EL_TORCH_EMIT_H

#include "storage/torch/buffer.h"
#include "storage/torch/opcodes.h"
#include "storage/weights/weights.h"

/* The default torch.load knows few instructions beyond this protocol. */
enum { EL_EMIT_PROTOCOL = 2 };

void el_emit_op(el_buffer *out, uint8_t opcode);
void el_emit_text(el_buffer *out, const char *text);
void el_emit_counted_text(el_buffer *out, const char *text, size_t length);
void el_emit_bytes(el_buffer *out, const uint8_t *bytes, size_t count);
void el_emit_integer(el_buffer *out, int64_t value);
/* Of any size: in two's complement, little-endian. */
void el_emit_long(el_buffer *out, const uint8_t *bytes, size_t count);
void el_emit_real(el_buffer *out, double value);
void el_emit_integers(el_buffer *out, const uint64_t *numbers, size_t count);
/* A class or a function, as "module.name". */
void el_emit_name(el_buffer *out, const char *name);
/* An empty one. */
void el_emit_ordered_dict(el_buffer *out);
/* A dense tensor, with a storage of its own under `key`. */
void el_emit_tensor(el_buffer *out, const el_tensor_info *tensor, const char *key);

/* An object that is being written. Zero is an empty one. Equal values give equal instructions,
 * whatever they were read from, so that objects can be compared. */
typedef struct {
    el_buffer pickle;
    json_t *pieces;
    char obstacle[128]; /* once this says why it cannot be read, the rest is dropped */
} el_object_draft;

/* The piece of that name, as a dense tensor. */
void el_emit_piece(el_object_draft *draft, const el_tensor_info *piece);
/* The piece of that name, as the bare storage of a class such as "torch.QInt8Storage". */
void el_emit_storage_piece(el_object_draft *draft, const char *piece, const char *type,
                           int64_t count);
/* Adds the object to the weights if `status` is EL_OK, and releases the draft. Returns the outcome.
 */
el_status el_object_draft_close(el_object_draft *draft, el_status status, el_weights *weights,
                                const char *name, const char *stored_as, const char *kind,
                                el_error *err);

#endif

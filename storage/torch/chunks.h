/* The values of a torch.distributed.checkpoint. Each rank's file is a row of torch.save archives,
 * and each of those holds a Python value, or one chunk of a tensor: a box within it. */
#ifndef EL_TORCH_CHUNKS_H
#define EL_TORCH_CHUNKS_H

#include "common/base/files.h"
#include "storage/layout.h"
#include "storage/torch/file.h"

enum { EL_CHUNK_LIMIT = 1 << 18 };

typedef struct {
    const char *file; /* within the folder */
    el_region archive;
} el_item_place;

typedef struct {
    el_item_place place;
    uint64_t offsets[EL_MAX_DIMS];
    uint64_t sizes[EL_MAX_DIMS];
} el_chunk;

typedef struct el_chunks el_chunks;

/* Its regions are the tensors, numbered from 0 as they were added. Its `user` is an el_chunks. */
extern const el_assembler el_chunks_assembler;

/* NULL if out of memory. The assembler destroys it. */
el_chunks *el_chunks_create(const char *folder);
/* Of the files that have been named so far. */
uint64_t el_chunks_file_bytes(const el_chunks *chunks);

/* Adds a chunk of the next tensor. EL_DAMAGED if its file is missing or too short. */
el_status el_chunks_add(el_chunks *chunks, const el_chunk *chunk, el_error *err);
/* Ends that tensor, and gives its region. EL_DAMAGED unless its chunks lie within it and add up to
 * it; reading it also finds those that overlap. */
el_status el_chunks_end_tensor(el_chunks *chunks, const el_tensor_info *given, el_region *out,
                               el_error *err);
/* Reads a Python value into `heap`. Tensors within it have no values. */
el_status el_chunks_read_value(el_chunks *chunks, const el_item_place *given, el_py_heap *heap,
                               el_py *out, el_error *err);

#endif

/* The three containers that torch.save has had: a zip archive (since PyTorch 1.6), pickles followed
 * by raw bytes (since 0.1.10), and a tar archive, in which torchvision's first weights still come.
 * A fourth is the .metadata of torch.distributed.checkpoint, with the files that it lists.
 * Each gives one Python value, and the places of the storages that its tensors point to. */
#ifndef EL_TORCH_FILE_H
#define EL_TORCH_FILE_H

#include <jansson.h>

#include "storage/torch/pickle.h"

/* Set `input` and `path`, which stay borrowed, and zero the rest. */
typedef struct {
    const char *path;
    el_input *input;
    el_py_heap heap;
    el_py root;
    json_t *storages; /* for each key, [start, bytes] */
    bool big_endian;
    /* For script.h. */
    json_t *script_names;
    uint64_t script_bytes;
    bool script_lists_buffers;
} el_torch_file;

/* What a pickle has in place of a storage is a list with these items. */
enum {
    EL_STORAGE_TAG, /* "storage" */
    EL_STORAGE_TYPE,
    EL_STORAGE_KEY,
    EL_STORAGE_DEVICE,
    EL_STORAGE_COUNT,
    EL_STORAGE_SLICE, /* None, or [key, first, count] */
};

typedef el_status el_torch_reader(el_torch_file *file, el_error *err);
el_torch_reader el_torch_read_zip, el_torch_read_legacy, el_torch_read_tar,
    el_torch_read_distributed;
void el_torch_file_deinit(el_torch_file *file);

bool el_torch_find_storage(const el_torch_file *file, const char *key, el_region *out);

/* For the readers. */
el_status el_torch_add_storage(el_torch_file *file, const char *key, el_region region,
                               el_error *err);
/* Passes a storage, which is a count and that many elements, and records where it lies. */
el_status el_torch_pass_storage(el_torch_file *file, el_stream *stream, const char *key,
                                size_t element_bytes, el_error *err);

#endif

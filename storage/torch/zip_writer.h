/* Writes an uncompressed zip64 archive in one pass. libzip cannot do what PyTorch expects of one:
 * each entry's bytes start at a multiple of 64, so that torch.load(mmap=True) can use them in
 * place.
 */
#ifndef EL_TORCH_ZIP_WRITER_H
#define EL_TORCH_ZIP_WRITER_H

#include "common/base/files.h"
#include "storage/torch/buffer.h"

/* Set `draft`, and zero the rest. Free directory.bytes in the end. */
typedef struct {
    el_atomic_file *draft;
    uint64_t offset;
    uint64_t entries;
    el_buffer directory;
} el_zip_writer;

el_status el_zip_add(el_zip_writer *zip, const char *name, const void *bytes, size_t count,
                     el_error *err);
el_status el_zip_finish(el_zip_writer *zip, el_error *err);

#endif

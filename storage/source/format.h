/* Tells what a file is by its first bytes. Its name means nothing: people call anything .pth.tar.
 */
#ifndef EL_SOURCE_FORMAT_H
#define EL_SOURCE_FORMAT_H

#include "storage/torch/file.h"

typedef struct {
    const char *name;
    el_torch_reader *read_container; /* NULL for safetensors, and for an index */
    bool is_index;                   /* of a split model's shards, if it is not some other JSON */
} el_file_format;

/* EL_DAMAGED for any other file, saying what it seems to be. */
el_status el_file_format_detect(el_input *input, const el_file_format **out, el_error *err);

#endif

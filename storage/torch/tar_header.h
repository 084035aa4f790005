/* The block before each member of a tar archive. */
#ifndef EL_TORCH_TAR_HEADER_H
#define EL_TORCH_TAR_HEADER_H

#include <stdint.h>

enum { EL_TAR_BLOCK_BYTES = 512, EL_TAR_NAME_BYTES = 100 };

typedef struct {
    char name[EL_TAR_NAME_BYTES + 1];
    uint64_t bytes;        /* below 2^36 */
    uint64_t padded_bytes; /* up to the next header */
} el_tar_member;

el_tar_member el_tar_member_of(const char header[EL_TAR_BLOCK_BYTES]);

#endif

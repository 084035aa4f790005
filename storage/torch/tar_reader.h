/* Goes through the members of an uncompressed tar archive, from front to back. */
#ifndef EL_TORCH_TAR_READER_H
#define EL_TORCH_TAR_READER_H

#include <stdint.h>

#include "common/base/error.h"

typedef struct el_tar_reader el_tar_reader;

/* Gives up to `capacity` of the archive's bytes, and none beyond its end. `offset` never falls. */
typedef el_status el_tar_source(void *user, uint64_t offset, void *out, size_t capacity,
                                size_t *out_count, el_error *err);

typedef struct {
    const char *name;      /* valid until the next member; NULL after the last */
    uint64_t start, bytes; /* of its contents, as its header claims */
} el_tar_member;

/* These give EL_DAMAGED for what is no sound archive. Errors do not name the file. */
el_status el_tar_open(el_tar_source *source, void *user, el_tar_reader **out, el_error *err);
void el_tar_close(el_tar_reader *tar);
el_status el_tar_next(el_tar_reader *tar, el_tar_member *out, el_error *err);
/* Exactly that much of the present member's contents. */
el_status el_tar_read(el_tar_reader *tar, void *out, size_t count, el_error *err);

#endif

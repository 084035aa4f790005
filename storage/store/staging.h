/* Keeps LMDB off network file systems, where its mapping is not coherent and a server's trouble
 * arrives as SIGBUS. There a shard is built or read in a file in memory, and crosses the network as
 * plain bytes. */
#ifndef EL_STORAGE_STORE_STAGING_H
#define EL_STORAGE_STORE_STAGING_H

#include <stdatomic.h>

#include "common/base/files.h"

typedef struct {
    int fd;       /* the file in memory; -1 on a local disk */
    el_path path; /* what LMDB is to open */
} el_staging;

/* Decides where the file `path` is worked on. Close `fd` afterwards. */
el_status el_staging_open(el_staging *staging, const char *path, el_error *err);
/* Copies `path` in. Does nothing on a local disk. */
el_status el_staging_fetch(const el_staging *staging, const char *path, el_error *err);
/* Copies out to `path` unless it is there already, and flushes it. */
el_status el_staging_store(const el_staging *staging, const char *path,
                           const atomic_bool *cancelled, el_error *err);

/* Copies a file to a new one, and flushes that. `cancelled` may be NULL. */
el_status el_copy_file(const char *from, const char *to, const atomic_bool *cancelled,
                       el_error *err);

#endif

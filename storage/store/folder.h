/* A folder as a store, on a local disk or a shared file system. It needs no locks.
 *
 * A checkpoint is the folder NAME, or .partial-NAME until it is published by a rename. So a folder
 * under a plain name that fails its checks is damaged, never merely unfinished. */
#ifndef EL_STORAGE_STORE_FOLDER_H
#define EL_STORAGE_STORE_FOLDER_H

#include "storage/store/store.h"

/* Touches nothing; the first put makes the folder. The checkpoint "" is `folder` itself, which is
 * how one that a user has copied or renamed is read. */
el_store el_store_in_folder(const char *folder);

/* The length of a file that must be there: EL_DAMAGED if it is missing or no plain file, and EL_IO
 * if that cannot be told. */
el_status el_stored_length(const char *path, uint64_t *out, el_error *err);

#endif

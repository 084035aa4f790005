/* The cache of downloaded weights. A file in it is whole, and is never downloaded again. */
#ifndef EL_SOURCE_FETCH_H
#define EL_SOURCE_FETCH_H

#include "common/base/files.h"

typedef struct {
    el_path path;
    /* From the record beside a file of the hub; "" without one. */
    char file[256];
    char commit[41];
    bool is_missing; /* after a failure: the server has no such file */
} el_fetched;

bool el_is_fetched(const char *address);
/* Gives the cached file of an address, after downloading it if need be. Of several processes that
 * want it, one downloads and the rest wait. Errors do not name the address. */
el_status el_fetch(const char *address, el_fetched *out, el_error *err);

#endif

/* Weights that are named by a URL, or as hf:OWNER/NAME[@REVISION][/FILE]. */
#ifndef EL_STORAGE_SOURCE_URL_H
#define EL_STORAGE_SOURCE_URL_H

#include "common/base/files.h"

enum { EL_URL_BYTES = 8192 };

/* It points into the address. */
typedef struct {
    const char *model, *revision;
    int model_length, revision_length;
    const char *file; /* or NULL */
} el_hub_url;

bool el_is_hub_url(const char *source);
bool el_hub_url_parse(const char *address, el_hub_url *out);
/* Without a user, password or query, which may be secret. For messages and records. */
void el_url_show(el_path *out, const char *address);

/* The names that a model's weights may have on Hugging Face, best first; NULL after the last. */
const char *el_hub_file(size_t index);
/* The URLs at which to look, in order; "" after the last. */
el_status el_url_candidate(const char *address, size_t index, char out[EL_URL_BYTES],
                           el_error *err);
/* The address of a file in the same folder; on the hub, at `commit` unless that is "". */
el_status el_url_beside(const char *address, const char *commit, const char *name,
                        char out[EL_URL_BYTES], el_error *err);

#endif

/* What we share with Hugging Face's own client: its variables, its token, its cache and its hashes.
 */
#ifndef EL_SOURCE_HUB_H
#define EL_SOURCE_HUB_H

#include "common/base/files.h"

enum { EL_HUB_TOKEN_BYTES = 4096 };

bool el_hub_is_offline(void);
/* From HF_TOKEN, or as `hf auth login` stored it; "" if there is none. */
el_status el_hub_token(char out[EL_HUB_TOKEN_BYTES], el_error *err);
/* The file or folder that `hf download` has stored for a hub address, if there is one. */
bool el_hub_find_snapshot(const char *address, el_path *out);
/* EL_DAMAGED unless what has been written has this hash: a SHA-256, or a SHA-1. */
el_status el_hub_check_hash(const el_atomic_file *draft, const char *hash, el_error *err);

#endif

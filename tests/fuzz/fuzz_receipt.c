#include <string.h>

#include "common/base/text.h"
#include "fuzz.h"
#include "storage/partial.h"

bool fuzz_one(const uint8_t *data, size_t size)
{
    el_partial partial = {0};
    el_copy(partial.folder.text, sizeof partial.folder.text,
            fuzz_file("receipt-00000.json", data, size));
    el_error err;
    el_shard_info shard = {0};
    el_manifest manifest = {.shards = &shard, .shard_count = 1};
    bool all;
    if (el_partial_collect(&partial, &manifest, &all, &err) != EL_OK) return false;
    EL_ASSERT(all && !strchr(shard.file, '/') && strlen(shard.hash.text) == EL_DIGEST_DIGITS);
    return true;
}

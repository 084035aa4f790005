#include "storage/hash.h"

#include <inttypes.h>
#include <xxhash.h>

#include "common/base/text.h"

static el_digest spell(XXH128_hash_t hash)
{
    el_digest digest;
    el_format(digest.text, sizeof digest.text, "%016" PRIx64 "%016" PRIx64, hash.high64,
              hash.low64);
    return digest;
}

el_digest el_hash(const void *bytes, size_t count)
{
    return spell(XXH3_128bits(bytes, count));
}

el_hasher *el_hasher_create(void)
{
    el_hasher *hasher = XXH3_createState();
    if (hasher) EL_ASSERT(XXH3_128bits_reset(hasher) == XXH_OK);
    return hasher;
}

void el_hasher_add(el_hasher *hasher, const void *bytes, size_t count)
{
    if (count > 0) EL_ASSERT(XXH3_128bits_update(hasher, bytes, count) == XXH_OK);
}

el_digest el_hasher_finish(el_hasher *hasher)
{
    el_digest digest = spell(XXH3_128bits_digest(hasher));
    XXH3_freeState(hasher);
    return digest;
}

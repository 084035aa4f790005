#include "common/protocol/generation.h"
#include "fuzz.h"

bool fuzz_one(const uint8_t *data, size_t size)
{
    json_t *input = json_loadb((const char *)data, size, 0, NULL);
    el_generation first, second;
    bool accepted = el_generation_from_json(input, &first);
    json_decref(input);
    if (!accepted) return false;

    json_t *encoded = el_generation_to_json(&first);
    EL_ASSERT(el_generation_from_json(encoded, &second));
    EL_ASSERT(first.world <= EL_MAX_WORLD && second.world == first.world);
    EL_ASSERT(el_generation_keeps(&second, &first));
    EL_ASSERT(el_generation_nodes(&second) == el_generation_nodes(&first));
    json_decref(encoded);
    el_generation_deinit(&first);
    el_generation_deinit(&second);
    return true;
}

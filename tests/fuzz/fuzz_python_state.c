/* The input is the blob of a checkpoint from Python, beside tensors that the target supplies. */
#include <stdlib.h>

#include "fuzz.h"
#include "storage/source/python_state.h"

enum { STATE_BYTES = 16 };

bool fuzz_one(const uint8_t *data, size_t size)
{
    el_error err;
    el_weights *weights = el_weights_create();
    EL_ASSERT(weights);
    weights->checkpoint.bytes = calloc(STATE_BYTES, 1);
    EL_ASSERT(weights->checkpoint.bytes);
    EL_ASSERT(el_input_of_memory(weights->checkpoint.bytes, STATE_BYTES, &weights->input, &err) ==
              EL_OK);
    const el_tensor_info tensors[] = {{"a", "F32", EL_ROLE_OPTIMIZER, .dims = 2, .shape = {2, 2}},
                                      {"b", "BOOL", EL_ROLE_OPTIMIZER, .dims = 1, .shape = {3}},
                                      {"c", "F64", EL_ROLE_OPTIMIZER, .dims = 0}};
    for (size_t i = 0; i < EL_COUNT(tensors); i++) {
        el_placement place = el_placement_dense(&tensors[i], (el_region){0, STATE_BYTES});
        EL_ASSERT(el_weights_add(weights, &tensors[i], tensors[i].name, &place, &err) == EL_OK);
    }
    bool accepted = el_python_state_add(weights, (const char *)data, size, &err) == EL_OK &&
                    el_weights_count(weights, EL_ROLE_MODEL) > 0 &&
                    el_weights_check_whole(weights, NULL, &err) == EL_OK;
    el_weights_destroy(weights);
    return accepted;
}

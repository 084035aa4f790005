#include "common/protocol/fatal_steps.h"

bool el_fatal_steps_has(const el_fatal_steps *fatal, int64_t step)
{
    for (size_t i = 0; step > 0 && i < EL_FATAL_STEP_LIMIT; i++)
        if (fatal->steps[i] == step) return true;
    return false;
}

bool el_fatal_steps_add(el_fatal_steps *fatal, int64_t step)
{
    size_t at = EL_FATAL_STEP_LIMIT - 1;
    if (step <= fatal->steps[at] || el_fatal_steps_has(fatal, step)) return false;
    for (; at > 0 && fatal->steps[at - 1] < step; at--)
        fatal->steps[at] = fatal->steps[at - 1];
    fatal->steps[at] = step;
    return true;
}

void el_fatal_steps_merge(el_fatal_steps *fatal, const el_fatal_steps *other)
{
    for (size_t i = 0; i < EL_FATAL_STEP_LIMIT && other->steps[i] > 0; i++)
        (void)el_fatal_steps_add(fatal, other->steps[i]);
}

json_t *el_fatal_steps_to_json(const el_fatal_steps *fatal)
{
    json_t *array = json_array();
    for (size_t i = 0; i < EL_FATAL_STEP_LIMIT && fatal->steps[i] > 0; i++) {
        if (json_array_append_new(array, json_integer(fatal->steps[i])) == 0) continue;
        json_decref(array);
        return NULL;
    }
    return array;
}

el_fatal_steps el_fatal_steps_from_json(const json_t *array)
{
    el_fatal_steps fatal = {0};
    for (size_t i = 0; i < json_array_size(array); i++)
        (void)el_fatal_steps_add(&fatal, json_integer_value(json_array_get(array, i)));
    return fatal;
}

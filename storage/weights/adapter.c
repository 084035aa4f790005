#include "storage/weights/adapter.h"

#include <string.h>

#include "common/base/json.h"
#include "common/base/text.h"

#define ADAPTER ".default"

static const char *find_adapter(const char *name)
{
    const char *found = strstr(name, ADAPTER ".");
    if (found || !el_ends_with(name, ADAPTER)) return found;
    return name + strlen(name) - strlen(ADAPTER);
}

bool el_adapter_owns(const char *name)
{
    return find_adapter(name) != NULL;
}

static void drop_ending(char *text, const char *ending)
{
    if (el_ends_with(text, ending)) text[strlen(text) - strlen(ending)] = '\0';
}

/* A layer that is trained whole is stored as the plain layer, and DoRA's vector as a bare tensor.
 */
static void spell_as_stored(const char *name, char out[EL_NAME_TEXT_BYTES])
{
    const char *adapter = find_adapter(name);
    el_format(out, EL_NAME_TEXT_BYTES, "%.*s", (int)(adapter - name), name);
    drop_ending(out, ".modules_to_save");
    if (!el_ends_with(out, ".lora_magnitude_vector"))
        el_append(out, EL_NAME_TEXT_BYTES, "%s", adapter + strlen(ADAPTER));
}

static bool spell_as_in_model(char *name, const void *names)
{
    if (json_object_get(names, name)) el_copy(name, EL_NAME_TEXT_BYTES, el_json_text(names, name));
    return true;
}

el_status el_adapter_rename(el_weights *weights, const el_layout *model, el_error *err)
{
    json_t *names = json_object();
    bool whole = true;
    for (size_t i = 0; whole && i < model->count; i++) {
        const el_tensor_info *tensor = &model->tensors[i];
        if (tensor->role != EL_ROLE_MODEL || !el_adapter_owns(tensor->name)) continue;
        char stored[EL_NAME_TEXT_BYTES];
        spell_as_stored(tensor->name, stored);
        whole = json_object_set_new(names, stored, json_string(tensor->name)) == 0;
    }
    el_status status = whole ? el_weights_rename(weights, spell_as_in_model, names, err)
                             : el_fail_nomem(err, "matching names");
    json_decref(names);
    return status;
}

#include "storage/torch/torchscript.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"

#define CLASS_START "class "
#define MODULE_END "(Module):"

enum { CODE_LIMIT_BYTES = 64 << 20, NAME_LIMIT = 1 << 18 };

/* Keeps "CLASS" for a module's class, and "CLASS ATTRIBUTE" for each name in its state. */
static el_status note(el_torch_file *file, const char *name, el_error *err)
{
    if (json_object_size(file->script_names) == NAME_LIMIT)
        return el_fail(err, EL_DAMAGED, "its TorchScript has more than %d names", NAME_LIMIT);
    if (!file->script_names) file->script_names = json_object();
    if (json_object_set_new_nocheck(file->script_names, name, json_null()) == 0) return EL_OK;
    return el_fail_nomem(err, "reading its TorchScript");
}

/* As in:   __parameters__ = ["weight", "bias", ] */
static el_status read_list(el_torch_file *file, const char *class, char *line, el_error *err)
{
    strsep(&line, "\"");
    while (line) {
        char name[2 * EL_PY_TEXT_LIMIT];
        el_format(name, sizeof name, "%s %s", class, strsep(&line, "\""));
        EL_TRY(note(file, name, err));
        strsep(&line, "\"");
    }
    return EL_OK;
}

static el_status read_lines(el_torch_file *file, const char *module, char *text, el_error *err)
{
    char class[EL_PY_TEXT_LIMIT] = "";
    while (text) {
        char *line = strsep(&text, "\n");
        if (el_starts_with(line, CLASS_START) && el_ends_with(line, MODULE_END)) {
            line[strlen(line) - strlen(MODULE_END)] = '\0';
            el_format(class, sizeof class, "%s.%s", module, line + strlen(CLASS_START));
            EL_TRY(note(file, class, err));
        } else if (el_starts_with(line, "  __parameters__ = ") ||
                   el_starts_with(line, "  __buffers__ = ")) {
            EL_TRY(read_list(file, class, line, err));
            if (el_starts_with(line, "  __buffers__")) file->script_lists_buffers = true;
        }
    }
    return EL_OK;
}

el_status el_torchscript_read_code(el_torch_file *file, const char *name, el_region entry,
                                   el_error *err)
{
    file->script_bytes += entry.bytes;
    if (file->script_bytes > CODE_LIMIT_BYTES)
        return el_fail(err, EL_DAMAGED, "its TorchScript exceeds %d MiB", CODE_LIMIT_BYTES >> 20);
    char module[EL_PY_TEXT_LIMIT];
    el_format(module, sizeof module, "%.*s", (int)(strlen(name) - strlen(".py")), name);
    for (char *slash = strchr(module, '/'); slash; slash = strchr(slash, '/'))
        *slash = '.';
    char *text = calloc(entry.bytes + 1, 1);
    if (!text) return el_fail_nomem(err, "reading its TorchScript");
    el_status status = el_input_read(file->input, entry, 0, text, entry.bytes, err);
    if (status == EL_OK) status = read_lines(file, module, text, err);
    free(text);
    return status;
}

bool el_torchscript_is_module(const el_torch_file *file, el_py value)
{
    return value.kind == EL_PY_OBJECT &&
           json_object_get(file->script_names, el_py_text(value.node->maker));
}

/* Early releases listed no buffers, and counted every other tensor as one. */
bool el_torchscript_is_state(const el_torch_file *file, el_py module, const char *attribute)
{
    char name[2 * EL_PY_TEXT_LIMIT];
    el_format(name, sizeof name, "%s %s", el_py_text(module.node->maker), attribute);
    return !file->script_lists_buffers || json_object_get(file->script_names, name);
}

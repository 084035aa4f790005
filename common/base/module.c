#include "common/base/module.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/files.h"
#include "common/base/text.h"

/* Beside libelastic, whether the caller is that library or a program linked to it. */
static el_status find_folder(el_path *out, el_error *err)
{
    const char *given = getenv(EL_MODULE_PATH_VARIABLE);
    if (given && *given) return el_path_format(out, err, "%s", given);
    const void *function = dlsym(RTLD_DEFAULT, "elastic_open");
    Dl_info library;
    if (!function || !dladdr(function, &library))
        return el_fail(err, EL_INVALID, "cannot tell where the modules are; set %s",
                       EL_MODULE_PATH_VARIABLE);
    el_path folder;
    el_path_parent(&folder, library.dli_fname);
    EL_TRY(el_path_join(&folder, folder.text, "elastic-train", err));
    return el_path_resolve(out, folder.text, err);
}

el_status el_module_load(const char *name, const void **out, el_error *err)
{
    el_path path;
    EL_TRY(find_folder(&path, err));
    EL_TRY(el_path_format(&path, err, "%s/%s.so", path.text, name));
    if (!el_exists(path.text))
        return el_fail(err, EL_INVALID, "this build has no CUDA support (there is no %s)",
                       path.text);
    void *handle = dlopen(path.text, RTLD_NOW | RTLD_LOCAL);
    const el_module_entry *entry = handle ? dlsym(handle, "el_module") : NULL;
    if (!entry) return el_fail(err, EL_INVALID, "cannot load %s: %s", path.text, dlerror());
    if (!el_same(entry->version, ELASTIC_VERSION))
        return el_fail(err, EL_INVALID, "%s is from release %s, not %s", path.text, entry->version,
                       ELASTIC_VERSION);
    if (entry->check) EL_TRY(entry->check(err));
    *out = entry->table;
    return EL_OK;
}

bool el_bind_function(void *library, const char *name, void *out)
{
    void *function = library ? dlsym(library, name) : NULL;
    memcpy(out, (const void *)&function, sizeof function);
    return function != NULL;
}

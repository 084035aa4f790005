/* Loads the modules that hold all code for GPUs, so that the programs start without its libraries.
 * A module exports one constant table, and is never unloaded. */
#ifndef EL_COMMON_BASE_MODULE_H
#define EL_COMMON_BASE_MODULE_H

#include <stdbool.h>

#include "common/base/error.h"

/* Names the folder of the modules, in place of elastic-train/ beside libelastic. */
#define EL_MODULE_PATH_VARIABLE "ELASTIC_MODULE_PATH"

#define EL_CUDA_PROBE_MODULE "cuda-probe"
#define EL_CUDA_SUMS_MODULE "cuda-sums"
#define EL_CUDA_OPS_MODULE "cuda-ops"

typedef struct {
    const char *version; /* tables are private, so only the same release's will do */
    const void *table;
    el_status (*check)(el_error *err); /* of its libraries and variables, without a GPU; or NULL */
} el_module_entry;

#define EL_EXPORT_MODULE(exported, checker)                                                        \
    __attribute__((visibility("default")))                                                         \
    const el_module_entry el_module = {ELASTIC_VERSION, &(exported), checker}

/* Gives the table of the module `name`. EL_INVALID if it is missing, or fails its check. */
el_status el_module_load(const char *name, const void **out, el_error *err);

/* As dlsym, for a library that may be NULL. `out` points to a function pointer, to which C has no
 * cast. */
bool el_bind_function(void *library, const char *name, void *out);

#endif

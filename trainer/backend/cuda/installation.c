#include "trainer/backend/cuda/installation.h"

#include <cudnn.h>
#include <dlfcn.h>

#include "common/base/files.h"

/* libcudnn.so.9 only loads the other parts, at first use, and aborts if one is missing. */
static el_status load_part(const char *name, el_error *err)
{
    Dl_info shim;
    el_path beside;
    el_path_parent(&beside, dladdr((void *)cudnnGetVersion, &shim) ? shim.dli_fname : "/");
    EL_TRY(el_path_join(&beside, beside.text, name, err));
    if (dlopen(el_exists(beside.text) ? beside.text : name, RTLD_LAZY | RTLD_LOCAL)) return EL_OK;
    return el_fail(err, EL_INVALID, "cuDNN is incomplete: %s", dlerror());
}

el_status el_dnn_check_installation(el_error *err)
{
    EL_TRY(load_part("libcudnn_graph.so.9", err));
    if (cudnnGraphVersionCheck() != CUDNN_STATUS_SUCCESS)
        return el_fail(err, EL_INVALID, "the parts of cuDNN are from different versions");
    size_t major = cudnnGetCudartVersion() / 1000;
    if (major == CUDART_VERSION / 1000) return EL_OK;
    return el_fail(err, EL_INVALID, "the cuDNN that was found is for CUDA %zu, not %d", major,
                   CUDART_VERSION / 1000);
}

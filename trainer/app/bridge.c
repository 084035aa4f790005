#include "trainer/app/bridge.h"

#include "common/base/text.h"

static elastic_status public_status(el_status status)
{
    switch (status) {
    case EL_OK: return ELASTIC_OK;
    case EL_INVALID:
    case EL_DAMAGED: return ELASTIC_INVALID;
    case EL_NOMEM: return ELASTIC_NOMEM;
    case EL_DEVICE_LOST: return ELASTIC_DEVICE_LOST;
    case EL_DIVERGED: return ELASTIC_DIVERGED;
    case EL_UNSAVED: return ELASTIC_UNSAVED;
    case EL_IO:
    case EL_PEER_LOST: break;
    }
    return ELASTIC_IO;
}

static el_status own_status(elastic_status status)
{
    switch (status) {
    case ELASTIC_OK: return EL_OK;
    case ELASTIC_INVALID: return EL_INVALID;
    case ELASTIC_NOMEM: return EL_NOMEM;
    case ELASTIC_DEVICE_LOST: return EL_DEVICE_LOST;
    case ELASTIC_DIVERGED: return EL_DIVERGED;
    case ELASTIC_UNSAVED: return EL_UNSAVED;
    case ELASTIC_IO: break;
    }
    return EL_IO;
}

elastic_status el_to_library(el_status status, const el_error *from, elastic_error *to)
{
    if (status == EL_OK) return ELASTIC_OK;
    to->status = public_status(status);
    el_copy(to->message, sizeof to->message, from->message);
    return to->status;
}

el_status el_from_library(elastic_status status, const elastic_error *from, el_error *to)
{
    if (status == ELASTIC_OK) return EL_OK;
    return el_fail(to, own_status(status), "%s", from->message);
}

elastic_memory el_memory_of(const el_backend *backend)
{
    switch (backend->memory) {
    case EL_CUDA_MEMORY: return ELASTIC_CUDA;
    case EL_HOST_MEMORY: break;
    }
    return ELASTIC_HOST;
}

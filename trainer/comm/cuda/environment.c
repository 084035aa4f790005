#include "trainer/comm/cuda/environment.h"

#include <stdlib.h>

#include "common/base/files.h"
#include "common/base/machine.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "trainer/comm/cuda/nccl_api.h"
#include "trainer/comm/cuda/variables.h"

/* Gives the variable's number times `scale`. */
static el_status read_limit(const char *variable, double fallback, double scale, uint64_t *out,
                            el_error *err)
{
    const char *text = getenv(variable);
    double value = fallback;
    if (text && *text && !(el_parse_real(text, &value) && value * scale >= 1 && value <= 1e6))
        return el_fail(err, EL_INVALID, "%s: expected a number from %g to 1000000, not \"%s\"",
                       variable, 1 / scale, text);
    *out = (uint64_t)(value * scale);
    return EL_OK;
}

static el_status read_reserve(int64_t *out_mib, el_error *err)
{
    const char *text = getenv(EL_NCCL_RESERVE_VARIABLE);
    *out_mib = -1;
    if (text && *text && !(el_parse_integer(text, out_mib) && *out_mib >= 0 && *out_mib <= 1000000))
        return el_fail(err, EL_INVALID, "%s: expected a whole number from 0 to 1000000, not \"%s\"",
                       EL_NCCL_RESERVE_VARIABLE, text);
    return EL_OK;
}

/* NCCL knows a host by NCCL_HOSTID, or else by its name and the kernel's boot id. */
static uint64_t identify_host(void)
{
    const char *given = getenv("NCCL_HOSTID");
    if (given) return el_random_named(0, given);
    char name[EL_HOST_NAME_BYTES];
    el_host_name(name);
    uint64_t host = el_random_named(0, name);
    char *boot;
    size_t bytes;
    el_error ignored;
    if (el_read_file("/proc/sys/kernel/random/boot_id", 64, EL_IO, &boot, &bytes, &ignored) !=
        EL_OK)
        return host;
    host = el_random_named(host, boot);
    free(boot);
    return host;
}

el_status el_nccl_environment_read(el_nccl_environment *out, el_error *err)
{
    EL_TRY(read_limit(EL_NCCL_TIMEOUT_VARIABLE, 120, 1000, &out->timeout_ms, err));
    EL_TRY(read_limit(EL_NCCL_ABORT_TIMEOUT_VARIABLE, 30, 1000, &out->abort_timeout_ms, err));
    EL_TRY(read_limit(EL_NCCL_INIT_LIMIT_VARIABLE, 32, 1, &out->abandoned_limit, err));
    EL_TRY(read_reserve(&out->reserve_mib, err));
    int version = 0;
    if (ncclGetVersion(&version) != EL_NCCL_SUCCESS || version <= 0)
        return el_fail(err, EL_INVALID, "libnccl.so.2 does not give its version");
    /* Earlier ones keep a call that is in progress in the storage of the thread that made it, and
     * ours may end before the call does. */
    out->is_outdated = version < EL_NCCL_API_VERSION;
    out->family = (uint64_t)version;
    return EL_OK;
}

el_status el_nccl_environment_init(el_nccl_environment *out, const el_cuda_gpu *gpu,
                                   const char *host, el_error *err)
{
    EL_TRY(el_nccl_environment_read(out, err));
    EL_TRY(el_nccl_set_variables(host, err));
    char bus[32];
    EL_CUDA_TRY(cuDeviceGetPCIBusId(bus, sizeof bus, gpu->device), "being identified");
    out->place = el_random_named(identify_host(), bus);
    return EL_OK;
}

#include "trainer/app/backends.h"

#include <stdlib.h>

#include "common/base/log.h"
#include "common/base/module.h"
#include "common/base/text.h"
#include "common/protocol/generation.h"
#include "trainer/backend/cpu/cpu.h"

static const char *const device_names[] = {
    [EL_DEVICE_AUTO] = "auto", [EL_DEVICE_CPU] = "cpu", [EL_DEVICE_CUDA] = "cuda"};

el_status el_device_parse(const char *text, el_device_wish *out, el_error *err)
{
    for (*out = EL_DEVICE_AUTO; *out <= EL_DEVICE_CUDA; ++*out)
        if (el_same(text, device_names[*out])) return EL_OK;
    return el_fail(err, EL_INVALID, "--device: expected auto, cpu or cuda, not \"%s\"", text);
}

/* Fills in the GPUs even if their libraries turn out to be missing. */
static el_status load_cuda(el_device_choice *choice, el_error *err)
{
    const void *table;
    EL_TRY(el_module_load(EL_CUDA_PROBE_MODULE, &table, err));
    const el_cuda_probe_module *probe = table;
    EL_TRY(probe->find(&choice->gpus, err));
    /* libelastic would find fault with this one only when it is too late to choose the CPU. */
    EL_TRY(el_module_load(EL_CUDA_SUMS_MODULE, &table, err));
    EL_TRY(el_module_load(EL_CUDA_OPS_MODULE, &table, err));
    choice->cuda = table;
    return EL_OK;
}

el_status el_device_choose(el_device_wish wish, el_device_choice *out, el_error *err)
{
    *out = (el_device_choice){0};
    if (wish == EL_DEVICE_CPU) return EL_OK;
    el_status status = load_cuda(out, err);
    bool has_failed = status == EL_DEVICE_LOST;
    bool was_checked = getenv(EL_AGENT_FD_VARIABLE) != NULL;
    if (status != EL_OK && was_checked && (wish == EL_DEVICE_CUDA || has_failed)) {
        /* The agent's check passed, so this is a fault of the moment, and worth another try. */
        el_error_prefix(err, "cannot use CUDA any more");
        return err->status = EL_DEVICE_LOST;
    }
    if (status != EL_OK && wish == EL_DEVICE_CUDA) {
        el_error_prefix(err, "--device cuda: cannot use CUDA");
        return err->status = has_failed ? EL_INVALID : status;
    }
    if (has_failed) {
        el_error_prefix(err, "this machine's GPU or its driver has failed");
        el_append(err->message, sizeof err->message, "\nTo compute on the CPU, give --device cpu.");
        return err->status = EL_INVALID;
    }
    if (wish == EL_DEVICE_CUDA || was_checked) return EL_OK;
    const el_gpus *gpus = &out->gpus;
    if (status == EL_OK)
        el_log("computing with CUDA: found %d GPU%s (%s)", gpus->count,
               el_plural((size_t)gpus->count), gpus->name);
    else if (gpus->count > 0)
        el_warn("computing on the CPU, although there is a GPU (%s): %s", gpus->name, err->message);
    else
        el_log("computing on the CPU: %s", err->message);
    return EL_OK;
}

el_status el_device_report(const el_device_choice *choice, const char *path, el_error *err)
{
    json_t *report = json_pack("{s:s, s:i}", "device",
                               device_names[choice->cuda ? EL_DEVICE_CUDA : EL_DEVICE_CPU], "gpus",
                               choice->cuda ? choice->gpus.count : 0);
    bool written = json_dump_file(report, path, 0) == 0;
    el_status status = written ? EL_OK : el_fail_errno(err, EL_INVALID, "cannot write %s", path);
    json_decref(report);
    return status;
}

el_precision el_precision_named(const char *name)
{
    for (el_precision precision = EL_FP32; precision <= EL_BF16; precision++)
        if (el_same(name, el_precision_names[precision])) return precision;
    el_panic(__FILE__, __LINE__, "a precision that a job file can have");
}

el_status el_backend_open(const el_device_choice *choice, const char *precision, el_backend **out,
                          el_error *err)
{
    el_precision wanted = el_precision_named(precision);
    if (!choice->cuda && wanted == EL_BF16 && !el_cpu_has_bf16())
        el_log("computing in fp32: this processor has no bfloat16 instructions");
    if (!choice->cuda) return el_cpu_create(wanted, out, err);
    int gpu = el_variable_number(EL_LOCAL_RANK_VARIABLE, 0) % choice->gpus.count;
    return choice->cuda->create(gpu, wanted, out, err);
}

elastic_memory el_backend_public_memory(const el_backend *backend)
{
    switch (backend->memory) {
    case EL_CUDA_MEMORY: return ELASTIC_CUDA;
    case EL_HOST_MEMORY: break;
    }
    return ELASTIC_HOST;
}

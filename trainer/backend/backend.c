#include "trainer/backend/backend.h"

const char *const el_precision_names[EL_BF16 + 1] = {
    [EL_FP32] = "fp32", [EL_TF32] = "tf32", [EL_BF16] = "bf16"};

/* A CPU adds each gradient while it is still in the cache. A GPU gathers about a bucket's worth, so
 * that few launches take them all, and the first bucket can still leave early. */
el_backend_traits el_traits_of(el_memory memory, el_precision precision)
{
    if (memory == EL_HOST_MEMORY) return (el_backend_traits){sizeof(float), 0};
    return (el_backend_traits){precision == EL_BF16 ? sizeof(uint16_t) : sizeof(float), 8 << 20};
}

void el_backend_destroy(el_backend *backend)
{
    if (backend) backend->ops->destroy(backend);
}

el_status el_batch_norm_check(const el_op_spec *spec, el_error *err)
{
    if (spec->batch * spec->input.height * spec->input.width > 1) return EL_OK;
    return el_fail(err, EL_INVALID,
                   "batch norm cannot train on one value a channel; set batch.drop_last, or change "
                   "batch.global");
}

el_reads el_backward_reads(const el_op_spec *spec)
{
    /* A batch norm that reads its input anyway can tell from that which values its ReLU passed. */
    bool gates = spec->rectifies && (spec->adds || !spec->needs_weight_gradient);
    bool pools = spec->kind == EL_OP_MAX_POOL;
    return (el_reads){.input = spec->needs_weight_gradient || pools,
                      .output = spec->kind == EL_OP_RELU || pools || gates};
}

void el_pool_windows(const el_op_spec *spec, el_window *rows, el_window *columns)
{
    *rows = *columns = spec->window;
    if (spec->kind != EL_OP_GLOBAL_POOL) return;
    *rows = (el_window){.size = spec->input.height, .stride = 1};
    *columns = (el_window){.size = spec->input.width, .stride = 1};
}

el_status el_backend_allocate_floats(el_backend *backend, size_t count, float **out, el_error *err)
{
    if (count > SIZE_MAX / sizeof(float))
        return el_fail(err, EL_NOMEM, "out of memory while allocating %zu floats", count);
    void *memory;
    EL_TRY(backend->ops->allocate(backend, count * sizeof(float), &memory, err));
    *out = memory;
    return EL_OK;
}

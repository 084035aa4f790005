#include "trainer/backend/cpu/lane.h"

#ifdef __x86_64__
#include <pmmintrin.h>
#endif

#include "common/base/machine.h"

/* From omp.h, which belongs to one compiler and cannot be read by the tools of another. */
int omp_get_max_threads(void);
void omp_set_num_threads(int count);

el_status el_cpu_check(dnnl_status_t status, const char *doing, el_error *err)
{
    if (status == dnnl_success) return EL_OK;
    if (status == dnnl_out_of_memory) return el_fail_nomem(err, doing);
    return el_fail(err, EL_IO, "oneDNN failed while %s: %s", doing, dnnl_status2str(status));
}

static el_status lane_init(el_lane *lane, el_error *err)
{
    const char *doing = "creating a lane";
    EL_TRY(el_cpu_check(dnnl_stream_create(&lane->stream, lane->engine, dnnl_stream_in_order),
                        doing, err));
    EL_TRY(el_cpu_check(dnnl_primitive_attr_create(&lane->attributes), doing, err));
    /* oneDNN's own scratchpad would tie a primitive to the thread that created it. */
    return el_cpu_check(
        dnnl_primitive_attr_set_scratchpad_mode(lane->attributes, dnnl_scratchpad_mode_user), doing,
        err);
}

el_status el_cpu_lane_create(dnnl_engine_t engine, el_packed_cache *cache, bool bf16, el_lane **out,
                             el_error *err)
{
    el_lane *lane = calloc(1, sizeof *lane);
    if (!lane) return el_fail_nomem(err, "creating a lane");
    lane->engine = engine;
    lane->cache = cache;
    lane->bf16 = bf16;
    el_status status = lane_init(lane, err);
    if (status != EL_OK) {
        el_cpu_lane_destroy(lane);
        return status;
    }
    *out = lane;
    return EL_OK;
}

void el_cpu_lane_destroy(el_lane *lane)
{
    if (!lane) return;
    if (lane->attributes) dnnl_primitive_attr_destroy(lane->attributes);
    if (lane->stream) dnnl_stream_destroy(lane->stream);
    free(lane->scratchpad.memory);
    free(lane->staging.memory);
    free(lane->strips[0].memory);
    free(lane->strips[1].memory);
    for (size_t i = 0; i < EL_COUNT(lane->rounded); i++)
        free(lane->rounded[i].memory);
    free(lane);
}

el_status el_cpu_scratch_reserve(el_cpu_scratch *scratch, size_t bytes, el_error *err)
{
    if (bytes <= scratch->bytes) return EL_OK;
    void *memory = el_allocate_aligned(bytes);
    if (!memory) return el_fail_nomem(err, "reserving scratch memory");
    free(scratch->memory);
    *scratch = (el_cpu_scratch){memory, bytes};
    return EL_OK;
}

el_cpu_modes el_cpu_enter(void)
{
    el_cpu_modes saved = {.openmp_threads = omp_get_max_threads()};
    omp_set_num_threads(1);
#ifdef __x86_64__
    saved.float_control = _mm_getcsr();
    _mm_setcsr(_MM_MASK_MASK | _MM_ROUND_NEAREST | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
#endif
    return saved;
}

void el_cpu_leave(el_cpu_modes saved)
{
    omp_set_num_threads(saved.openmp_threads);
#ifdef __x86_64__
    _mm_setcsr(saved.float_control);
#endif
}

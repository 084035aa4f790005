/* A CPU lane: a oneDNN stream, and the scratch memory that its operations share. */
#ifndef EL_BACKEND_CPU_LANE_H
#define EL_BACKEND_CPU_LANE_H

#include "trainer/backend/backend.h"
#include "trainer/backend/cpu/dnnl_compat.h"

/* Grows as operations are created, and holds nothing from one call to the next. */
typedef struct {
    void *memory;
    size_t bytes;
} el_cpu_scratch;

typedef struct el_packed_cache el_packed_cache;

struct el_lane {
    dnnl_engine_t engine; /* these two are borrowed */
    el_packed_cache *cache;
    bool bf16;
    dnnl_stream_t stream;
    dnnl_primitive_attr_t attributes; /* for every primitive */
    el_cpu_scratch scratchpad;        /* lent to the running primitive */
    el_cpu_scratch staging;           /* for a result on its way from one primitive to another */
    el_cpu_scratch strips[2];         /* for a product's two operands */
    el_cpu_scratch rounded[2];        /* for a convolution's two sides in bf16 */
};

/* Turns oneDNN's status into ours. `doing` completes "while ...". */
el_status el_cpu_check(dnnl_status_t status, const char *doing, el_error *err);

el_status el_cpu_lane_create(dnnl_engine_t engine, el_packed_cache *cache, bool bf16, el_lane **out,
                             el_error *err);
void el_cpu_lane_destroy(el_lane *lane);
el_status el_cpu_scratch_reserve(el_cpu_scratch *scratch, size_t bytes, el_error *err);

/* The calling thread's settings, which a lane replaces for the length of each call. */
typedef struct {
    int openmp_threads;
    unsigned float_control;
} el_cpu_modes;

/* Confines oneDNN to the calling thread, as its sums depend on the number of threads, and flushes
 * denormal numbers to zero, as they can be many times slower than others. */
el_cpu_modes el_cpu_enter(void);
void el_cpu_leave(el_cpu_modes saved);

#endif

/* Copies of weights in the layouts that kernels want. A layer has an operation for each
 * thread and batch size, and those that want the same layout share one copy. */
#ifndef EL_BACKEND_CPU_PACKING_H
#define EL_BACKEND_CPU_PACKING_H

#include <pthread.h>

#include "trainer/backend/cpu/primitive.h"

typedef struct el_packed_copy el_packed_copy;

/* All of a back end's copies. */
struct el_packed_cache {
    pthread_mutex_t lock;
    el_packed_copy *first;
};

typedef void el_pack_function(const el_op_spec *spec, float *to, const float *plain);

/* One pass's use of a copy. Zero is empty, and can be deinitialised. */
typedef struct {
    el_packed_cache *cache;
    el_packed_copy *copy;
    el_primitive reorder; /* makes the copy in a layout of oneDNN's, and `pack` in one of ours */
    el_pack_function *pack;
    const el_op_spec *spec;
} el_packing;

/* `owner` is el_op_spec's weights_owner. el_packing_deinit must follow even if this fails. */
el_status el_packing_init(el_packing *packing, const el_primitive *pass,
                          const_dnnl_memory_desc_t plain, const void *owner, el_error *err);
void el_packing_deinit(el_packing *packing);
/* For an operation whose whole state is a packing in a layout of ours, which must not depend on the
 * batch's size. They serve in, and as, its init and deinit. */
el_status el_packing_attach(el_op *op, size_t floats, el_pack_function *pack, el_error *err);
void el_packing_detach(el_op *op);
/* The weights in the pass's layout, copied anew if their version has changed. */
el_status el_packing_get(el_packing *packing, const el_op_values *values, const void **out,
                         el_error *err);

#endif

/* The CPU's operations, one table for each kind, and the rest of its arithmetic. All but the
 * updates, which must round as on every other back end, run between el_cpu_enter and el_cpu_leave.
 */
#ifndef EL_BACKEND_CPU_OPS_H
#define EL_BACKEND_CPU_OPS_H

#include "trainer/backend/cpu/lane.h"

typedef struct {
    const char *kernels; /* unless init names others */
    /* Both are NULL for an operation without state. deinit follows init even if that fails. */
    el_status (*init)(el_op *op, el_error *err);
    void (*deinit)(el_op *op);
    el_status (*forward)(el_op *op, const el_op_values *values, el_error *err);
    el_status (*backward)(el_op *op, const el_op_values *values, const el_op_gradients *gradients,
                          el_error *err);
} el_cpu_op_class;

struct el_op {
    const el_cpu_op_class *class;
    el_op_spec spec;
    el_lane *lane;
    void *state;
    char kernels[160];
};

extern const el_cpu_op_class el_cpu_transpose, el_cpu_direct, el_cpu_direct_bf16, el_cpu_patches,
    el_cpu_winograd, el_cpu_max_pool, el_cpu_average_pool, el_cpu_relu, el_cpu_dropout,
    el_cpu_linear, el_cpu_batch_norm;

/* Both are for convolutions without groups. The first is how many products go into one output. */
size_t el_cpu_patch_values(const el_op_spec *spec);
bool el_cpu_winograd_pays(const el_op_spec *spec);

void el_cpu_loss(const el_loss *loss);

/* Slots of the back-end table. None can fail. */
el_status el_cpu_add(el_lane *lane, float *sum, const float *a, const float *b, size_t count,
                     el_error *err);
el_status el_cpu_copy_channels(el_lane *lane, float *to, const float *from,
                               const el_channel_range *range, bool into_whole, el_error *err);
el_status el_cpu_update(el_lane *lane, const el_update *updates, size_t count, el_error *err);
el_status el_cpu_sum_squares(el_lane *lane, double *parts, const float *values, size_t count,
                             el_error *err);

#endif

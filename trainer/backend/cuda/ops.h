/* The GPU's operations, one table for each kind. All of them run with the lane's GPU selected, and
 * only queue their work. */
#ifndef EL_BACKEND_CUDA_OPS_H
#define EL_BACKEND_CUDA_OPS_H

#include "trainer/backend/cuda/kernels.h"
#include "trainer/backend/cuda/lane.h"

typedef struct {
    const char *kernels; /* init may add to it */
    /* Sets the operation's `needs`, and allocates no device memory. May be NULL. */
    el_status (*init)(el_op *op, el_error *err);
    el_status (*forward)(el_op *op, const el_op_values *values, el_error *err);
    el_status (*backward)(el_op *op, const el_op_values *values, const el_op_gradients *gradients,
                          el_error *err);
} el_cuda_op_class;

/* Device memory, in bytes. */
typedef struct {
    size_t scratch; /* the lane's, within a call */
    size_t own;     /* from a forward pass to its backward pass */
    size_t weights; /* likewise, but one for all operations with the same owner */
} el_op_needs;

struct el_op {
    const el_cuda_op_class *class;
    el_op_spec spec; /* each tensor has at most INT_MAX values */
    el_lane *lane;
    el_op_needs needs;
    void *own;
    el_weight_copy *weights;
    el_dnn_plan plans[EL_PASSES]; /* of a convolution */
    char kernels[160];
};

extern const el_cuda_op_class el_cuda_transpose, el_cuda_relu, el_cuda_convolution,
    el_cuda_max_pool, el_cuda_average_pool, el_cuda_dropout, el_cuda_linear, el_cuda_batch_norm;

/* As the table's, but this one leaves the operation without its memory, to ask what it needs. */
el_status el_cuda_op_plan(el_lane *lane, const el_op_spec *spec, el_op **out, el_error *err);
el_status el_cuda_op_create(el_lane *lane, const el_op_spec *spec, el_op **out, el_error *err);
void el_cuda_op_destroy(el_op *op);

static inline bool el_is_bf16(const el_lane *lane)
{
    return lane->precision == EL_BF16;
}

/* EL_INVALID if they are more than a tensor can hold. */
el_status el_cuda_check_size(size_t batch, el_shape shape, el_error *err);
/* A batch's activations, in parts that suit a kernel which goes over them once. */
static inline el_matrix el_cuda_matrix(const el_lane *lane, size_t batch, el_shape shape)
{
    /* An index loads its channels' parameters once for this many rows. */
    enum { ROWS_PER_INDEX = 16, LEAST_INDICES = 1 << 17 };
    size_t rows = batch * shape.height * shape.width;
    size_t to_fill_the_gpu = EL_MIN(rows, LEAST_INDICES / el_packs_in((uint32_t)shape.channels));
    size_t parts = EL_MAX((rows - 1) / ROWS_PER_INDEX + 1, to_fill_the_gpu);
    return (el_matrix){(uint32_t)rows, (uint32_t)shape.channels, (uint32_t)parts, el_is_bf16(lane)};
}

#endif

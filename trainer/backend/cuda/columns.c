#include "trainer/backend/cuda/columns.h"

/* Enough indices to fill any GPU, but with enough rows each that their parts weigh little. These
 * decide the bits, so they never follow from the GPU. */
enum { MOST_INDICES = 1 << 17, LEAST_ROWS = 32, FOLDED_PARTS = 128 };

el_matrix el_columns_matrix(const el_op *op)
{
    el_matrix m = el_cuda_matrix(op->lane, op->spec.batch, op->spec.output);
    m.parts =
        EL_MIN((m.rows - 1) / LEAST_ROWS + 1, (MOST_INDICES - 1) / el_packs_in(m.columns) + 1);
    return m;
}

size_t el_columns_scratch_bytes(const el_op *op)
{
    el_matrix m = el_columns_matrix(op);
    size_t parts = m.parts + (m.parts > FOLDED_PARTS ? FOLDED_PARTS : 0);
    return parts * 2 * m.columns * sizeof(float);
}

el_parts el_columns_parts(const el_op *op)
{
    el_matrix m = el_columns_matrix(op);
    return (el_parts){op->lane->scratch, m.parts, m.columns};
}

el_status el_columns_fold(const el_op *op, el_parts *out, el_error *err)
{
    el_parts parts = *out = el_columns_parts(op);
    if (parts.count <= FOLDED_PARTS) return EL_OK;
    size_t width = (size_t)2 * parts.columns;
    *out = (el_parts){parts.values + parts.count * width, FOLDED_PARTS, parts.columns};
    el_fold_args args = {*out, parts};
    return el_cuda_check(el_launch_fold(&op->lane->queue, &args, FOLDED_PARTS * width),
                         "summing over pixels", err);
}

el_status el_bias_add(const el_op *op, const el_op_values *values, el_error *err)
{
    if (!op->spec.has_bias) return EL_OK;
    el_add_bias_args args = {el_cuda_matrix(op->lane, op->spec.batch, op->spec.output),
                             values->output, values->bias};
    return el_cuda_check(el_launch_add_bias(&op->lane->queue, &args, el_matrix_indices(args.m)),
                         "adding a bias", err);
}

el_status el_bias_sum_gradient(const el_op *op, const el_op_gradients *gradients, el_error *err)
{
    const char *doing = "summing a bias's gradient";
    const el_cuda_queue *queue = &op->lane->queue;
    if (!op->spec.has_bias || !op->spec.needs_weight_gradient) return EL_OK;
    el_sum_columns_args sum = {el_columns_matrix(op), gradients->output, el_columns_parts(op)};
    EL_CUDA_TRY(el_launch_sum_columns(queue, &sum, el_matrix_indices(sum.m)), doing);
    el_finish_gradients_args finish = {.bias_gradient = gradients->bias};
    EL_TRY(el_columns_fold(op, &finish.parts, err));
    return el_cuda_check(el_launch_finish_gradients(queue, &finish, sum.m.columns), doing, err);
}

/* The operations that keep each value in its place: ReLU, dropout, and flattening, which in this
 * layout is a copy. */
#include "trainer/backend/cuda/kernels.h"
#include "trainer/backend/cuda/ops.h"

static size_t count_of(const el_op *op)
{
    return op->spec.batch * el_shape_count(op->spec.input);
}

static el_status gate(el_op *op, el_gate_args args, el_error *err)
{
    return el_cuda_check(el_launch_gate(&op->lane->queue, &args, count_of(op)), "running a ReLU",
                         err);
}

static el_status relu_forward(el_op *op, const el_op_values *values, el_error *err)
{
    return gate(op, (el_gate_args){values->output, values->input, values->input}, err);
}

static el_status relu_backward(el_op *op, const el_op_values *values,
                               const el_op_gradients *gradients, el_error *err)
{
    if (!op->spec.needs_input_gradient) return EL_OK;
    return gate(op, (el_gate_args){gradients->input, gradients->output, values->output}, err);
}

const el_cuda_op_class el_cuda_relu = {
    .kernels = "our own", .forward = relu_forward, .backward = relu_backward};

static el_status drop(el_op *op, const el_op_values *values, float *to, const float *from,
                      el_error *err)
{
    el_drop_args args = {to, from, values->training ? op->spec.chance : 0, values->key};
    return el_cuda_check(el_launch_drop(&op->lane->queue, &args, count_of(op)), "running a dropout",
                         err);
}

static el_status dropout_forward(el_op *op, const el_op_values *values, el_error *err)
{
    return drop(op, values, values->output, values->input, err);
}

static el_status dropout_backward(el_op *op, const el_op_values *values,
                                  const el_op_gradients *gradients, el_error *err)
{
    if (!op->spec.needs_input_gradient) return EL_OK;
    return drop(op, values, gradients->input, gradients->output, err);
}

const el_cuda_op_class el_cuda_dropout = {
    .kernels = "our own", .forward = dropout_forward, .backward = dropout_backward};

static el_status flatten_forward(el_op *op, const el_op_values *values, el_error *err)
{
    return el_cuda_lane_copy(op->lane, values->output, values->input, count_of(op) * sizeof(float),
                             err);
}

static el_status flatten_backward(el_op *op, const el_op_values *values,
                                  const el_op_gradients *gradients, el_error *err)
{
    (void)values;
    if (!op->spec.needs_input_gradient) return EL_OK;
    return el_cuda_lane_copy(op->lane, gradients->input, gradients->output,
                             count_of(op) * sizeof(float), err);
}

const el_cuda_op_class el_cuda_flatten = {
    .kernels = "copy", .forward = flatten_forward, .backward = flatten_backward};

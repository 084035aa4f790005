/* ReLU and dropout. */
#include "trainer/backend/cuda/ops.h"

static el_status gate(el_op *op, float *to, const float *from, const float *gates, el_error *err)
{
    el_gate_args args = {el_cuda_matrix(op->lane, op->spec.batch, op->spec.input), to, from, gates};
    return el_cuda_check(el_launch_gate(&op->lane->queue, &args, el_matrix_indices(args.m)),
                         "running a ReLU", err);
}

static el_status relu_forward(el_op *op, const el_op_values *values, el_error *err)
{
    return gate(op, values->output, values->input, values->input, err);
}

static el_status relu_backward(el_op *op, const el_op_values *values,
                               const el_op_gradients *gradients, el_error *err)
{
    if (!op->spec.needs_input_gradient) return EL_OK;
    return gate(op, gradients->input, gradients->output, values->output, err);
}

const el_cuda_op_class el_cuda_relu = {"our own", NULL, relu_forward, relu_backward};

static el_status drop(el_op *op, const el_op_values *values, float *to, const float *from,
                      el_error *err)
{
    el_shape shape = op->spec.input;
    el_drop_args args = {.m = el_cuda_matrix(op->lane, op->spec.batch, shape),
                         .out = to,
                         .values = from,
                         .key = values->key,
                         .pixels = (uint32_t)(shape.height * shape.width),
                         .chance = values->training ? op->spec.chance : 0};
    return el_cuda_check(el_launch_drop(&op->lane->queue, &args, el_matrix_indices(args.m)),
                         "running a dropout", err);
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

const el_cuda_op_class el_cuda_dropout = {"our own", NULL, dropout_forward, dropout_backward};

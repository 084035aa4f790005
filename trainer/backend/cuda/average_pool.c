#include "trainer/backend/cuda/kernels.h"
#include "trainer/backend/cuda/ops.h"

static el_status pool(el_op *op, float *to, const float *from, bool forwards, el_error *err)
{
    el_shape source = forwards ? op->spec.input : op->spec.output;
    el_shape result = forwards ? op->spec.output : op->spec.input;
    el_average_args args = {.out = to,
                            .values = from,
                            .out_height = result.height,
                            .out_width = result.width,
                            .height = source.height,
                            .width = source.width,
                            .forwards = forwards};
    el_pool_windows(&op->spec, &args.down, &args.across);
    size_t count = op->spec.batch * el_shape_count(result);
    return el_cuda_check(el_launch_average(&op->lane->queue, &args, count), "averaging", err);
}

static el_status forward(el_op *op, const el_op_values *values, el_error *err)
{
    return pool(op, values->output, values->input, true, err);
}

static el_status backward(el_op *op, const el_op_values *values, const el_op_gradients *gradients,
                          el_error *err)
{
    (void)values;
    if (!op->spec.needs_input_gradient) return EL_OK;
    return pool(op, gradients->input, gradients->output, false, err);
}

const el_cuda_op_class el_cuda_average_pool = {
    .kernels = "our own", .forward = forward, .backward = backward};

#include "trainer/backend/cuda/ops.h"

/* A float must hold the number of any cell of the window. */
enum { WINDOW_LIMIT = 4096 };

static el_pool_args pool_args(const el_op *op, float *to, const float *from, bool forwards)
{
    el_shape source = forwards ? op->spec.input : op->spec.output;
    el_shape result = forwards ? op->spec.output : op->spec.input;
    el_pool_args args = {.m = el_cuda_matrix(op->lane, op->spec.batch, result),
                         .out = to,
                         .values = from,
                         .out_height = (uint32_t)result.height,
                         .out_width = (uint32_t)result.width,
                         .height = (uint32_t)source.height,
                         .width = (uint32_t)source.width,
                         .forwards = forwards};
    args.m.parts = args.m.rows;
    el_pool_windows(&op->spec, &args.down, &args.across);
    return args;
}

static el_status average(const el_op *op, el_pool_args args, el_error *err)
{
    return el_cuda_check(el_launch_average(&op->lane->queue, &args, el_matrix_indices(args.m)),
                         "averaging", err);
}

static el_status average_forward(el_op *op, const el_op_values *values, el_error *err)
{
    return average(op, pool_args(op, values->output, values->input, true), err);
}

static el_status average_backward(el_op *op, const el_op_values *values,
                                  const el_op_gradients *gradients, el_error *err)
{
    (void)values;
    if (!op->spec.needs_input_gradient) return EL_OK;
    return average(op, pool_args(op, gradients->input, gradients->output, false), err);
}

const el_cuda_op_class el_cuda_average_pool = {"our own", NULL, average_forward, average_backward};

static el_status max_init(el_op *op, el_error *err)
{
    if (op->spec.window.size > WINDOW_LIMIT)
        return el_fail(err, EL_INVALID, "on a GPU a max pool's window is at most %d wide",
                       WINDOW_LIMIT);
    if (op->spec.needs_input_gradient)
        op->needs.scratch = op->spec.batch * el_shape_count(op->spec.output) * sizeof(float);
    return EL_OK;
}

static el_status pick(const el_op *op, el_pool_args args, el_error *err)
{
    return el_cuda_check(el_launch_pick(&op->lane->queue, &args, el_matrix_indices(args.m)),
                         "pooling", err);
}

static el_status max_forward(el_op *op, const el_op_values *values, el_error *err)
{
    return pick(op, pool_args(op, values->output, values->input, true), err);
}

/* Finding the winners again costs a little time, and keeping them would cost memory. */
static el_status max_backward(el_op *op, const el_op_values *values,
                              const el_op_gradients *gradients, el_error *err)
{
    if (!op->spec.needs_input_gradient) return EL_OK;
    el_pool_args again = pool_args(op, NULL, values->input, true);
    el_pool_args back = pool_args(op, gradients->input, gradients->output, false);
    again.winners = back.winners = op->lane->scratch;
    EL_TRY(pick(op, again, err));
    return el_cuda_check(
        el_launch_pass_to_picked(&op->lane->queue, &back, el_matrix_indices(back.m)),
        "pooling backwards", err);
}

const el_cuda_op_class el_cuda_max_pool = {"our own", max_init, max_forward, max_backward};

/* Flattening, and bringing images into the activations' layout and type. */
#include "trainer/backend/cuda/ops.h"

static el_status reorder(el_op *op, float *to, const float *from, bool forwards, el_error *err)
{
    bool flattens = op->spec.kind == EL_OP_FLATTEN;
    bool to_plain = flattens == forwards;
    el_shape shape = flattens ? op->spec.input : op->spec.output;
    el_reorder_args args = {.plain = to_plain ? to : (float *)from,
                            .channels_last = to_plain ? (float *)from : to,
                            .count = (uint32_t)op->spec.batch,
                            .channels = (uint32_t)shape.channels,
                            .pixels = (uint32_t)(shape.height * shape.width),
                            .plain_bf16 = flattens && el_is_bf16(op->lane),
                            .last_bf16 = el_is_bf16(op->lane),
                            .to_plain = to_plain};
    return el_cuda_check(el_launch_reorder(&op->lane->queue, &args, el_reorder_indices(&args)),
                         "transposing", err);
}

static el_status forward(el_op *op, const el_op_values *values, el_error *err)
{
    return reorder(op, values->output, values->input, true, err);
}

static el_status backward(el_op *op, const el_op_values *values, const el_op_gradients *gradients,
                          el_error *err)
{
    (void)values;
    if (!op->spec.needs_input_gradient) return EL_OK;
    return reorder(op, gradients->input, gradients->output, false, err);
}

const el_cuda_op_class el_cuda_transpose = {"our own", NULL, forward, backward};

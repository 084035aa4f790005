/* ReLU. Its comparisons are written so that a NaN passes, where oneDNN's would make it a zero. */
#include "common/base/machine.h"
#include "trainer/backend/cpu/ops.h"

/* Copies the values whose gates are not zero or below, and clears the others. */
EL_VECTOR_LOOP static void gate(float *restrict out, const float *values, const float *gates,
                                size_t count)
{
    for (size_t i = 0; i < count; i++) {
        float value = values[i];
        out[i] = gates[i] <= 0 ? 0 : value;
    }
}

static el_status forward(el_op *op, const el_op_values *values, el_error *err)
{
    (void)err;
    size_t count = op->spec.batch * el_shape_count(op->spec.input);
    gate(values->output, values->input, values->input, count);
    return EL_OK;
}

static el_status backward(el_op *op, const el_op_values *values, const el_op_gradients *gradients,
                          el_error *err)
{
    (void)err;
    size_t count = op->spec.batch * el_shape_count(op->spec.input);
    if (op->spec.needs_input_gradient)
        gate(gradients->input, gradients->output, values->output, count);
    return EL_OK;
}

const el_cpu_op_class el_cpu_relu = {.kernels = "loops", .forward = forward, .backward = backward};

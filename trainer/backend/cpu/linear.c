/* Linear layers, and convolutions of single pixels, as matrix products on the plain weights.
 * oneDNN's primitives would need repacked copies of those and of their gradient, which costs more
 * than it saves on a micro-batch. */
#include "trainer/backend/cpu/ops.h"
#include "trainer/backend/cpu/product.h"

static el_product product_of(const el_op *op)
{
    const el_op_spec *spec = &op->spec;
    return (el_product){el_pixels(spec->batch, spec->output), spec->input.channels,
                        spec->output.channels, op->lane};
}

static el_status init(el_op *op, el_error *err)
{
    return el_product_reserve(product_of(op), err);
}

static el_status forward(el_op *op, const el_op_values *values, el_error *err)
{
    return el_product_forward(product_of(op), values->output, values->input, values->weight,
                              op->spec.has_bias ? values->bias : NULL, err);
}

static el_status backward(el_op *op, const el_op_values *values, const el_op_gradients *gradients,
                          el_error *err)
{
    el_product p = product_of(op);
    if (op->spec.needs_input_gradient)
        EL_TRY(el_product_to_input(p, gradients->input, gradients->output, values->weight, err));
    if (!op->spec.needs_weight_gradient) return EL_OK;
    if (op->spec.has_bias) el_product_to_bias(&op->spec, gradients->bias, gradients->output);
    return el_product_to_weight(p, gradients->weight, false, gradients->output, values->input, err);
}

const el_cpu_op_class el_cpu_linear = {
    .kernels = "sgemm", .init = init, .forward = forward, .backward = backward};

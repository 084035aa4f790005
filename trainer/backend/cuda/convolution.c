/* Convolution on cuDNN. */
#include "common/base/text.h"
#include "trainer/backend/cuda/columns.h"
#include "trainer/backend/cuda/weights.h"

/* A weight gradient that must be converted lies in the scratch, after cuDNN's workspace. */
static size_t gradient_offset(const el_op *op)
{
    return (op->plans[EL_TO_WEIGHT].workspace_bytes + 255) / 256 * 256;
}

static el_status init(el_op *op, el_error *err)
{
    const el_op_spec *spec = &op->spec;
    const el_dnn_target target = {.handle = op->lane->dnn, .precision = op->lane->precision};
    const bool is_needed[] = {true, spec->needs_input_gradient, spec->needs_weight_gradient};
    op->needs.weights = el_weights_bytes(op);
    for (el_dnn_pass pass = EL_FORWARD; pass < EL_PASSES; pass++) {
        if (!is_needed[pass]) continue;
        el_dnn_plan *plan = &op->plans[pass];
        EL_TRY(el_dnn_plan_init(plan, &target, spec, pass, err));
        el_append(op->kernels, sizeof op->kernels, "; %s: engine %d", el_dnn_pass_names[pass],
                  (int)plan->engine);
        op->needs.scratch = EL_MAX(op->needs.scratch, plan->workspace_bytes);
    }
    if (!spec->needs_weight_gradient) return EL_OK;
    op->needs.scratch = EL_MAX(op->needs.scratch, gradient_offset(op) + op->needs.weights);
    if (spec->has_bias) op->needs.scratch = EL_MAX(op->needs.scratch, el_columns_scratch_bytes(op));
    return EL_OK;
}

static el_status run(const el_op *op, el_dnn_pass pass, const void *input, const void *filter,
                     const void *output, el_error *err)
{
    const void *const tensors[] = {input, filter, output};
    return el_dnn_plan_run(&op->plans[pass], op->lane->dnn, tensors, op->lane->scratch, err);
}

static el_status forward(el_op *op, const el_op_values *values, el_error *err)
{
    EL_TRY(el_weights_refresh(op, values, err));
    EL_TRY(run(op, EL_FORWARD, values->input, el_weights_of(op, values), values->output, err));
    return el_bias_add(op, values, err);
}

static el_status to_weight(el_op *op, const el_op_values *values, const el_op_gradients *gradients,
                           el_error *err)
{
    if (!op->weights)
        return run(op, EL_TO_WEIGHT, values->input, gradients->weight, gradients->output, err);
    void *gradient = (char *)op->lane->scratch + gradient_offset(op);
    EL_TRY(run(op, EL_TO_WEIGHT, values->input, gradient, gradients->output, err));
    return el_weights_make_plain(op, gradients->weight, gradient, err);
}

static el_status backward(el_op *op, const el_op_values *values, const el_op_gradients *gradients,
                          el_error *err)
{
    EL_TRY(el_bias_sum_gradient(op, gradients, err));
    if (op->spec.needs_weight_gradient) EL_TRY(to_weight(op, values, gradients, err));
    if (!op->spec.needs_input_gradient) return EL_OK;
    return run(op, EL_TO_INPUT, gradients->input, el_weights_of(op, values), gradients->output,
               err);
}

const el_cuda_op_class el_cuda_convolution = {"cuDNN", init, forward, backward};

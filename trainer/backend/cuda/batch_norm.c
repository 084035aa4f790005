/* Batch norm, with the addition and the ReLU after it. The operation's own memory holds the batch's
 * mean and variance, and then the ReLU's gates. */
#include "trainer/backend/cuda/columns.h"

static size_t statistic_floats(const el_op *op)
{
    return (size_t)el_packs_in((uint32_t)op->spec.input.channels) * EL_PACK;
}

/* In place of the output, where a backward pass would read that. */
static bool keeps_gates(const el_op_spec *spec)
{
    return el_backward_reads(spec).output && (spec->adds || spec->needs_input_gradient);
}

static uint8_t *gates_of(const el_op *op)
{
    if (!keeps_gates(&op->spec)) return NULL;
    return (uint8_t *)op->own + 2 * statistic_floats(op) * sizeof(float);
}

static el_status init(el_op *op, el_error *err)
{
    (void)err;
    el_matrix m = el_columns_matrix(op);
    if (op->spec.needs_weight_gradient) op->needs.scratch = el_columns_scratch_bytes(op);
    op->needs.own = 2 * statistic_floats(op) * sizeof(float);
    if (keeps_gates(&op->spec)) op->needs.own += (size_t)m.rows * el_packs_in(m.columns);
    return EL_OK;
}

static el_norm_tensors tensors_of(const el_op *op, const el_op_values *values)
{
    el_norm_tensors tensors = {values->mean, values->variance, values->weight, values->bias,
                               (float)EL_BATCH_NORM_EPSILON};
    if (!values->training) return tensors;
    tensors.mean = op->own;
    tensors.variance = tensors.mean + statistic_floats(op);
    return tensors;
}

static el_status measure(el_op *op, const el_op_values *values, el_error *err)
{
    const char *doing = "training a batch norm";
    const el_cuda_queue *queue = &op->lane->queue;
    float *own = op->own;
    EL_ASSERT(op->spec.needs_weight_gradient);
    EL_TRY(el_batch_norm_check(&op->spec, err));
    el_sum_moments_args sum = {el_columns_matrix(op), values->input, el_columns_parts(op)};
    EL_CUDA_TRY(el_launch_sum_moments(queue, &sum, el_matrix_indices(sum.m)), doing);
    el_finish_moments_args finish = {.m = sum.m,
                                     .input = values->input,
                                     .mean = own,
                                     .variance = own + statistic_floats(op),
                                     .mean_again = values->mean,
                                     .unbiased_variance = values->variance};
    EL_TRY(el_columns_fold(op, &finish.parts, err));
    return el_cuda_check(el_launch_finish_moments(queue, &finish, sum.m.columns), doing, err);
}

static el_status forward(el_op *op, const el_op_values *values, el_error *err)
{
    if (values->training) EL_TRY(measure(op, values, err));
    el_normalise_args args = {el_cuda_matrix(op->lane, op->spec.batch, op->spec.input),
                              tensors_of(op, values),
                              values->output,
                              values->input,
                              op->spec.adds ? values->addend : NULL,
                              gates_of(op),
                              op->spec.rectifies};
    return el_cuda_check(el_launch_normalise(&op->lane->queue, &args, el_matrix_indices(args.m)),
                         "applying a batch norm", err);
}

static el_status sum_gradients(el_op *op, el_norm_return from, const el_op_gradients *gradients,
                               el_error *err)
{
    const char *doing = "running a batch norm backwards";
    const el_cuda_queue *queue = &op->lane->queue;
    el_sum_gradients_args sum = {el_columns_matrix(op), from, el_columns_parts(op)};
    EL_CUDA_TRY(el_launch_sum_gradients(queue, &sum, el_matrix_indices(sum.m)), doing);
    el_finish_gradients_args finish = {.bias_gradient = gradients->bias,
                                       .weight_gradient = gradients->weight,
                                       .variance = from.tensors.variance,
                                       .epsilon = from.tensors.epsilon};
    EL_TRY(el_columns_fold(op, &finish.parts, err));
    return el_cuda_check(el_launch_finish_gradients(queue, &finish, sum.m.columns), doing, err);
}

static el_status backward(el_op *op, const el_op_values *values, const el_op_gradients *gradients,
                          el_error *err)
{
    const el_op_spec *spec = &op->spec;
    EL_ASSERT(values->training == spec->needs_weight_gradient);
    el_reads reads = el_backward_reads(spec);
    el_pass_back_args args = {.m = el_cuda_matrix(op->lane, spec->batch, spec->input),
                              .from = {.tensors = tensors_of(op, values),
                                       .gradient = gradients->output,
                                       .more_gradient = spec->adds ? gradients->more_output : NULL,
                                       .input = reads.input ? values->input : NULL,
                                       .gates = gates_of(op),
                                       .gated = spec->adds ? gradients->addend : NULL,
                                       .rectifies = spec->rectifies},
                              .out = spec->needs_input_gradient ? gradients->input : NULL};
    if (values->training) {
        EL_TRY(sum_gradients(op, args.from, gradients, err));
        args.bias_gradient = gradients->bias;
        args.weight_gradient = gradients->weight;
        if (spec->adds)
            args.from =
                (el_norm_return){args.from.tensors, gradients->addend, .input = values->input};
    }
    if (!args.out && !args.from.gated) return EL_OK;
    return el_cuda_check(el_launch_pass_back(&op->lane->queue, &args, el_matrix_indices(args.m)),
                         "running a batch norm backwards", err);
}

const el_cuda_op_class el_cuda_batch_norm = {"our own", init, forward, backward};

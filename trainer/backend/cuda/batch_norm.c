/* Batch norm on cuDNN, in its plain spatial mode: the faster persistent one can overflow. */
#include "trainer/backend/cuda/kernels.h"
#include "trainer/backend/cuda/ops.h"

static const cudnnBatchNormMode_t mode = CUDNN_BATCHNORM_SPATIAL;

/* What the forward pass leaves for the backward pass; each is [channels], in device memory. */
typedef struct {
    void *mean, *inverse_deviation;
} batch_norm;

static size_t channel_bytes(const el_op *op)
{
    return op->spec.input.channels * sizeof(float);
}

static el_status init(el_op *op, el_error *err)
{
    batch_norm *self = op->state;
    EL_TRY(el_cuda_allocate(&op->lane->queue, channel_bytes(op), &self->mean, err));
    EL_TRY(el_cuda_allocate(&op->lane->queue, channel_bytes(op), &self->inverse_deviation, err));
    if (op->spec.needs_input_gradient || !op->spec.needs_weight_gradient) return EL_OK;
    /* cuDNN computes the input's gradient whether it is wanted or not. */
    return el_cuda_lane_reserve(
        op->lane, op->spec.batch * el_shape_count(op->spec.input) * sizeof(float), err);
}

static void deinit(el_op *op)
{
    batch_norm *self = op->state;
    el_cuda_release(&op->lane->queue, self->mean);
    el_cuda_release(&op->lane->queue, self->inverse_deviation);
}

/* cuDNN blends the batch's statistics into running ones. Given all of the weight they replace them,
 * as long as no NaN is left there to be multiplied by zero. */
static el_status train(el_op *op, const el_op_values *values, el_error *err)
{
    const char *doing = "training a batch norm";
    const batch_norm *self = op->state;
    EL_TRY(el_batch_norm_check(&op->spec, err));
    EL_CUDA_TRY(el_cuda_fill(op->lane->queue.stream, values->mean, 0, channel_bytes(op)), doing);
    EL_CUDA_TRY(el_cuda_fill(op->lane->queue.stream, values->variance, 0, channel_bytes(op)),
                doing);
    return el_dnn_check(cudnnBatchNormalizationForwardTraining(
                            op->lane->dnn, mode, &el_one, &el_zero, op->input, values->input,
                            op->output, values->output, op->channels, values->weight, values->bias,
                            1.0, values->mean, values->variance, EL_BATCH_NORM_EPSILON, self->mean,
                            self->inverse_deviation),
                        doing, err);
}

static el_status forward(el_op *op, const el_op_values *values, el_error *err)
{
    if (values->training) return train(op, values, err);
    return el_dnn_check(cudnnBatchNormalizationForwardInference(
                            op->lane->dnn, mode, &el_one, &el_zero, op->input, values->input,
                            op->output, values->output, op->channels, values->weight, values->bias,
                            values->mean, values->variance, EL_BATCH_NORM_EPSILON),
                        "applying a batch norm", err);
}

static el_status pass_back_alone(el_op *op, const el_op_values *values,
                                 const el_op_gradients *gradients, el_error *err)
{
    if (!op->spec.needs_input_gradient) return EL_OK;
    el_shape shape = op->spec.input;
    el_rescale_args args = {gradients->input,
                            gradients->output,
                            values->weight,
                            values->variance,
                            shape.channels,
                            shape.height * shape.width,
                            (float)EL_BATCH_NORM_EPSILON};
    size_t count = op->spec.batch * el_shape_count(shape);
    return el_cuda_check(el_launch_rescale(&op->lane->queue, &args, count),
                         "running a frozen batch norm backwards", err);
}

static el_status backward(el_op *op, const el_op_values *values, const el_op_gradients *gradients,
                          el_error *err)
{
    EL_ASSERT(values->training == op->spec.needs_weight_gradient);
    if (!values->training) return pass_back_alone(op, values, gradients, err);
    const batch_norm *self = op->state;
    void *input_gradient = op->spec.needs_input_gradient ? gradients->input : op->lane->scratch;
    return el_dnn_check(cudnnBatchNormalizationBackward(
                            op->lane->dnn, mode, &el_one, &el_zero, &el_one, &el_zero, op->input,
                            values->input, op->output, gradients->output, op->input, input_gradient,
                            op->channels, values->weight, gradients->weight, gradients->bias,
                            EL_BATCH_NORM_EPSILON, self->mean, self->inverse_deviation),
                        "running a batch norm backwards", err);
}

const el_cuda_op_class el_cuda_batch_norm = {"cuDNN", sizeof(batch_norm), init, deinit, forward,
                                             backward};

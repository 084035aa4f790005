/* Batch norm, across a pixel's channels at once. Sums over the pixels are kept in double precision,
 * since a channel can have millions. */
#include <stdlib.h>

#include "trainer/backend/cpu/ops.h"

/* The operation's state: each is [channels]. The first two last until the backward pass. */
typedef struct {
    double *mean, *scale; /* the scale is one over the standard deviation */
    double *sum, *product;
    size_t channels, pixels;
} moments;

static moments moments_of(const el_op *op)
{
    double *state = op->state;
    el_shape shape = op->spec.input;
    size_t channels = shape.channels;
    return (moments){state,
                     state + channels,
                     state + 2 * channels,
                     state + 3 * channels,
                     channels,
                     op->spec.batch * shape.height * shape.width};
}

static el_status init(el_op *op, el_error *err)
{
    op->state = calloc(4 * op->spec.input.channels, sizeof(double));
    return op->state ? EL_OK : el_fail_nomem(err, "creating a batch norm");
}

static void deinit(el_op *op)
{
    free(op->state);
}

static void clear_sums(moments m)
{
    for (size_t c = 0; c < m.channels; c++)
        m.sum[c] = m.product[c] = 0;
}

/* In two passes: the mean of the squares would lose a small variance around a large mean. */
EL_VECTOR_LOOP static void measure(moments m, const el_op_values *values)
{
    clear_sums(m);
    const float *end = values->input + m.pixels * m.channels;
    for (const float *pixel = values->input; pixel < end; pixel += m.channels)
        for (size_t c = 0; c < m.channels; c++)
            m.sum[c] += pixel[c];
    for (size_t c = 0; c < m.channels; c++)
        m.mean[c] = m.sum[c] / (double)m.pixels;
    for (const float *pixel = values->input; pixel < end; pixel += m.channels)
        for (size_t c = 0; c < m.channels; c++)
            m.product[c] += (pixel[c] - m.mean[c]) * (pixel[c] - m.mean[c]);
    for (size_t c = 0; c < m.channels; c++) {
        m.scale[c] = 1 / sqrt(m.product[c] / (double)m.pixels + EL_BATCH_NORM_EPSILON);
        values->mean[c] = (float)m.mean[c];
        values->variance[c] = (float)(m.product[c] / (double)(m.pixels - 1));
    }
}

EL_VECTOR_LOOP static void normalise(moments m, const el_op_values *values)
{
    for (size_t at = 0; at < m.pixels * m.channels; at += m.channels)
        for (size_t c = 0; c < m.channels; c++) {
            double normal = (values->input[at + c] - m.mean[c]) * m.scale[c];
            values->output[at + c] = (float)(normal * values->weight[c] + values->bias[c]);
        }
}

static el_status forward(el_op *op, const el_op_values *values, el_error *err)
{
    moments m = moments_of(op);
    if (values->training) {
        EL_TRY(el_batch_norm_check(&op->spec, err));
        measure(m, values);
    } else {
        for (size_t c = 0; c < m.channels; c++) {
            m.mean[c] = values->mean[c];
            m.scale[c] = 1 / sqrt(values->variance[c] + EL_BATCH_NORM_EPSILON);
        }
    }
    normalise(m, values);
    return EL_OK;
}

EL_VECTOR_LOOP static void sum_gradients(moments m, const float *input, const float *gradient)
{
    clear_sums(m);
    for (size_t at = 0; at < m.pixels * m.channels; at += m.channels)
        for (size_t c = 0; c < m.channels; c++) {
            m.sum[c] += gradient[at + c];
            m.product[c] += gradient[at + c] * (input[at + c] - m.mean[c]) * m.scale[c];
        }
}

/* An input moves its own output, and through the mean and the variance all of its channel's. */
EL_VECTOR_LOOP static void pass_back(moments m, const el_op_values *values,
                                     const el_op_gradients *gradients)
{
    double share = 1 / (double)m.pixels;
    for (size_t at = 0; at < m.pixels * m.channels; at += m.channels)
        for (size_t c = 0; c < m.channels; c++) {
            double normal = (values->input[at + c] - m.mean[c]) * m.scale[c];
            double own = gradients->output[at + c] - (m.sum[c] + normal * m.product[c]) * share;
            gradients->input[at + c] = (float)(own * m.scale[c] * values->weight[c]);
        }
}

EL_VECTOR_LOOP static void pass_back_alone(moments m, const el_op_values *values,
                                           const el_op_gradients *gradients)
{
    for (size_t at = 0; at < m.pixels * m.channels; at += m.channels)
        for (size_t c = 0; c < m.channels; c++)
            gradients->input[at + c] =
                (float)(gradients->output[at + c] * m.scale[c] * values->weight[c]);
}

static el_status backward(el_op *op, const el_op_values *values, const el_op_gradients *gradients,
                          el_error *err)
{
    (void)err;
    EL_ASSERT(values->training == op->spec.needs_weight_gradient);
    moments m = moments_of(op);
    if (!values->training) {
        if (op->spec.needs_input_gradient) pass_back_alone(m, values, gradients);
        return EL_OK;
    }
    sum_gradients(m, values->input, gradients->output);
    for (size_t c = 0; c < m.channels; c++) {
        gradients->weight[c] = (float)m.product[c];
        gradients->bias[c] = (float)m.sum[c];
    }
    if (op->spec.needs_input_gradient) pass_back(m, values, gradients);
    return EL_OK;
}

const el_cpu_op_class el_cpu_batch_norm = {"loops", init, deinit, forward, backward};

/* Batch norm, with the addition and the ReLU after it, across a pixel's channels at once. Sums over
 * the pixels are kept in double precision, since a channel can have millions. */
#include <stdlib.h>

#include "trainer/backend/cpu/ops.h"

/* The operation's state: each is [channels]. The first two last until the backward pass. */
typedef struct {
    double *mean, *scale; /* the scale is one over the standard deviation */
    double *sum, *product;
    float *pixel;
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
                     (float *)(state + 4 * channels),
                     channels,
                     op->spec.batch * shape.height * shape.width};
}

static el_status init(el_op *op, el_error *err)
{
    op->state = calloc(5 * op->spec.input.channels, sizeof(double));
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

/* Sums the values and their squares, less the first pixel's: around a large mean, plain squares
 * would lose a small variance. */
EL_VECTOR_LOOP static void measure(moments m, const el_op_values *values)
{
    clear_sums(m);
    const float *origin = values->input;
    for (size_t at = 0; at < m.pixels * m.channels; at += m.channels)
        for (size_t c = 0; c < m.channels; c++) {
            double distance = (double)values->input[at + c] - origin[c];
            m.sum[c] += distance;
            m.product[c] += distance * distance;
        }
    for (size_t c = 0; c < m.channels; c++) {
        double shift = m.sum[c] / (double)m.pixels;
        double squares = m.product[c] - m.sum[c] * shift;
        m.mean[c] = origin[c] + shift;
        m.scale[c] = 1 / sqrt(squares / (double)m.pixels + EL_BATCH_NORM_EPSILON);
        values->mean[c] = (float)m.mean[c];
        values->variance[c] = (float)(squares / (double)(m.pixels - 1));
    }
}

EL_LOOP_PART float normalised(moments m, const el_op_values *values, size_t at, size_t c)
{
    double normal = (values->input[at + c] - m.mean[c]) * m.scale[c];
    return (float)(normal * values->weight[c] + values->bias[c]);
}

/* A pixel at a time, so that each loop finds the last one's values in the cache. */
EL_VECTOR_LOOP static void normalise(moments m, const el_op_spec *spec, const el_op_values *values)
{
    for (size_t at = 0; at < m.pixels * m.channels; at += m.channels) {
        float *restrict out = values->output + at;
        for (size_t c = 0; c < m.channels; c++)
            out[c] = normalised(m, values, at, c);
        if (spec->adds)
            for (size_t c = 0; c < m.channels; c++)
                out[c] += values->addend[at + c];
        if (spec->rectifies)
            for (size_t c = 0; c < m.channels; c++)
                out[c] = out[c] <= 0 ? 0 : out[c];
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
    normalise(m, &op->spec, values);
    return EL_OK;
}

/* Where a pixel's gradient goes once it is past the ReLU: to where it is needed next. */
EL_LOOP_PART float *gated_place(moments m, const el_op_spec *spec, const el_op_gradients *gradients,
                                size_t at)
{
    if (spec->adds) return gradients->addend + at;
    return spec->needs_input_gradient ? gradients->input + at : m.pixel;
}

/* Gives a pixel's gradient before the ReLU, if there is one. */
EL_LOOP_PART const float *gate(moments m, const el_op_spec *spec, const el_op_values *values,
                               const el_op_gradients *gradients, size_t at)
{
    const float *gradient = gradients->output + at;
    if (!spec->rectifies) return gradient;
    float *restrict out = gated_place(m, spec, gradients, at);
    if (values->output && gradients->more_output)
        for (size_t c = 0; c < m.channels; c++) {
            float sum = gradient[c] + gradients->more_output[at + c];
            out[c] = values->output[at + c] <= 0 ? 0 : sum;
        }
    else if (values->output)
        for (size_t c = 0; c < m.channels; c++) {
            float value = gradient[c];
            out[c] = values->output[at + c] <= 0 ? 0 : value;
        }
    else
        for (size_t c = 0; c < m.channels; c++) {
            float value = gradient[c];
            out[c] = normalised(m, values, at, c) <= 0 ? 0 : value;
        }
    return out;
}

EL_VECTOR_LOOP static void sum_gradients(moments m, const el_op_spec *spec,
                                         const el_op_values *values,
                                         const el_op_gradients *gradients)
{
    clear_sums(m);
    for (size_t at = 0; at < m.pixels * m.channels; at += m.channels) {
        const float *gradient = gate(m, spec, values, gradients, at);
        for (size_t c = 0; c < m.channels; c++) {
            m.sum[c] += gradient[c];
            m.product[c] += gradient[c] * (values->input[at + c] - m.mean[c]) * m.scale[c];
        }
    }
}

/* An input moves its own output, and through the mean and the variance all of its channel's. */
EL_VECTOR_LOOP static void pass_back(moments m, const el_op_values *values, const float *gated,
                                     float *to_input)
{
    double share = 1 / (double)m.pixels;
    for (size_t at = 0; at < m.pixels * m.channels; at += m.channels)
        for (size_t c = 0; c < m.channels; c++) {
            double normal = (values->input[at + c] - m.mean[c]) * m.scale[c];
            double own = gated[at + c] - (m.sum[c] + normal * m.product[c]) * share;
            to_input[at + c] = (float)(own * m.scale[c] * values->weight[c]);
        }
}

EL_VECTOR_LOOP static void pass_back_alone(moments m, const el_op_spec *spec,
                                           const el_op_values *values,
                                           const el_op_gradients *gradients)
{
    for (size_t at = 0; at < m.pixels * m.channels; at += m.channels) {
        const float *gradient = gate(m, spec, values, gradients, at);
        if (!spec->needs_input_gradient) continue;
        for (size_t c = 0; c < m.channels; c++)
            gradients->input[at + c] = (float)(gradient[c] * m.scale[c] * values->weight[c]);
    }
}

static el_status backward(el_op *op, const el_op_values *values, const el_op_gradients *gradients,
                          el_error *err)
{
    (void)err;
    const el_op_spec *spec = &op->spec;
    EL_ASSERT(values->training == spec->needs_weight_gradient);
    moments m = moments_of(op);
    if (!values->training) {
        pass_back_alone(m, spec, values, gradients);
        return EL_OK;
    }
    sum_gradients(m, spec, values, gradients);
    for (size_t c = 0; c < m.channels; c++) {
        gradients->weight[c] = (float)m.product[c];
        gradients->bias[c] = (float)m.sum[c];
    }
    if (!spec->needs_input_gradient) return EL_OK;
    const float *gated = spec->rectifies ? gated_place(m, spec, gradients, 0) : gradients->output;
    pass_back(m, values, gated, gradients->input);
    return EL_OK;
}

const el_cpu_op_class el_cpu_batch_norm = {"loops", init, deinit, forward, backward};

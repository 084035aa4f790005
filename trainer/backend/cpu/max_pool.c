/* Max pooling, across a pixel's channels at once. oneDNN's would drop NaNs. The operation's state
 * holds, for each output, which pixel of the input won. */
#include <math.h>
#include <string.h>

#include "common/base/machine.h"
#include "trainer/backend/cpu/ops.h"

static inline void challenge(float *restrict best, uint32_t *restrict winners,
                             const float *restrict values, uint32_t pixel, size_t channels)
{
    for (size_t c = 0; c < channels; c++) {
        bool wins = (values[c] > best[c]) | (isnan(values[c]) != 0);
        best[c] = wins ? values[c] : best[c];
        winners[c] = wins ? pixel : winners[c];
    }
}

EL_VECTOR_LOOP static void pool_sample(const el_op_spec *spec, float *output, uint32_t *winners,
                                       const float *input)
{
    el_shape in = spec->input;
    for (size_t y = 0; y < spec->output.height; y++) {
        el_span rows = el_window_inputs(spec->window, y, in.height);
        for (size_t x = 0; x < spec->output.width; x++) {
            el_span columns = el_window_inputs(spec->window, x, in.width);
            for (size_t c = 0; c < in.channels; c++) {
                output[c] = -INFINITY;
                winners[c] = (uint32_t)(rows.start * in.width + columns.start);
            }
            for (size_t row = rows.start; row < rows.end; row++)
                for (size_t column = columns.start; column < columns.end; column++) {
                    size_t pixel = row * in.width + column;
                    challenge(output, winners, input + pixel * in.channels, (uint32_t)pixel,
                              in.channels);
                }
            output += in.channels;
            winners += in.channels;
        }
    }
}

static void unpool_sample(const el_op_spec *spec, float *input, const uint32_t *winners,
                          const float *output)
{
    size_t channels = spec->input.channels;
    size_t count = el_shape_count(spec->output);
    memset(input, 0, el_shape_count(spec->input) * sizeof *input);
    for (size_t first = 0; first < count; first += channels)
        for (size_t c = 0; c < channels; c++)
            input[winners[first + c] * channels + c] += output[first + c];
}

static el_status init(el_op *op, el_error *err)
{
    size_t count = op->spec.batch * el_shape_count(op->spec.output);
    op->state = el_allocate_aligned(count * sizeof(uint32_t));
    return op->state ? EL_OK : el_fail_nomem(err, "creating a pooling layer");
}

static void deinit(el_op *op)
{
    free(op->state);
}

static el_status forward(el_op *op, const el_op_values *values, el_error *err)
{
    (void)err;
    uint32_t *winners = op->state;
    size_t in = el_shape_count(op->spec.input);
    size_t out = el_shape_count(op->spec.output);
    for (size_t n = 0; n < op->spec.batch; n++)
        pool_sample(&op->spec, values->output + n * out, winners + n * out, values->input + n * in);
    return EL_OK;
}

static el_status backward(el_op *op, const el_op_values *values, const el_op_gradients *gradients,
                          el_error *err)
{
    (void)values, (void)err;
    if (!op->spec.needs_input_gradient) return EL_OK;
    const uint32_t *winners = op->state;
    size_t in = el_shape_count(op->spec.input);
    size_t out = el_shape_count(op->spec.output);
    for (size_t n = 0; n < op->spec.batch; n++)
        unpool_sample(&op->spec, gradients->input + n * in, winners + n * out,
                      gradients->output + n * out);
    return EL_OK;
}

const el_cpu_op_class el_cpu_max_pool = {
    .kernels = "loops", .init = init, .deinit = deinit, .forward = forward, .backward = backward};

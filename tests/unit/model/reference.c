#include "reference.h"

#include <math.h>

#include "common/base/random.h"
#include "support.h"

/* One value of the output. */
typedef struct {
    size_t index, sample, channel, y, x;
} place;

/* Which value of the input lies under a cell of the window; false within the padding. */
static bool under(const el_op_spec *spec, place at, size_t channel, size_t cell, size_t *out)
{
    el_window window = spec->window;
    el_shape in = spec->input;
    long y = (long)(at.y * window.stride + cell / window.size) - (long)window.padding;
    long x = (long)(at.x * window.stride + cell % window.size) - (long)window.padding;
    if (y < 0 || x < 0 || y >= (long)in.height || x >= (long)in.width) return false;
    *out = ((at.sample * in.channels + channel) * in.height + (size_t)y) * in.width + (size_t)x;
    return true;
}

static void convolve(const el_op_spec *spec, place at, const reference_tensors *values,
                     const reference_tensors *gradients)
{
    size_t cells = spec->window.size * spec->window.size;
    double sum = spec->has_bias ? values->bias[at.channel] : 0;
    size_t width = spec->input.channels / spec->groups;
    size_t first = at.channel / (spec->output.channels / spec->groups) * width;
    for (size_t channel = 0; channel < width; channel++)
        for (size_t cell = 0; cell < cells; cell++) {
            size_t i;
            if (!under(spec, at, first + channel, cell, &i)) continue;
            size_t w = (at.channel * width + channel) * cells + cell;
            sum += values->input[i] * values->weight[w];
            if (!gradients) continue;
            gradients->input[i] += gradients->output[at.index] * values->weight[w];
            gradients->weight[w] += gradients->output[at.index] * values->input[i];
        }
    values->output[at.index] = sum;
    if (gradients && spec->has_bias) gradients->bias[at.channel] += gradients->output[at.index];
}

/* Adds a share of one value of the input to the output. */
static void pass(place at, size_t from, double share, const reference_tensors *values,
                 const reference_tensors *gradients)
{
    values->output[at.index] += share * values->input[from];
    if (gradients) gradients->input[from] += share * gradients->output[at.index];
}

static void average(const el_op_spec *spec, place at, const reference_tensors *values,
                    const reference_tensors *gradients)
{
    bool global = spec->kind == EL_OP_GLOBAL_POOL;
    size_t cells =
        global ? spec->input.height * spec->input.width : spec->window.size * spec->window.size;
    for (size_t cell = 0; cell < cells; cell++) {
        size_t i = at.index * cells + cell;
        if (global || under(spec, at, at.channel, cell, &i))
            pass(at, i, 1 / (double)cells, values, gradients);
    }
}

static size_t first_maximum(const el_op_spec *spec, place at, const double *input)
{
    size_t best = SIZE_MAX;
    for (size_t cell = 0; cell < spec->window.size * spec->window.size; cell++) {
        size_t i;
        if (under(spec, at, at.channel, cell, &i) && (best == SIZE_MAX || input[i] > input[best]))
            best = i;
    }
    return best;
}

/* Where a channel's value number `k` lies, counting through all samples. */
static size_t in_channel(const el_op_spec *spec, size_t channel, size_t k)
{
    size_t pixels = spec->input.height * spec->input.width;
    return (k / pixels * spec->input.channels + channel) * pixels + k % pixels;
}

/* The gradient goes through the whole Jacobian, not by the short formula that back ends use. */
static void normalise(const el_op_spec *spec, size_t c, const reference_tensors *values,
                      const reference_tensors *gradients)
{
    size_t count = spec->batch * spec->input.height * spec->input.width;
    double m = (double)count;
    bool training = spec->needs_weight_gradient && gradients;
    double mean = training ? 0 : values->mean[c];
    double variance = training ? 0 : values->variance[c];
    for (size_t k = 0; training && k < count; k++)
        mean += values->input[in_channel(spec, c, k)] / m;
    for (size_t k = 0; training && k < count; k++)
        variance += pow(values->input[in_channel(spec, c, k)] - mean, 2) / m;
    double deviation = sqrt(variance + EL_BATCH_NORM_EPSILON);
    for (size_t k = 0; k < count; k++) {
        size_t i = in_channel(spec, c, k);
        double normal = (values->input[i] - mean) / deviation;
        double result = values->weight[c] * normal + values->bias[c];
        if (spec->adds) result += values->addend[i];
        bool is_cut = spec->rectifies && result <= 0;
        values->output[i] = is_cut ? 0 : result;
        if (!gradients || is_cut) continue;
        double gradient =
            gradients->output[i] + (gradients->more_output ? gradients->more_output[i] : 0);
        if (spec->adds) gradients->addend[i] += gradient;
        if (!training) {
            gradients->input[i] += gradient * values->weight[c] / deviation;
            continue;
        }
        gradients->weight[c] += gradient * normal;
        gradients->bias[c] += gradient;
        for (size_t other = 0; other < count; other++) {
            size_t j = in_channel(spec, c, other);
            double slope = (i == j) - (1 + normal * (values->input[j] - mean) / deviation) / m;
            gradients->input[j] += gradient * values->weight[c] * slope / deviation;
        }
    }
    if (!training) return;
    values->mean[c] = mean;
    values->variance[c] = variance * m / (m - 1);
}

void reference_run(const el_op_spec *spec, const reference_tensors *values,
                   const reference_tensors *gradients)
{
    el_op_spec pointwise = *spec;
    pointwise.window = (el_window){.size = 1, .stride = 1};
    el_shape out = spec->output;
    for (size_t i = 0; i < spec->batch * el_shape_count(out); i++) {
        place at = {i, i / el_shape_count(out), i / out.width / out.height % out.channels,
                    i / out.width % out.height, i % out.width};
        values->output[i] = 0;
        switch (spec->kind) {
        case EL_OP_UNFLATTEN:
        case EL_OP_FLATTEN: pass(at, i, 1, values, gradients); break;
        case EL_OP_CONVOLUTION: convolve(spec, at, values, gradients); break;
        case EL_OP_LINEAR: convolve(&pointwise, at, values, gradients); break;
        case EL_OP_MAX_POOL:
            pass(at, first_maximum(spec, at, values->input), 1, values, gradients);
            break;
        case EL_OP_AVERAGE_POOL:
        case EL_OP_GLOBAL_POOL: average(spec, at, values, gradients); break;
        case EL_OP_DROPOUT:
            if (el_random_unit(REFERENCE_DROPOUT_KEY, i) >= spec->chance)
                pass(at, i, 1 / (1.0 - spec->chance), values, gradients);
            break;
        case EL_OP_BATCH_NORM: break;
        case EL_OP_RELU:
            if (values->input[i] > 0) pass(at, i, 1, values, gradients);
            break;
        }
    }
    for (size_t c = 0; spec->kind == EL_OP_BATCH_NORM && c < out.channels; c++)
        normalise(spec, c, values, gradients);
}

double reference_loss(double *gradient, const double *logits, const int32_t *labels, size_t batch,
                      size_t classes, double smoothing)
{
    double loss = 0;
    for (size_t n = 0; n < batch; n++) {
        double sum = 0;
        for (size_t c = 0; c < classes; c++)
            sum += exp(logits[n * classes + c]);
        for (size_t c = 0; c < classes; c++) {
            double probability = exp(logits[n * classes + c]) / sum;
            double target =
                (c == (size_t)labels[n] ? 1 - smoothing : 0) + smoothing / (double)classes;
            loss -= target * log(probability);
            gradient[n * classes + c] = (probability - target) / (double)batch;
        }
    }
    return loss / (double)batch;
}

void *zeros(size_t count, size_t size)
{
    void *memory = calloc(EL_MAX(count, 1), size);
    EL_ASSERT(memory);
    return memory;
}

double *random_values(uint64_t key, size_t count)
{
    double *values = zeros(count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(2 * el_random_unit(key, i) - 1);
    return values;
}

void assert_close(const char *what, const float *actual, const double *expected, size_t count,
                  double tolerance)
{
    double largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = fmax(largest, fabs(expected[i]));
    for (size_t i = 0; i < count; i++)
        if (!(fabs(actual[i] - expected[i]) <= tolerance * largest))
            fail_msg("%s[%zu] is %.9g, not %.9g", what, i, actual[i], expected[i]);
}

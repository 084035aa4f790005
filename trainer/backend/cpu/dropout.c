#include "trainer/backend/dropout.h"

#include "trainer/backend/cpu/ops.h"

/* Both passes do the same. */
EL_VECTOR_LOOP static void drop(const el_op_spec *spec, const el_op_values *values,
                                float *restrict to, const float *restrict from)
{
    size_t channels = spec->input.channels;
    size_t pixels = spec->input.height * spec->input.width;
    float chance = values->training ? spec->chance : 0;
    uint64_t key = *values->key;
    for (size_t first = 0; first < spec->batch * pixels * channels; first += pixels * channels)
        for (size_t pixel = 0; pixel < pixels; pixel++)
            for (size_t c = 0; c < channels; c++) {
                size_t i = first + pixel * channels + c;
                to[i] = el_drop_out(from[i], chance, key, first + c * pixels + pixel);
            }
}

static el_status forward(el_op *op, const el_op_values *values, el_error *err)
{
    (void)err;
    drop(&op->spec, values, values->output, values->input);
    return EL_OK;
}

static el_status backward(el_op *op, const el_op_values *values, const el_op_gradients *gradients,
                          el_error *err)
{
    (void)err;
    if (op->spec.needs_input_gradient) drop(&op->spec, values, gradients->input, gradients->output);
    return EL_OK;
}

const el_cpu_op_class el_cpu_dropout = {
    .kernels = "loops", .forward = forward, .backward = backward};

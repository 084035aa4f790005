/* Convolution by oneDNN's own kernels. They take activations as they are, but want weights in
 * layouts of their own, which may differ between the three passes. */
#include "common/base/machine.h"
#include "common/base/text.h"
#include "trainer/backend/cpu/ops.h"
#include "trainer/backend/cpu/packing.h"

/* The input or the output. A pass always writes floats, but in bf16 it reads a rounded copy. */
typedef struct {
    el_dnnl_desc written, read;
    el_primitive round;
    el_cpu_scratch *copy; /* NULL in fp32 */
} side;

typedef struct {
    side input, output;
    el_dnnl_desc plain_weights, any_weights, any_gradient;
    el_dnnl_desc bias; /* NULL if there is none */
    dnnl_dims_t strides, dilation, padding;
    el_primitive forward, backward_input, backward_weights, unpack_gradient;
    el_packing forward_weights, backward_input_weights;
} convolution;

static el_status describe(el_dnnl_desc *out, int dims, const size_t *sizes, dnnl_data_type_t type,
                          dnnl_format_tag_t tag, el_error *err)
{
    dnnl_dims_t converted = {0};
    for (int i = 0; i < dims; i++)
        converted[i] = (dnnl_dim_t)sizes[i];
    return el_cpu_check(dnnl_memory_desc_create_with_tag(out, dims, converted, type, tag),
                        "describing a convolution", err);
}

static dnnl_data_type_t operand_type(const el_op *op)
{
    return op->class == &el_cpu_direct_bf16 ? dnnl_bf16 : dnnl_f32;
}

static el_status side_init(side *self, el_op *op, el_shape shape, el_cpu_scratch *copy,
                           el_error *err)
{
    const size_t sizes[] = {op->spec.batch, shape.channels, shape.height, shape.width};
    EL_TRY(describe(&self->written, 4, sizes, dnnl_f32, dnnl_nhwc, err));
    EL_TRY(describe(&self->read, 4, sizes, operand_type(op), dnnl_nhwc, err));
    if (op->class != &el_cpu_direct_bf16) return EL_OK;
    self->copy = copy;
    EL_TRY(el_cpu_scratch_reserve(copy, dnnl_memory_desc_get_size(self->read), err));
    return el_primitive_bind_reorder(&self->round, op->lane, self->written, self->read, err);
}

static el_status side_read(const side *self, const float *values, const void **out, el_error *err)
{
    *out = self->copy ? self->copy->memory : (const void *)values;
    if (!self->copy) return EL_OK;
    return el_primitive_run(&self->round, (const void *[]){values, *out}, err);
}

static el_status describe_tensors(convolution *conv, el_op *op, el_error *err)
{
    const el_op_spec *spec = &op->spec;
    el_shape in = spec->input;
    el_shape out = spec->output;
    size_t groups = spec->groups;
    size_t size = spec->window.size;
    const size_t grouped[] = {groups, out.channels / groups, in.channels / groups, size, size};
    const size_t *weights = groups > 1 ? grouped : grouped + 1;
    int dims = groups > 1 ? 5 : 4;
    dnnl_format_tag_t plain = groups > 1 ? dnnl_goihw : dnnl_oihw;
    conv->strides[0] = conv->strides[1] = (dnnl_dim_t)spec->window.stride;
    conv->padding[0] = conv->padding[1] = (dnnl_dim_t)spec->window.padding;
    EL_TRY(side_init(&conv->input, op, in, &op->lane->rounded[0], err));
    EL_TRY(side_init(&conv->output, op, out, &op->lane->rounded[1], err));
    if (spec->has_bias) EL_TRY(describe(&conv->bias, 1, &out.channels, dnnl_f32, dnnl_x, err));
    EL_TRY(describe(&conv->plain_weights, dims, weights, dnnl_f32, plain, err));
    EL_TRY(describe(&conv->any_gradient, dims, weights, dnnl_f32, dnnl_format_tag_any, err));
    return describe(&conv->any_weights, dims, weights, operand_type(op), dnnl_format_tag_any, err);
}

/* A bias is the last of a pass's four tensors. */
static size_t tensor_count(const convolution *conv)
{
    return conv->bias ? 4 : 3;
}

static el_status init_forward(convolution *conv, el_lane *lane, const void *owner, el_error *err)
{
    static const int tensors[] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_BIAS};
    dnnl_status_t status = dnnl_convolution_forward_primitive_desc_create(
        &conv->forward.desc, lane->engine, dnnl_forward_training, dnnl_convolution_direct,
        conv->input.read, conv->any_weights, conv->bias, conv->output.written, conv->strides,
        conv->dilation, conv->padding, conv->padding, lane->attributes);
    EL_TRY(el_cpu_check(status, "choosing a kernel for a convolution", err));
    EL_TRY(el_primitive_bind(&conv->forward, lane, tensors, tensor_count(conv), err));
    return el_packing_init(&conv->forward_weights, &conv->forward, conv->plain_weights, owner, err);
}

static el_status init_backward_input(convolution *conv, el_lane *lane, const void *owner,
                                     el_error *err)
{
    static const int tensors[] = {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC};
    el_primitive *pass = &conv->backward_input;
    dnnl_status_t status = dnnl_convolution_backward_data_primitive_desc_create(
        &pass->desc, lane->engine, dnnl_convolution_direct, conv->input.written, conv->any_weights,
        conv->output.read, conv->strides, conv->dilation, conv->padding, conv->padding,
        conv->forward.desc, lane->attributes);
    EL_TRY(el_cpu_check(status, "choosing a kernel for a convolution's input gradient", err));
    EL_TRY(el_primitive_bind(pass, lane, tensors, EL_COUNT(tensors), err));
    return el_packing_init(&conv->backward_input_weights, pass, conv->plain_weights, owner, err);
}

static el_status init_backward_weights(convolution *conv, el_lane *lane, el_error *err)
{
    static const int tensors[] = {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS,
                                  DNNL_ARG_DIFF_BIAS};
    el_primitive *pass = &conv->backward_weights;
    dnnl_status_t status = dnnl_convolution_backward_weights_primitive_desc_create(
        &pass->desc, lane->engine, dnnl_convolution_direct, conv->input.read, conv->any_gradient,
        conv->bias, conv->output.read, conv->strides, conv->dilation, conv->padding, conv->padding,
        conv->forward.desc, lane->attributes);
    EL_TRY(el_cpu_check(status, "choosing a kernel for a convolution's weight gradient", err));
    EL_TRY(el_primitive_bind(pass, lane, tensors, tensor_count(conv), err));
    const_dnnl_memory_desc_t layout = el_primitive_layout(pass, DNNL_ARG_DIFF_WEIGHTS);
    EL_TRY(el_cpu_scratch_reserve(&lane->staging, dnnl_memory_desc_get_size(layout), err));
    return el_primitive_bind_reorder(&conv->unpack_gradient, lane, layout, conv->plain_weights,
                                     err);
}

static el_status init(el_op *op, el_error *err)
{
    convolution *conv = op->state = calloc(1, sizeof *conv);
    if (!conv) return el_fail_nomem(err, "creating a convolution");
    EL_TRY(describe_tensors(conv, op, err));
    EL_TRY(init_forward(conv, op->lane, op->spec.weights_owner, err));
    el_append(op->kernels, sizeof op->kernels, " %s", el_primitive_kernel(&conv->forward));
    if (op->spec.needs_weight_gradient) {
        EL_TRY(init_backward_weights(conv, op->lane, err));
        el_append(op->kernels, sizeof op->kernels, ", %s",
                  el_primitive_kernel(&conv->backward_weights));
    }
    if (!op->spec.needs_input_gradient) return EL_OK;
    EL_TRY(init_backward_input(conv, op->lane, op->spec.weights_owner, err));
    el_append(op->kernels, sizeof op->kernels, ", %s", el_primitive_kernel(&conv->backward_input));
    return EL_OK;
}

static void deinit(el_op *op)
{
    convolution *conv = op->state;
    if (!conv) return;
    el_packing_deinit(&conv->forward_weights);
    el_packing_deinit(&conv->backward_input_weights);
    el_primitive_deinit(&conv->forward);
    el_primitive_deinit(&conv->backward_input);
    el_primitive_deinit(&conv->backward_weights);
    el_primitive_deinit(&conv->unpack_gradient);
    el_primitive_deinit(&conv->input.round);
    el_primitive_deinit(&conv->output.round);
    el_dnnl_desc descs[] = {conv->input.written, conv->input.read, conv->output.written,
                            conv->output.read,   conv->bias,       conv->plain_weights,
                            conv->any_gradient,  conv->any_weights};
    for (size_t i = 0; i < EL_COUNT(descs); i++)
        if (descs[i]) dnnl_memory_desc_destroy(descs[i]);
    free(conv);
}

static el_status forward(el_op *op, const el_op_values *values, el_error *err)
{
    convolution *conv = op->state;
    const void *weights;
    EL_TRY(el_packing_get(&conv->forward_weights, values, &weights, err));
    const void *input;
    EL_TRY(side_read(&conv->input, values->input, &input, err));
    const void *tensors[] = {input, weights, values->output, values->bias};
    return el_primitive_run(&conv->forward, tensors, err);
}

static el_status backward(el_op *op, const el_op_values *values, const el_op_gradients *gradients,
                          el_error *err)
{
    convolution *conv = op->state;
    const void *gradient;
    EL_TRY(side_read(&conv->output, gradients->output, &gradient, err));
    if (op->spec.needs_weight_gradient) {
        const void *input;
        EL_TRY(side_read(&conv->input, values->input, &input, err));
        void *staging = op->lane->staging.memory;
        const void *for_weights[] = {input, gradient, staging, gradients->bias};
        const void *for_unpacking[] = {staging, gradients->weight};
        EL_TRY(el_primitive_run(&conv->backward_weights, for_weights, err));
        EL_TRY(el_primitive_run(&conv->unpack_gradient, for_unpacking, err));
    }
    if (!op->spec.needs_input_gradient) return EL_OK;

    const void *weights;
    EL_TRY(el_packing_get(&conv->backward_input_weights, values, &weights, err));
    const void *for_input[] = {gradient, weights, gradients->input};
    return el_primitive_run(&conv->backward_input, for_input, err);
}

const el_cpu_op_class el_cpu_direct = {"oneDNN", init, deinit, forward, backward};
const el_cpu_op_class el_cpu_direct_bf16 = {"oneDNN in bf16", init, deinit, forward, backward};

#include "trainer/backend/cuda/weights.h"

static el_reorder_args filters_of(const el_op *op)
{
    const el_op_spec *spec = &op->spec;
    bool slides = spec->kind == EL_OP_CONVOLUTION;
    return (el_reorder_args){
        .count = (uint32_t)spec->output.channels,
        .channels = (uint32_t)(spec->input.channels / (slides ? spec->groups : 1)),
        .pixels = slides ? (uint32_t)(spec->window.size * spec->window.size) : 1,
        .last_bf16 = el_is_bf16(op->lane)};
}

size_t el_weights_bytes(const el_op *op)
{
    el_reorder_args f = filters_of(op);
    size_t count = (size_t)f.count * f.channels * f.pixels;
    if (f.last_bf16) return count * sizeof(uint16_t);
    return f.channels > 1 && f.pixels > 1 ? count * sizeof(float) : 0;
}

static el_status reorder(const el_op *op, float *plain, void *copy, bool to_plain, el_error *err)
{
    el_reorder_args args = filters_of(op);
    args.plain = plain;
    args.channels_last = copy;
    args.to_plain = to_plain;
    return el_cuda_check(el_launch_reorder(&op->lane->queue, &args, el_reorder_indices(&args)),
                         "converting weights", err);
}

el_status el_weights_refresh(const el_op *op, const el_op_values *values, el_error *err)
{
    if (!op->weights) return EL_OK;
    return reorder(op, (float *)values->weight, op->weights->values, false, err);
}

const void *el_weights_of(const el_op *op, const el_op_values *values)
{
    return op->weights ? op->weights->values : values->weight;
}

el_status el_weights_make_plain(const el_op *op, float *plain, void *gradient, el_error *err)
{
    return reorder(op, plain, gradient, true, err);
}

#include "trainer/backend/cuda/rounding.h"

#include <stdlib.h>

#include "trainer/backend/cuda/kernels.h"
#include "trainer/backend/cuda/ops.h"

/* As of a fresh allocation: the libraries choose their kernels by the alignment too. */
enum { ALIGNMENT = 256 };

struct el_rounded_weights {
    const void *owner;
    size_t users;
    uint64_t version; /* 0 while it holds nothing */
    void *values;
    el_rounded_weights *next;
};

struct el_rounding {
    el_planes planes[EL_OP_TENSORS];
    size_t offsets[EL_OP_TENSORS]; /* within the scratch, which moves as it grows */
    el_rounded_weights *weights;
};

static size_t bytes_of(el_planes planes)
{
    return planes.count * planes.channels * planes.pixels * sizeof(uint16_t);
}

static el_planes activations(size_t batch, el_shape shape)
{
    return (el_planes){batch, shape.channels, shape.height * shape.width};
}

static el_planes filters(const el_op_spec *spec)
{
    if (spec->kind == EL_OP_LINEAR)
        return (el_planes){spec->output.channels, spec->input.channels, 1};
    return (el_planes){spec->output.channels, spec->input.channels / spec->groups,
                       spec->window.size * spec->window.size};
}

static el_status share_weights(el_op *op, el_error *err)
{
    el_lane *lane = op->lane;
    const void *owner = op->spec.weights_owner;
    el_rounded_weights *copy = owner ? lane->rounded_weights : NULL;
    while (copy && copy->owner != owner)
        copy = copy->next;
    if (!copy) {
        copy = malloc(sizeof *copy);
        if (!copy) return el_fail_nomem(err, "creating an operation");
        *copy = (el_rounded_weights){.owner = owner, .next = lane->rounded_weights};
        lane->rounded_weights = copy;
    }
    copy->users++;
    op->rounding->weights = copy;
    if (copy->values) return EL_OK;
    return el_cuda_allocate(&lane->queue, bytes_of(filters(&op->spec)), &copy->values, err);
}

static void release_weights(el_lane *lane, el_rounded_weights *copy)
{
    if (!copy || --copy->users > 0) return;
    el_rounded_weights **link = &lane->rounded_weights;
    while (*link != copy)
        link = &(*link)->next;
    *link = copy->next;
    el_cuda_release(&lane->queue, copy->values);
    free(copy);
}

el_status el_rounding_attach(el_op *op, size_t workspace_bytes, el_error *err)
{
    const el_op_spec *spec = &op->spec;
    el_rounding *self = op->rounding = malloc(sizeof *self);
    if (!self) return el_fail_nomem(err, "creating an operation");
    *self = (el_rounding){.planes = {[EL_OP_INPUT] = activations(spec->batch, spec->input),
                                     [EL_OP_OUTPUT] = activations(spec->batch, spec->output),
                                     [EL_OP_WEIGHT] = filters(spec)}};
    /* cuBLAS writes floats, so only a convolution's weight gradient needs a place. */
    bool rounds_gradient = spec->kind == EL_OP_CONVOLUTION && spec->needs_weight_gradient;
    size_t end = workspace_bytes;
    for (el_op_tensor tensor = EL_OP_INPUT; tensor < EL_OP_TENSORS; tensor++) {
        if (tensor == EL_OP_WEIGHT && !rounds_gradient) continue;
        self->offsets[tensor] = (end + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
        end = self->offsets[tensor] + bytes_of(self->planes[tensor]);
    }
    EL_TRY(el_cuda_lane_reserve(op->lane, end, err));
    return share_weights(op, err);
}

void el_rounding_detach(el_op *op)
{
    if (op->rounding) release_weights(op->lane, op->rounding->weights);
    free(op->rounding);
    op->rounding = NULL;
}

static void *place_of(const el_op *op, el_op_tensor tensor)
{
    return (char *)op->lane->scratch + op->rounding->offsets[tensor];
}

static el_status narrow(el_op *op, el_op_tensor tensor, void *to, const float *from, el_error *err)
{
    el_narrow_args args = {to, from, op->rounding->planes[tensor]};
    return el_cuda_check(el_launch_narrow(&op->lane->queue, &args, el_run_count(args.planes)),
                         "rounding to bf16", err);
}

el_status el_rounding_operand(el_op *op, el_op_tensor tensor, const float *values, const void **out,
                              el_error *err)
{
    if (op->rounding) EL_TRY(narrow(op, tensor, place_of(op, tensor), values, err));
    *out = op->rounding ? place_of(op, tensor) : values;
    return EL_OK;
}

el_status el_rounding_weights(el_op *op, const el_op_values *values, const void **out,
                              el_error *err)
{
    el_rounded_weights *copy = op->rounding ? op->rounding->weights : NULL;
    if (copy && copy->version != values->weights_version) {
        EL_TRY(narrow(op, EL_OP_WEIGHT, copy->values, values->weight, err));
        copy->version = values->weights_version;
    }
    *out = copy ? copy->values : values->weight;
    return EL_OK;
}

void *el_rounding_result(const el_op *op, el_op_tensor tensor, float *values)
{
    return op->rounding ? place_of(op, tensor) : values;
}

el_status el_rounding_deliver(el_op *op, el_op_tensor tensor, float *values, el_error *err)
{
    if (!op->rounding) return EL_OK;
    el_widen_args args = {values, place_of(op, tensor), op->rounding->planes[tensor]};
    return el_cuda_check(el_launch_widen(&op->lane->queue, &args, el_run_count(args.planes)),
                         "widening bf16", err);
}

#include "trainer/backend/cuda/ops.h"

#include <limits.h>
#include <stdlib.h>

#include "common/base/text.h"

static const el_cuda_op_class *class_of(el_op_kind kind)
{
    switch (kind) {
    case EL_OP_UNFLATTEN:
    case EL_OP_FLATTEN: return &el_cuda_transpose;
    case EL_OP_CONVOLUTION: return &el_cuda_convolution;
    case EL_OP_MAX_POOL: return &el_cuda_max_pool;
    case EL_OP_AVERAGE_POOL:
    case EL_OP_GLOBAL_POOL: return &el_cuda_average_pool;
    case EL_OP_DROPOUT: return &el_cuda_dropout;
    case EL_OP_RELU: return &el_cuda_relu;
    case EL_OP_LINEAR: return &el_cuda_linear;
    case EL_OP_BATCH_NORM: return &el_cuda_batch_norm;
    }
    el_panic(__FILE__, __LINE__, "a known kind of operation");
}

el_status el_cuda_check_size(size_t batch, el_shape shape, el_error *err)
{
    if (batch <= INT_MAX / el_shape_count(shape)) return EL_OK;
    return el_fail(err, EL_INVALID,
                   "%zu samples of %zu values are more than the %d that a tensor on a GPU can "
                   "hold; lower batch.micro",
                   batch, el_shape_count(shape), INT_MAX);
}

el_status el_cuda_op_plan(el_lane *lane, const el_op_spec *spec, el_op **out, el_error *err)
{
    EL_TRY(el_cuda_check_size(spec->batch, spec->input, err));
    EL_TRY(el_cuda_check_size(spec->batch, spec->output, err));
    EL_TRY(el_cuda_enter(&lane->queue, err));
    el_op *op = malloc(sizeof *op);
    if (!op) return el_fail_nomem(err, "creating an operation");
    *op = (el_op){.class = class_of(spec->kind), .spec = *spec, .lane = lane};
    el_copy(op->kernels, sizeof op->kernels, op->class->kernels);
    el_status status = op->class->init ? op->class->init(op, err) : EL_OK;
    if (status != EL_OK) {
        el_cuda_op_destroy(op);
        return status;
    }
    *out = op;
    return EL_OK;
}

static el_status provide(el_op *op, el_error *err)
{
    EL_TRY(el_cuda_lane_reserve(op->lane, op->needs.scratch, err));
    if (op->needs.own > 0) EL_TRY(el_cuda_allocate(&op->lane->queue, op->needs.own, &op->own, err));
    if (op->needs.weights == 0) return EL_OK;
    return el_cuda_lane_share_weights(op->lane, op->spec.weights_owner, op->needs.weights,
                                      &op->weights, err);
}

el_status el_cuda_op_create(el_lane *lane, const el_op_spec *spec, el_op **out, el_error *err)
{
    el_op *op;
    EL_TRY(el_cuda_op_plan(lane, spec, &op, err));
    el_status status = provide(op, err);
    if (status != EL_OK) {
        el_cuda_op_destroy(op);
        return status;
    }
    *out = op;
    return EL_OK;
}

/* Queued work does not need the plans that it was queued with. */
void el_cuda_op_destroy(el_op *op)
{
    if (!op) return;
    for (size_t pass = 0; pass < EL_PASSES; pass++)
        el_dnn_plan_deinit(&op->plans[pass]);
    el_cuda_lane_release_weights(op->lane, op->weights);
    el_cuda_release(&op->lane->queue, op->own);
    free(op);
}

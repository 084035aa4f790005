/* Plans a convolution's passes with cuDNN's backend API. All tensors have their channels last.
 *
 * A pass takes the first engine that cuDNN's heuristics offer and that keeps our promises. Neither
 * timing nor free memory enters the choice, so like GPUs choose alike. Nothing here needs a driver
 * unless it is given a handle. */
#ifndef EL_BACKEND_CUDA_ENGINES_H
#define EL_BACKEND_CUDA_ENGINES_H

#include <cudnn.h>

#include "trainer/backend/backend.h"

/* `doing` completes "while ...". */
el_status el_dnn_check(cudnnStatus_t result, const char *doing, el_error *err);
/* Returns on failure, and needs an `err` in scope. */
#define EL_DNN_TRY(call, doing) EL_TRY(el_dnn_check(call, doing, err))

typedef enum { EL_FORWARD, EL_TO_INPUT, EL_TO_WEIGHT, EL_PASSES } el_dnn_pass;
extern const char *const el_dnn_pass_names[EL_PASSES];

/* Each stands for its gradient too. The filter is [out, size, size, in / groups]. */
typedef enum { EL_DNN_INPUT, EL_DNN_FILTER, EL_DNN_OUTPUT, EL_DNN_TENSORS } el_dnn_tensor;

typedef struct {
    cudnnHandle_t handle;
    cudnnBackendDescriptor_t card; /* without a handle: a GPU's properties, to plan for it only */
    el_precision precision;
    size_t passed_over; /* suitable engines; 0 but to compare them */
} el_dnn_target;

typedef struct {
    cudnnBackendDescriptor_t plan, config;
    int64_t engine;
    bool on_tensor_cores;
    size_t workspace_bytes;
} el_dnn_plan;

/* EL_INVALID only if no engine suits. el_dnn_plan_deinit must follow even if this fails. */
el_status el_dnn_plan_init(el_dnn_plan *plan, const el_dnn_target *target, const el_op_spec *spec,
                           el_dnn_pass pass, el_error *err);
/* Accepts a zeroed one. */
void el_dnn_plan_deinit(el_dnn_plan *plan);
/* Queues the pass on the handle's stream. All memory must be aligned to 16 bytes. */
el_status el_dnn_plan_run(const el_dnn_plan *plan, cudnnHandle_t handle,
                          const void *const tensors[EL_DNN_TENSORS], void *workspace,
                          el_error *err);

#endif

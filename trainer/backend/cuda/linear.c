/* A linear layer on cuBLAS. Its matrices are column-major, so it sees each of ours transposed: for
 * Y = X W', with X [n, i], W [o, i] and Y [n, o], we ask for Y' = W X'. */
#include "common/base/text.h"
#include "trainer/backend/cuda/kernels.h"
#include "trainer/backend/cuda/ops.h"

static el_status init(el_op *op, el_error *err)
{
    if (op->lane->precision != EL_BF16) return EL_OK;
    el_append(op->kernels, sizeof op->kernels, " in bf16");
    return el_rounding_attach(op, 0, err);
}

/* c [m, n] = a [m, k] b [k, n] + beta c, all packed. The result is of floats at any precision. */
static cublasStatus_t multiply(const el_op *op, cublasOperation_t on_a, cublasOperation_t on_b,
                               int m, int n, int k, const void *a, const void *b, const float *beta,
                               float *c)
{
    cublasHandle_t blas = op->lane->blas;
    int a_step = on_a == CUBLAS_OP_N ? m : k;
    int b_step = on_b == CUBLAS_OP_N ? k : n;
    if (!op->rounding)
        return cublasSgemm(blas, on_a, on_b, m, n, k, &el_one, a, a_step, b, b_step, beta, c, m);
    return cublasGemmEx(blas, on_a, on_b, m, n, k, &el_one, a, CUDA_R_16BF, a_step, b, CUDA_R_16BF,
                        b_step, beta, c, CUDA_R_32F, m, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

static el_status forward(el_op *op, const el_op_values *values, el_error *err)
{
    const char *doing = "running a linear layer";
    int n = (int)op->spec.batch;
    int i = (int)op->spec.input.channels;
    int o = (int)op->spec.output.channels;
    el_repeat_row_args bias = {values->output, values->bias, op->spec.output.channels};
    if (op->spec.has_bias)
        EL_CUDA_TRY(el_launch_repeat_row(&op->lane->queue, &bias, op->spec.batch * bias.columns),
                    doing);
    const void *input;
    const void *weight;
    EL_TRY(el_rounding_operand(op, EL_OP_INPUT, values->input, &input, err));
    EL_TRY(el_rounding_weights(op, values, &weight, err));
    EL_BLAS_TRY(multiply(op, CUBLAS_OP_T, CUBLAS_OP_N, o, n, i, weight, input,
                         op->spec.has_bias ? &el_one : &el_zero, values->output),
                doing);
    return EL_OK;
}

static el_status backward(el_op *op, const el_op_values *values, const el_op_gradients *gradients,
                          el_error *err)
{
    const char *doing = "running a linear layer backwards";
    int n = (int)op->spec.batch;
    int i = (int)op->spec.input.channels;
    int o = (int)op->spec.output.channels;
    el_sum_rows_args bias = {gradients->bias, gradients->output, op->spec.batch,
                             op->spec.output.channels};
    if (op->spec.needs_weight_gradient && op->spec.has_bias)
        EL_CUDA_TRY(el_launch_sum_rows(&op->lane->queue, &bias, bias.columns), doing);
    const void *gradient;
    EL_TRY(el_rounding_operand(op, EL_OP_OUTPUT, gradients->output, &gradient, err));
    if (op->spec.needs_weight_gradient) {
        /* dW = dY' X */
        const void *input;
        EL_TRY(el_rounding_operand(op, EL_OP_INPUT, values->input, &input, err));
        EL_BLAS_TRY(multiply(op, CUBLAS_OP_N, CUBLAS_OP_T, i, o, n, input, gradient, &el_zero,
                             gradients->weight),
                    doing);
    }
    if (!op->spec.needs_input_gradient) return EL_OK;
    /* dX = dY W */
    const void *weight;
    EL_TRY(el_rounding_weights(op, values, &weight, err));
    EL_BLAS_TRY(multiply(op, CUBLAS_OP_N, CUBLAS_OP_N, i, n, o, weight, gradient, &el_zero,
                         gradients->input),
                doing);
    return EL_OK;
}

const el_cuda_op_class el_cuda_linear = {
    .kernels = "cuBLAS", .init = init, .forward = forward, .backward = backward};

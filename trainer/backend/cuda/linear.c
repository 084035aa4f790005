/* A linear layer on cuBLAS. Its matrices are column-major, so it sees each of ours transposed: for
 * Y = X W', with X [n, i], W [o, i] and Y [n, o], we ask for Y' = W X'. */
#include "trainer/backend/cuda/columns.h"
#include "trainer/backend/cuda/weights.h"

static el_status init(el_op *op, el_error *err)
{
    (void)err;
    op->needs.weights = el_weights_bytes(op);
    if (op->spec.has_bias && op->spec.needs_weight_gradient)
        op->needs.scratch = el_columns_scratch_bytes(op);
    return EL_OK;
}

/* c [m, n] = a [m, k] b [k, n], all packed. */
static el_status multiply(const el_op *op, cublasOperation_t on_a, cublasOperation_t on_b, size_t m,
                          size_t n, size_t k, const void *a, const void *b, void *c,
                          bool gives_floats, el_error *err)
{
    static const float one = 1, zero = 0;
    cudaDataType type = el_is_bf16(op->lane) ? CUDA_R_16BF : CUDA_R_32F;
    cublasComputeType_t sums =
        op->lane->precision == EL_TF32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    int a_step = (int)(on_a == CUBLAS_OP_N ? m : k);
    int b_step = (int)(on_b == CUBLAS_OP_N ? k : n);
    return el_blas_check(cublasGemmEx(op->lane->blas, on_a, on_b, (int)m, (int)n, (int)k, &one, a,
                                      type, a_step, b, type, b_step, &zero, c,
                                      gives_floats ? CUDA_R_32F : type, (int)m, sums,
                                      CUBLAS_GEMM_DEFAULT),
                         "running a linear layer", err);
}

static el_status forward(el_op *op, const el_op_values *values, el_error *err)
{
    size_t n = op->spec.batch;
    size_t i = op->spec.input.channels;
    size_t o = op->spec.output.channels;
    EL_TRY(el_weights_refresh(op, values, err));
    EL_TRY(multiply(op, CUBLAS_OP_T, CUBLAS_OP_N, o, n, i, el_weights_of(op, values), values->input,
                    values->output, false, err));
    return el_bias_add(op, values, err);
}

static el_status backward(el_op *op, const el_op_values *values, const el_op_gradients *gradients,
                          el_error *err)
{
    size_t n = op->spec.batch;
    size_t i = op->spec.input.channels;
    size_t o = op->spec.output.channels;
    EL_TRY(el_bias_sum_gradient(op, gradients, err));
    /* dW = dY' X */
    if (op->spec.needs_weight_gradient)
        EL_TRY(multiply(op, CUBLAS_OP_N, CUBLAS_OP_T, i, o, n, values->input, gradients->output,
                        gradients->weight, true, err));
    if (!op->spec.needs_input_gradient) return EL_OK;
    /* dX = dY W */
    return multiply(op, CUBLAS_OP_N, CUBLAS_OP_N, i, n, o, el_weights_of(op, values),
                    gradients->output, gradients->input, false, err);
}

const el_cuda_op_class el_cuda_linear = {"cuBLAS", init, forward, backward};
